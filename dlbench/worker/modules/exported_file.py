"""A .pt2 file, from torch.export.save, as a source."""

import os
import textwrap
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np
import torch
from torch.utils._pytree import tree_map

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import RunSettings
from dlbench.frameworks.torch.program import Program, allow_any_mode, tensors_in, to_array
from dlbench.frameworks.torch.runner import TorchRunner
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules import samples
from dlbench.worker.modules.torch_loader import TorchLoader

_MOST_CAUSE = 200


def _retarget(module: Any, device: str, dtype: Any) -> None:
    """Changes the types and devices that were written into its graphs."""

    def changed(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device(device)
        return dtype if value is torch.float32 else value

    for part in (part for part in module.modules() if isinstance(part, torch.fx.GraphModule)):
        for node in list(part.graph.nodes):
            if "_assert_tensor_metadata" in str(node.target):
                part.graph.erase_node(node)
            else:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), changed
                )
        part.recompile()


def _varied(example: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Gives other values of the example's kind. Masks and positions set the work, and stay."""
    distinct = len(np.unique(example))
    if example.dtype.kind == "f" and distinct == 1 < example.size:  # It only showed a shape.
        return random.standard_normal(example.shape, np.float32)
    if distinct <= 2 or (example.dtype.kind != "f" and (np.diff(example) >= 0).all()):
        return example
    if example.dtype.kind == "f":
        return random.choice(example.ravel(), example.shape)
    return random.integers(example.min(), example.max() + 1, example.shape, example.dtype)


class ExportedLoader(TorchLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        self._name, self._device = os.path.basename(job.path), "cpu"

    def _load(self) -> Any:
        try:
            with open(self.job.path, "rb") as file:
                return torch.export.load(file)
        except MemoryError:
            raise
        except Exception as error:  # Each part of the archive fails in its own way.
            cause = textwrap.shorten(str(error.__cause__ or error), _MOST_CAUSE)
            raise Unavailable(f"PyTorch {torch.__version__} cannot load it: {cause}") from None

    def build(self, names: Sequence[str] = (), dtype: str = "float32") -> Program:
        torch.set_default_dtype(torch.float32)
        exported = self._load()
        if exported.example_inputs is None:
            raise Unsupported(f"{self._name} was saved without its example inputs")
        # Its checks of sizes run in Python at each call; `_sizes` makes them once.
        module = exported.module(**({"check_guards": False} if torch.__version__ >= "2.9" else {}))
        module.validate_inputs = False
        allow_any_mode(module)
        is_float = dtype not in ("int8", "tf32")
        _retarget(module, self._device, getattr(torch, dtype) if is_float else torch.float32)
        self._example = tree_map(_on_host, exported.example_inputs)
        nodes = {node.name: node.meta.get("val") for node in exported.graph.nodes}
        given = [nodes.get(name) for name in exported.graph_signature.user_inputs]
        self._shapes = [value.shape for value in given if isinstance(value, torch.Tensor)]
        self._bounds = {str(size): bound for size, bound in exported.range_constraints.items()}
        program = Program(module, self._example, self.state_path)
        self._names = program.names
        return program

    def runner(
        self, backend: Backend, settings: RunSettings, inputs: Arrays, nudged: bool = False
    ) -> TorchRunner:
        self._device = backend.setup.device
        runner = super().runner(backend, settings, inputs)
        self._require_allowed([array.shape for array in inputs.values()])
        return runner

    def name_of(self, program: Program) -> str:
        return "An exported program"

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        return {}

    def _require_allowed(self, shapes: Sequence[Tuple[int, ...]]) -> None:
        """At another size its graph may still run, and be another model than the user's."""
        for name, declared, shape in zip(self._names, self._shapes, shapes):
            for axis, (size, given) in enumerate(zip(declared, shape)):
                bound = None if isinstance(size, int) else self._bounds.get(str(size))
                if isinstance(size, int) and size != given:
                    cause = f"axis {axis} of {name} is fixed at {size}"
                elif bound and not (bound.lower if bound.lower > 2 else 0) <= given <= bound.upper:
                    cause = f"axis {axis} of {name} goes from {bound.lower} to {bound.upper}"
                else:
                    continue
                raise Unsupported(f"in {self._name}, {cause}; export it with other dynamic_shapes")

    def _free_axes(self) -> List[Dict[int, str]]:
        """Names each input's free axes: any that is the first input's first is the batch."""
        batch = str(next((shape[0] for shape in self._shapes if shape), ""))
        return [
            {
                axis: "batch" if str(size) == batch or axis == 0 else "length"
                for axis, size in enumerate(shape)
                if not isinstance(size, int)
            }
            for shape in self._shapes
        ]

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        found = [
            {n: own for n, own in axes.items() if own == "length"} for axes in self._free_axes()
        ]
        return {name: axes for name, axes in zip(inputs, found) if len(axes) == 1}

    def samples(self, program: Program) -> samples.InputBatches:
        job, free = self.job, self._free_axes()
        tensors = [tensor for _, tensor in tensors_in(self._example)]
        examples = [to_array(t.float() if t.is_floating_point() else t) for t in tensors]
        usual = next((len(array) for array in examples if array.ndim), 1)
        sizes: Dict[str, Optional[int]] = {"batch": job.batch_size, "length": job.sequence_length}
        for kind, size in sizes.items():
            if (
                size
                and (kind, size) != ("batch", usual)
                and not any(kind in a.values() for a in free)
            ):
                raise Unsupported(f"{self._name} has no free {kind}; export it with dynamic_shapes")
        if job.arrays:
            fixed = [len(a) if a.ndim and len(a) != usual else None for a in examples]
            return samples.own_arrays(job, job.batch_size or usual, dict(zip(program.names, fixed)))
        for place, axes in enumerate(free):
            for axis, kind in axes.items():
                rows = range(sizes[kind] or examples[place].shape[axis])
                examples[place] = examples[place].take(rows, axis, mode="wrap")

        def draw(number: int) -> Arrays:
            random = samples.random_for(job, number)
            return {name: _varied(own, random) for name, own in zip(program.names, examples)}

        return samples.InputBatches(draw, "values like those of its example")


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, torch.Tensor) else value


LOADER = ExportedLoader
