"""Every layer on MXNet's operators, in NCHW."""

from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.model import Task
from dlbench.frameworks.mxnet.kernels import cross_entropy
from dlbench.frameworks.passes import require_route
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.network import Layer
from dlbench.specs.options import Shape


class MxnetPass:
    """Runs the layers with `ops`, which is mx.sym or mx.nd, on `tensors` of the same kind."""

    def __init__(self, ops: Any, tensors: Dict[str, Tensor], task: Task, cudnn: bool) -> None:
        self._ops, self._tensors, self._task, self._cudnn = ops, tensors, task, cudnn

    def through(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            x = self._layer(layer, x)
        return x

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(self._ops, logits, y, self._task.batch_size)

    def _layer(self, layer: Layer, x: Tensor) -> Tensor:
        if layer.kind == "lstm":
            return self._lstm(layer, x)
        ops, weights = self._ops, [self._tensors[layer.key(role)] for role in layer.tensors()]
        vendor = {"cudnn_off": not self._cudnn}
        sizes = {"kernel": layer.size, "stride": layer.stride, "pad": layer.pad}
        window = {**{name: (size, size) for name, size in sizes.items()}, **vendor}
        plain, (first, last) = not layer.bias, (layer.output_shape[0], layer.output_shape[-1])
        makers: Dict[str, Callable[[], Tensor]] = {
            "dense": lambda: ops.FullyConnected(x, *weights, num_hidden=last, no_bias=plain),
            "conv": lambda: ops.Convolution(x, *weights, num_filter=first, no_bias=plain, **window),
            "max_pool": lambda: ops.Pooling(x, pool_type="max", **window),
            "average_pool": lambda: ops.Pooling(x, pool_type="avg", **window),
            "global_pool": lambda: ops.flatten(
                ops.Pooling(x, pool_type="avg", global_pool=True, **vendor)
            ),
            "flatten": lambda: ops.flatten(x),
            "pad_channels": lambda: ops.concat(x, self._tensors[layer.key("zeros")], dim=1),
            "batchnorm": lambda: ops.BatchNorm(
                x, *weights, eps=EPSILON, momentum=KEEP, fix_gamma=False, **vendor
            ),
            "embedding": lambda: ops.Embedding(
                x, *weights, input_dim=layer.size, output_dim=last, dtype=self._task.storage
            ),
            "residual": lambda: ops.elemwise_add(
                self.through(layer.body, x), self.through(layer.shortcut, x)
            ),
        }
        if layer.kind in ("relu", "sigmoid", "tanh"):
            return ops.Activation(x, act_type=layer.kind)
        return require_route(makers.get(layer.kind), layer)()

    def _lstm(self, layer: Layer, x: Tensor) -> Tensor:
        ops, (steps, hidden) = self._ops, layer.output_shape
        weights, zeros = (self._tensors[layer.key(role)] for role in ("flat", "zeros"))
        x = ops.reshape(x, shape=(steps, -1, layer.input_shape[-1]))
        y = ops.RNN(x, weights, zeros, zeros, state_size=hidden, num_layers=layer.size, mode="lstm")
        return ops.reshape(y, shape=(-1, hidden))


def flat_layout(layer: Layer) -> List[Tuple[Optional[str], Shape]]:
    """The parts of the RNN operator's one vector. None is a second bias, which stays zero."""
    parts: List[Tuple[Optional[str], Shape]] = []
    for role, shape in layer.tensors().items():
        parts += [(layer.key(role), shape), *([(None, shape)] if role.startswith("bias") else [])]
    return parts
