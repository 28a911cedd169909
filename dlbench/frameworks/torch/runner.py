"""A user's module in PyTorch, for inference."""

import functools
import warnings
from typing import Any, Callable, Dict, List, Optional, Tuple

import numpy as np
import torch

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import NativeRunner, RunFacts, RunSettings
from dlbench.frameworks.torch.cuda_graph import Replay
from dlbench.frameworks.torch.profiling import device_times, operator_times
from dlbench.frameworks.torch.program import Flattened, Program, tensors_in, to_array
from dlbench.specs.module import WIDE
from dlbench.specs.settings import REPLAYED


def _product_weights(module: Any) -> int:
    """Counts the weights of matrix products and convolutions that are not quantised."""
    tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    parts = [part for part in module.modules() if not isinstance(part, tables)]
    return sum(w.numel() for part in parts for w in part.parameters(recurse=False) if w.ndim > 1)


def _quantise(module: Any) -> Tuple[Any, float]:
    """Quantises a module, and gives the share of its weights that were converted."""
    tools, before = getattr(torch.ao, "quantization", None), _product_weights(module)
    if not hasattr(tools, "quantize_dynamic"):
        raise Unsupported(f"PyTorch {torch.__version__} has no dynamic quantisation of its own")
    assert tools is not None
    if isinstance(module, torch.fx.GraphModule):
        raise Unsupported("an exported graph has no layers to quantise; try onnxruntime:int8")
    layers = {torch.nn.Linear: tools.per_channel_dynamic_qconfig}
    layers.update(dict.fromkeys([torch.nn.LSTM, torch.nn.GRU], tools.default_dynamic_qconfig))
    # It replaces only a module's children.
    module = tools.quantize_dynamic(torch.nn.Sequential(module), layers, inplace=True)[0]
    if _product_weights(module) == before:
        raise Unsupported("PyTorch quantises Linear, LSTM and GRU layers, and this model has none")
    return module, 1 - _product_weights(module) / before


def _graph_breaks() -> Dict[str, int]:
    """Counts the graph breaks by their cause. The process has compiled nothing else."""
    found: Dict[str, int] = {}
    for text, count in torch._dynamo.utils.counters["graph_break"].items():
        cause = text.strip().splitlines()[0].rstrip(".")
        found[cause] = found.get(cause, 0) + count
    return found


def as_compiled(facts: RunFacts) -> RunFacts:
    """Adds what torch.compile has really done."""
    counters, breaks = torch._dynamo.utils.counters, _graph_breaks()
    fall_backs = [*(f"a graph break ({cause})" for cause in breaks), *facts.fall_backs]
    if counters["frames"]["ok"] < counters["frames"]["total"]:
        fall_backs.append("some functions were not compiled, and ran eagerly")
    return facts._replace(
        execution="compiled" if counters["stats"]["unique_graphs"] else "eager",
        graph_breaks=sum(breaks.values()),
        fall_backs=fall_backs,
    )


class TorchRunner(NativeRunner):
    def __init__(
        self, backend: Backend, program: Program, settings: RunSettings, inputs: Arrays
    ) -> None:
        settings = settings._replace(execution=settings.execution or "eager")
        self._program, self._settings, self._device = program, settings, backend.setup.device
        self._wait, self._on_gpu = backend.wait, backend.setup.gpu is not None
        self._route = list(program.choices)
        self._left_gpu: List[str] = []
        self._profiles: List[Dict[str, float]] = []
        self._compiled: Any = None
        self._converted: Optional[float] = None if settings.dtype in (*WIDE, "tf32") else 1.0
        program.convert(self._device, self._storage())
        # On a GPU, only tensor cores gain from that layout.
        if settings.traits.channels_last and not (self._on_gpu and settings.dtype in WIDE):
            for weight in program.filters():
                weight.data = weight.data.to(memory_format=torch.channels_last)
            self._route.append("channels last")
        self._tensors = program.place(inputs, self._device, self._storage())
        self._originals = self._tensors
        if settings.traits.changes_inputs:
            self._originals = [tensor.clone() for tensor in self._tensors]
            self.setup = self._put_inputs_back
        self.run = self._build()

    def _storage(self) -> Any:
        dtype = self._settings.dtype
        return torch.float32 if dtype in ("int8", "tf32") else getattr(torch, dtype)

    def _build(self) -> Callable[[], Any]:
        program, execution = self._program, self._settings.execution
        program.module.eval()
        if self._settings.dtype == "int8":
            if self._device != "cpu" or execution == "compiled":
                raise Unsupported("PyTorch's own int8 runs on the CPU, and is not compiled")
            program.module, self._converted = _quantise(program.module)
            self._route.append("dynamic quantisation")
        shapes = "dynamic" if self._settings.traits.varying else "static"
        if execution == "graph":
            self._route.insert(0, "torch.jit.trace and freeze")
            self._compiled = self._traced()
        elif execution == "compiled":
            self._route.insert(0, f"torch.compile with freezing, {shapes} shapes")
        elif execution == REPLAYED:
            self._route.insert(0, "the replay of a CUDA graph")
        else:
            self._route.insert(0, "inference mode")
        return self._bound()

    def _bound(self) -> Callable[[], Any]:
        """Gives the call on the tensors that it now has."""
        execution = self._settings.execution
        run: Callable[[], Any]
        if execution == "graph":
            run = torch.no_grad()(functools.partial(self._compiled, *self._tensors))
        elif execution == "compiled":
            for name, tensor in zip(self._program.names, self._tensors):
                for axis in self._settings.traits.varying.get(name, ()):
                    torch._dynamo.maybe_mark_dynamic(tensor, axis)
            run = torch.no_grad()(self._forward(freezing=True))
        elif execution == REPLAYED:
            run = Replay(torch.no_grad()(self._forward()), self.setup)
        else:
            run = torch.inference_mode()(self._forward())
        return run

    def _callable(self, freezing: bool, function: Any = None) -> Any:
        """Gives the module, or a function around it, as it is to be called."""
        function = self._program.module if function is None else function
        if self._settings.execution == "compiled" and self._compiled is None:
            from torch._inductor import config

            config.freezing = freezing
            config.cpp.enable_kernel_profile = self._settings.profiled
            dynamic = None if self._settings.traits.varying else False
            self._compiled = torch.compile(function, dynamic=dynamic)
        return function if self._compiled is None else self._compiled

    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        module, (args, kwargs) = self._callable(freezing), self._program.arrange(self._tensors)
        return lambda: module(*args, **kwargs)

    def _traced(self) -> Any:
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                flat = Flattened(self._program).eval()
                return torch.jit.freeze(torch.jit.trace(flat, self._tensors, check_trace=False))
        except (RuntimeError, IndexError, TypeError) as error:
            raise Unsupported(f"TorchScript cannot trace it: {error}") from None

    def _put_inputs_back(self) -> Tuple[()]:
        for tensor, original in zip(self._tensors, self._originals):
            tensor.copy_(original)
        if self._wait:
            self._wait()  # Or the copies would end on the clock.
        return ()

    def refill(self, inputs: Arrays) -> None:
        if self._settings.traits.varying:
            self._tensors = self._program.place(inputs, self._device, self._storage())
            self._originals, self.run = self._tensors, self._bound()
            return
        for tensor, original, array in zip(self._tensors, self._originals, inputs.values()):
            tensor.copy_(original.copy_(torch.from_numpy(array)))

    def holds(self, inputs: Arrays) -> bool:
        pairs = zip(map(to_array, self._tensors), inputs.values())
        return all(np.array_equal(held, given, equal_nan=True) for held, given in pairs)

    def named_outputs(self, result: Any) -> Dict[str, np.ndarray]:
        tensors = dict(tensors_in(result))
        self._left_gpu = [
            name for name, tensor in tensors.items() if self._on_gpu and tensor.is_cpu
        ]
        return {name: to_array(tensor) for name, tensor in tensors.items()}

    def facts(self) -> RunFacts:
        execution, threads = self._settings.execution, torch.get_num_threads()
        facts = RunFacts(", ".join(self._route), execution, self._dtype(), threads, self._converted)
        fall_backs = [f"{name} is returned on the CPU" for name in self._left_gpu]
        facts = facts._replace(device=self._held_on(), fall_backs=fall_backs)
        return as_compiled(facts) if execution == "compiled" else facts

    def _held_on(self) -> str:
        """Another device, if `forward` has moved all of its weights there."""
        devices = {str(weight.device) for weight in self._program.module.parameters()}
        return self._device if self._device in devices else min(devices, default=self._device)

    def _dtype(self) -> str:
        """Reads the dtype of its weights, and failing those of its inputs."""
        tensors = [*self._program.module.parameters(), *self._tensors]
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        if self._program.has_own_dtypes:  # It may keep a few small layers in float32.
            floats.sort(key=torch.numel, reverse=True)
        held = floats[0].dtype if floats else self._storage()
        return self._settings.dtype if held == self._storage() else str(held).rpartition(".")[2]

    def profile(self) -> None:
        if self.setup:
            self.setup()
        times = (device_times if self._on_gpu else operator_times)(self.run)
        if times or not self._on_gpu:
            self._profiles.append(times)

    def operators(self) -> List[Dict[str, float]]:
        return self._profiles
