"""A model on MXNet's operators: one bound graph by default, or imperative calls."""

from typing import Any, Dict, Iterator, List, Optional, Tuple

import mxnet as mx
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.mxnet.kernels import descend, norm_of
from dlbench.frameworks.mxnet.layers import MxnetPass, flat_layout
from dlbench.specs.network import Network, is_state, walk
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume


class MxnetModel(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        recurrent = network.has("lstm")
        self._refuse(recurrent)
        self._execution = task.execution or "graph"
        self._layouts = {
            layer.key("flat"): flat_layout(layer)
            for layer in walk(network.layers)
            if layer.kind == "lstm"
        }
        weights = self._packed(weights)
        arrays = {**weights, **self._blanks()}
        self._arrays = {key: backend.place(array, task.storage) for key, array in arrays.items()}
        self._keys = [key for key in weights if not is_state(key)]
        self._learned = [self._arrays[key] for key in self._keys]
        for array in self._learned if task.training else []:
            array.attach_grad()
        self._gradients = [array.grad for array in self._learned] if task.training else []
        collective: Any = backend.collective
        self._exchange = collective and collective.exchanging(self._gradients, self._gradients)
        self._ranks = collective.membership.size if collective else 1
        self._frozen = [(flat, place) for key, flat, place, _ in self._places() if key is None]
        self._fuses = self._execution == "graph" and not task.training and task.dtype == "float32"
        self._fuses &= backend.setup.gpu is None and bool(backend.settings().vendor_kernels)
        self._executor = self._bind() if self._execution == "graph" else None
        facts = {
            "MXNet's operators": True,
            "NCHW": len(network.input) == 3,
            "RNN (fused)": recurrent,
            "fused SGD": task.training,
            "oneDNN's subgraphs": self._fuses,
        }
        self.route = ", ".join(fact for fact, holds in facts.items() if holds)

    def _refuse(self, recurrent: bool) -> None:
        task, setup = self.task, self.backend.setup
        if task.dtype == "bfloat16":
            raise Unsupported("MXNet has bfloat16 only inside graphs converted for inference")
        if task.execution == "compiled":
            raise Unsupported("MXNet has no compiler; its graph mode is --execution graph")
        if recurrent and setup.gpu is None and task.dtype != "float32":
            raise Unsupported("MXNet's RNN operator takes only float32 on the CPU")
        if recurrent and setup.gpu is not None and not setup.vendor_kernels:
            raise Unsupported("MXNet has no GPU RNN apart from cuDNN's")

    def _packed(self, weights: Arrays) -> Arrays:
        packed = dict(weights)
        for flat, parts in self._layouts.items():
            pieces = [
                packed.pop(key) if key else np.zeros(shape, np.float32) for key, shape in parts
            ]
            packed[flat] = np.concatenate([array.ravel() for array in pieces])
        return packed

    def _places(self) -> Iterator[Tuple[Optional[str], str, slice, Shape]]:
        for flat, parts in self._layouts.items():
            start = 0
            for key, shape in parts:
                yield key, flat, slice(start, start + volume(shape)), shape
                start += volume(shape)

    def _blanks(self) -> Arrays:
        """Room for a batch, and the zeros that layers need."""
        network, batch = self.network, self.task.batch_size
        rows = (batch * network.steps,)
        shapes = {"x": rows if network.vocabulary else (batch, *network.input), "y": rows}
        for layer in walk(network.layers):
            if layer.kind == "lstm":
                shapes[layer.key("zeros")] = (layer.size, batch, layer.output_shape[-1])
            elif layer.kind == "pad_channels":
                extra = layer.output_shape[0] - layer.input_shape[0]
                shapes[layer.key("zeros")] = (batch, extra, *layer.input_shape[1:])
        return {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}

    def _pass(self, ops: Any, tensors: Dict[str, Tensor]) -> MxnetPass:
        return MxnetPass(ops, tensors, self.task, self.backend.setup.vendor_kernels)

    def _bind(self) -> Any:
        symbols = {key: mx.sym.var(key) for key in self._arrays}
        forward = self._pass(mx.sym, symbols)
        graph = forward.through(self.network.layers, symbols["x"])
        if self.task.training:
            loss = mx.sym.make_loss(forward.loss(graph, symbols["y"]))
            graph = mx.sym.Group([loss, mx.sym.stop_gradient(graph)])
        elif self._fuses:
            graph = graph.get_backend_symbol("MKLDNN")
        gradients = dict(zip(self._keys, self._gradients))
        return graph.bind(
            self._arrays["x"].context,
            args={key: self._arrays[key] for key in graph.list_arguments()},
            args_grad=gradients or None,
            grad_req=dict.fromkeys(gradients, "write"),
            aux_states={key: self._arrays[key] for key in graph.list_auxiliary_states()},
        )

    def restart(self, weights: Arrays, lr: float) -> None:
        for key, array in self._packed(weights).items():
            self.backend.refill(self._arrays[key], array)
        self._optimiser = mx.optimizer.SGD(learning_rate=lr, momentum=self.network.momentum)
        self._updater = mx.optimizer.get_updater(self._optimiser)
        self._velocities: List[Tensor] = []

    def _update(self) -> None:
        optimiser = self._optimiser
        if self.backend.setup.gpu is not None:
            self._updater(list(range(len(self._learned))), self._gradients, self._learned)
            return
        if optimiser.momentum and not self._velocities:
            self._velocities = list(map(mx.nd.zeros_like, self._learned))
        settings = {"lr": optimiser.lr, "rescale_grad": optimiser.rescale_grad}
        descend(self._learned, self._gradients, self._velocities, optimiser.momentum, **settings)

    def read(self, key: str) -> np.ndarray:
        for stored, flat, place, shape in self._places():
            if stored == key:
                return self.backend.fetch(self._arrays[flat][place]).reshape(shape)
        return self.backend.fetch(self._arrays[key])

    def parameters(self) -> int:
        frozen = sum(self._arrays[flat][place].size for flat, place in self._frozen)
        return int(sum(array.size for array in self._learned) - frozen)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        # A bound graph reads its own arrays, so there is one batch at a time.
        return self.backend.refill(self._arrays["x"], x), self.backend.refill(self._arrays["y"], y)

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        if self._executor is None:
            forward = self._pass(mx.nd, self._arrays)
            with mx.autograd.record():
                logits = forward.through(self.network.layers, x)
                loss = forward.loss(logits, y)
            loss.backward()
        else:
            loss, logits = self._executor.forward(is_train=True)
            self._executor.backward()
        for flat, place in self._frozen:
            self._arrays[flat].grad[place] = 0
        scale = 1.0
        if self._exchange and not self.alone:
            self._exchange()
            scale /= self._ranks
        if self.network.clip_norm is not None:
            norm = norm_of(self._gradients)
            scale *= self.network.clip_norm / max(scale * norm, self.network.clip_norm)
        self._optimiser.rescale_grad = scale
        self._update()
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        if self._executor is None:
            return self._pass(mx.nd, self._arrays).through(self.network.layers, x)
        return self._executor.forward(is_train=False)[-1]

    def execution(self) -> str:
        return "eager" if self._executor is None else "graph"


MODEL = MxnetModel
