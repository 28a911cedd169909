"""A model on MXNet's operators: one bound graph by default, or imperative calls."""

from typing import Any, Callable, Dict, Sequence, Tuple

import mxnet as mx
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.network import Layer, Network, is_state, walk


class _Pass:
    """`ops` is mx.sym or mx.nd, and `tensors` holds symbols or arrays to match."""

    def __init__(self, ops: Any, tensors: Dict[str, Tensor], task: Task, cudnn: bool) -> None:
        self._ops, self._tensors, self._task, self._cudnn = ops, tensors, task, cudnn

    def through(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            x = self._layer(layer, x)
        return x

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        ops = self._ops
        return ops.sum(ops.pick(ops.log_softmax(logits), y)) / -self._task.batch_size

    def _layer(self, layer: Layer, x: Tensor) -> Tensor:
        ops, own = self._ops, [self._tensors[layer.key(role)] for role in layer.tensors()]
        vendor = {"cudnn_off": not self._cudnn}
        sizes = {"kernel": layer.size, "stride": layer.stride, "pad": layer.pad}
        window = {**{name: (size, size) for name, size in sizes.items()}, **vendor}
        plain, (first, last) = not layer.bias, (layer.gives[0], layer.gives[-1])
        makers: Dict[str, Callable[[], Tensor]] = {
            "dense": lambda: ops.FullyConnected(x, *own, num_hidden=last, no_bias=plain),
            "conv": lambda: ops.Convolution(x, *own, num_filter=first, no_bias=plain, **window),
            "max_pool": lambda: ops.Pooling(x, pool_type="max", **window),
            "average_pool": lambda: ops.Pooling(x, pool_type="avg", **window),
            "global_pool": lambda: ops.flatten(
                ops.Pooling(x, pool_type="avg", global_pool=True, **vendor)
            ),
            "flatten": lambda: ops.flatten(x),
            "pad_channels": lambda: ops.concat(x, self._tensors[layer.key("zeros")], dim=1),
            "batchnorm": lambda: ops.BatchNorm(
                x, *own, eps=EPSILON, momentum=KEEP, fix_gamma=False, **vendor
            ),
            "embedding": lambda: ops.Embedding(
                x, *own, input_dim=layer.size, output_dim=last, dtype=self._task.storage
            ),
            "lstm": lambda: self._lstm(layer, x, own),
            "residual": lambda: ops.elemwise_add(
                self.through(layer.body, x), self.through(layer.shortcut, x)
            ),
        }
        return makers.get(layer.kind, lambda: ops.Activation(x, act_type=layer.kind))()

    def _lstm(self, layer: Layer, x: Tensor, own: Sequence[Tensor]) -> Tensor:
        ops, (steps, hidden), zeros = self._ops, layer.gives, self._tensors[layer.key("zeros")]
        matrices, biases = own[: 2 * layer.size], own[2 * layer.size :]
        parts = [ops.reshape(matrix, shape=(-1,)) for matrix in matrices]
        parts += [part for bias in biases for part in (bias, ops.zeros_like(bias))]
        y = ops.RNN(
            *(ops.reshape(x, shape=(steps, -1, layer.takes[-1])), ops.concat(*parts, dim=0)),
            *(zeros, zeros),
            state_size=hidden,
            num_layers=layer.size,
            mode="lstm",
        )
        return ops.reshape(y, shape=(-1, hidden))


class MxnetModel(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        recurrent = any(layer.kind == "lstm" for layer in walk(network.layers))
        self._refuse(recurrent)
        self._execution = task.execution or "graph"
        arrays = {**weights, **self._blanks()}
        self._arrays = {key: backend.place(array, task.storage) for key, array in arrays.items()}
        self._keys = [key for key in weights if not is_state(key)]
        self._learned = [self._arrays[key] for key in self._keys]
        for array in self._learned if task.training else []:
            array.attach_grad()
        self._gradients = [array.grad for array in self._learned] if task.training else []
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

    def _blanks(self) -> Arrays:
        """Room for a batch, and the zeros that layers need."""
        network, batch = self.network, self.task.batch_size
        rows = (batch * network.steps,)
        shapes = {"x": rows if network.vocabulary else (batch, *network.input), "y": rows}
        for layer in walk(network.layers):
            if layer.kind == "lstm":
                shapes[layer.key("zeros")] = (layer.size, batch, layer.gives[-1])
            elif layer.kind == "pad_channels":
                extra = layer.gives[0] - layer.takes[0]
                shapes[layer.key("zeros")] = (batch, extra, *layer.takes[1:])
        return {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}

    def _pass(self, ops: Any, tensors: Dict[str, Tensor]) -> _Pass:
        return _Pass(ops, tensors, self.task, self.backend.setup.vendor_kernels)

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
        for key, array in weights.items():
            self.backend.refill(self._arrays[key], array)
        self._optimiser = mx.optimizer.SGD(learning_rate=lr, momentum=self.network.momentum)
        if self.backend.setup.gpu is None:
            self._optimiser.aggregate_num = 0  # The operator for several tensors is half as fast.
        self._update = mx.optimizer.get_updater(self._optimiser)

    def read(self, key: str) -> np.ndarray:
        return self.backend.fetch(self._arrays[key])

    def parameters(self) -> int:
        return sum(int(array.size) for array in self._learned)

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
        if self.network.clip_norm is not None:
            flat = [gradient.reshape(-1) for gradient in self._gradients]
            norm = mx.nd.add_n(*[mx.nd.dot(part, part) for part in flat]).asscalar() ** 0.5
            self._optimiser.rescale_grad = self.network.clip_norm / max(
                norm, self.network.clip_norm
            )
        self._update(list(range(len(self._learned))), self._gradients, self._learned)
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        if self._executor is None:
            return self._pass(mx.nd, self._arrays).through(self.network.layers, x)
        return self._executor.forward(is_train=False)[-1]

    def execution(self) -> str:
        return "eager" if self._executor is None else "graph"


MODEL = MxnetModel
