"""Matrix multiplication: y[M,N] = op(a)[M,K] @ op(b)[K,N].

A column-major product is run as the row-major one that has the same memory: the transposed
product of the swapped operands. In a batch, each product has operands of its own.
"""

from typing import Dict, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.specs.cells import flag
from dlbench.specs.kernel import Columns, Kernel, Pick
from dlbench.specs.options import Option, Shape, integer, one_of, sizes
from dlbench.specs.tensors import Expected, Input, Selection, Values


class Gemm(NamedTuple):
    shape: Shape
    transpose: str = "none"
    order: str = "row"
    batch_size: int = 1

    @property
    def batch(self) -> Shape:
        """The tensors' leading axes."""
        return (self.batch_size,) if self.batch_size > 1 else ()

    @property
    def unused(self) -> Sequence[str]:
        return () if self.batch else ("batch_size",)

    @property
    def variant(self) -> str:
        return "batched_gemm" if self.batch else "gemm"

    @property
    def sizes(self) -> Shape:
        """M, N and K of the row-major product, to which `transpose_a` and `transpose_b` refer."""
        m, n, k = self.shape
        return (m, n, k) if self.order == "row" else (n, m, k)

    @property
    def transpose_a(self) -> bool:
        return self.transpose in ("a" if self.order == "row" else "b", "ab")

    @property
    def transpose_b(self) -> bool:
        return self.transpose in ("b" if self.order == "row" else "a", "ab")

    def inputs(self) -> Dict[str, Input]:
        m, n, k = self.sizes
        return {
            "a": Input(self.batch + ((k, m) if self.transpose_a else (m, k))),
            "b": Input(self.batch + ((n, k) if self.transpose_b else (k, n))),
        }

    def output_shape(self) -> Shape:
        return self.batch + self.sizes[:2]

    def flops(self, backward: bool) -> int:
        m, n, k = self.shape
        return 2 * self.batch_size * m * n * k * (3 if backward else 1)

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
        return self.stored.shape[-2:][axis ^ self.transposed]

    def rows(self, batch: Selection, indices: Optional[np.ndarray]) -> np.ndarray:
        if self.transposed:
            return self.stored.take(*batch, None, indices).swapaxes(-1, -2)
        return self.stored.take(*batch, indices)


def _product(left: _Matrix, right: _Matrix, pick: Pick) -> Expected:
    terms = left.size(1)
    most = max(4, min(256, 2**18 // terms))
    batch = tuple(pick(size, 4) for size in left.stored.shape[:-2])
    rows, columns = pick(left.size(0), most), pick(right.size(1), most)
    product = left.rows(batch, rows) @ right.t().rows(batch, columns).swapaxes(-1, -2)
    return Expected(product, (*batch, rows, columns), terms, terms**0.5)


def _transposes(cells: Sequence[str]) -> str:
    return ("a" if flag(cells[0]) else "") + ("b" if flag(cells[1]) else "") or "none"


KERNEL = Kernel(
    summary="matrix multiplication",
    spec=Gemm,
    options=[
        sizes(
            "shape",
            "MxNxK",
            "256x256x256,1024x1024x1024,1760x32x1760",
            "an MxK matrix times a KxN matrix",
        ),
        one_of("transpose", "none|a|b|ab", "the operands that are stored transposed"),
        one_of("order", "row|column", "row- or column-major"),
        Option("batch_size", "N", integer(), "1", "products in a call"),
    ],
    columns=[
        # As in BLAS and DeepBench.
        Columns("shape", ("m", "n", "k"), implies=[("order", "column")]),
        Columns("transpose", ("transpose_a", "transpose_b"), _transposes),
        Columns("batch_size", ("batch",)),
    ],
    numpy_by_default=True,
    passes=("forward", "backward", "weights"),
    on_gpu=[("shape", "4096x4096x4096,8192x8192x8192,8192x128x8192")],
)
