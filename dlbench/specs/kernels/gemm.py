"""Matrix multiplication: y[M,N] = op(a)[M,K] @ op(b)[K,N], all stored row-major."""

from typing import Dict, NamedTuple, Optional

import numpy as np

from dlbench.specs.kernel import Kernel, Pick
from dlbench.specs.options import Option, Shape, Value, choice, dimensions, spell
from dlbench.specs.tensors import Expected, Input, Values


class Gemm(NamedTuple):
    shape: Shape
    transpose: str = "none"

    @property
    def transpose_a(self) -> bool:
        return self.transpose in ("a", "ab")

    @property
    def transpose_b(self) -> bool:
        return self.transpose in ("b", "ab")

    def check(self) -> None:
        """Any three sizes make a product."""

    def parameters(self) -> Dict[str, Value]:
        return {"shape": spell(self.shape), "transpose": self.transpose}

    def inputs(self) -> Dict[str, Input]:
        m, n, k = self.shape
        return {
            "a": Input((k, m) if self.transpose_a else (m, k)),
            "b": Input((n, k) if self.transpose_b else (k, n)),
        }

    def output_shape(self) -> Shape:
        return self.shape[:2]

    def flops(self, backward: bool) -> int:
        m, n, k = self.shape
        return 2 * m * n * k * (3 if backward else 1)

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        a, b = _Matrix(values["a"], self.transpose_a), _Matrix(values["b"], self.transpose_b)
        expected = {"y": _product(a, b, pick)}
        if backward:
            dy = _Matrix(values["dy"], False)
            da = (b, dy.t()) if self.transpose_a else (dy, b.t())
            db = (dy.t(), a) if self.transpose_b else (a.t(), dy)
            expected.update(da=_product(*da, pick), db=_product(*db, pick))
        return expected


class _Matrix(NamedTuple):
    stored: Values
    transposed: bool

    def t(self) -> "_Matrix":
        return _Matrix(self.stored, not self.transposed)

    def size(self, axis: int) -> int:
        return self.stored.shape[axis ^ self.transposed]

    def rows(self, indices: Optional[np.ndarray]) -> np.ndarray:
        return self.stored.take(None, indices).T if self.transposed else self.stored.take(indices)


def _product(left: _Matrix, right: _Matrix, pick: Pick) -> Expected:
    terms = left.size(1)
    most = max(4, min(256, 2**18 // terms))
    rows, columns = pick(left.size(0), most), pick(right.size(1), most)
    return Expected(left.rows(rows) @ right.t().rows(columns).T, (rows, columns), terms, terms**0.5)


KERNEL = Kernel(
    summary="matrix multiplication",
    spec=Gemm,
    options=[
        Option(
            "shape",
            "MxNxK",
            dimensions("MxNxK", 3),
            "256x256x256,1024x1024x1024,1760x32x1760",
            "an MxK matrix times a KxN matrix",
        ),
        Option(
            "transpose",
            "none|a|b|ab",
            choice("none", "a", "b", "ab"),
            "none",
            "the operands that are stored transposed",
        ),
    ],
    numpy_by_default=True,
)
