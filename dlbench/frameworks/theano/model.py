"""The layers for which Theano has operators of its own, in NCHW."""

from typing import Tuple

from theano.tensor.signal.pool import pool_2d

from dlbench.frameworks._symbolic.backend import SymbolicBackend
from dlbench.frameworks._symbolic.model import SymbolicModel, SymbolicPass
from dlbench.frameworks.backend import Arrays, Tensor
from dlbench.frameworks.model import Task
from dlbench.frameworks.theano.kernels import KERNELS, nnet, normalise, remark
from dlbench.specs.network import Layer, Network


class _Pass(SymbolicPass):
    kernels = KERNELS

    def _conv(self, layer: Layer, x: Tensor) -> Tensor:
        window = {"border_mode": (layer.pad,) * 2, "subsample": (layer.stride,) * 2}
        y = nnet.conv2d(x, self._weight(layer, "weight"), filter_flip=False, **window)
        return y + self._weight(layer, "bias").dimshuffle(0, "x", "x") if layer.bias else y

    def _pool(self, layer: Layer, x: Tensor, mode: str) -> Tensor:
        return pool_2d(x, (layer.size,) * 2, True, (layer.stride,) * 2, (layer.pad,) * 2, mode)

    def _max_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return self._pool(layer, x, "max")

    def _average_pool(self, layer: Layer, x: Tensor) -> Tensor:
        return self._pool(layer, x, "average_inc_pad")

    def _batchnorm(self, layer: Layer, x: Tensor) -> Tensor:
        weights = [self._weight(layer, role) for role in layer.tensors()]
        y, *running = normalise(x, weights, self._training)
        self.updates += zip(weights[2:], running)
        return y


class TheanoModel(SymbolicModel):
    forward = _Pass

    def __init__(
        self, backend: SymbolicBackend, network: Network, task: Task, weights: Arrays
    ) -> None:
        super().__init__(backend, network, task, weights)
        self.route += remark(task.dtype) if network.has("batchnorm") else ""

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        zeros = KERNELS.tensor.zeros_like(logits[0])
        return nnet.crossentropy_softmax_argmax_1hot_with_bias(logits, zeros, labels)[0]

    def _unknown(self, rank: int) -> Tuple[object, ...]:
        return (False,) * rank


MODEL = TheanoModel
