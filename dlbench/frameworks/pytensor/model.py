"""The layers that PyTensor has kept."""

from typing import Tuple

from pytensor import tensor

from dlbench.frameworks._symbolic.model import SymbolicModel, SymbolicPass
from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.pytensor.kernels import KERNELS


class _Pass(SymbolicPass):
    kernels = KERNELS


class PytensorModel(SymbolicModel):
    forward = _Pass

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -tensor.special.log_softmax(logits, axis=1)[tensor.arange(labels.shape[0]), labels]

    def _unknown(self, rank: int) -> Tuple[object, ...]:
        return (None,) * rank


MODEL = PytensorModel
