"""Runs a large reference in float64 on a few rows at a time, where its rows do not mix."""

from typing import List, Optional, Sequence

from dlbench.checking.arrays import Array, kind_of, new_like
from dlbench.checking.closeness import relative_error
from dlbench.checking.reference import Inputs, NamedOutput, Run

_PARTS, _LEAST_ROWS = 16, 4  # The rows are those of one part.
_ROUNDING = 1e-11


def _rows(inputs: Inputs, split: Sequence[int], start: int, end: int) -> Inputs:
    return [
        Array(array.values[start:end], array.dtype) if place in split else array
        for place, array in enumerate(inputs)
    ]


def _splits(inputs: Inputs) -> List[List[int]]:
    """Lists the inputs that may hold a batch. Of a square product's two, only the first does."""
    rows = [values.shape[0] if values.ndim else 0 for values, _ in inputs]
    first = next((count for count in rows if count >= 2 * _LEAST_ROWS), 0)
    alike = [place for place, count in enumerate(rows) if first and count == first]
    return [alike, alike[:1]][: len(alike)]


class PartedRun:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._failed: List[List[int]] = []  # The ways to split that gave other answers.

    def run(self, inputs: Inputs, dtypes: Sequence[str]) -> Optional[List[NamedOutput]]:
        """Gives the outputs in float64 or, for those whose `dtypes` have 16 bits, in float32."""
        for split in [split for split in _splits(inputs) if split not in self._failed]:
            try:
                outputs = self._in_parts(inputs, split, dtypes)
            except MemoryError:
                raise
            except Exception:  # It may need its whole batch.
                outputs = None
            if outputs is not None:
                return outputs
            self._failed.append(split)
        return None

    def _in_parts(
        self, inputs: Inputs, split: List[int], dtypes: Sequence[str]
    ) -> Optional[List[NamedOutput]]:
        rows = inputs[split[0]].values.shape[0]
        count = min(_PARTS, rows // _LEAST_ROWS)
        ends = [rows * number // count for number in range(count + 1)]
        wholes: List[NamedOutput] = []
        for start, end in zip(ends, ends[1:]):
            outputs = self._run(_rows(inputs, split, start, end))
            if len(outputs) != len(dtypes) or any(o.shape[:1] != (end - start,) for o in outputs):
                return None
            if not start:
                if not self._has_separate_rows(inputs, split, outputs, end):
                    return None
                wholes = [_room(output, rows, dtype) for output, dtype in zip(outputs, dtypes)]
            for whole, output in zip(wholes, outputs):
                whole.values[start:end] = output.values
        return wholes

    def _has_separate_rows(
        self, inputs: Inputs, split: List[int], outputs: List[NamedOutput], rows: int
    ) -> bool:
        """Whether rows give the same answers at other places, and beside other rows."""
        for start, end in [(1, rows // 2 + 1), (rows // 2 + 1, rows)]:
            again = self._run(_rows(inputs, split, start, end))
            for usual, other in zip(outputs, again):
                if other.shape != (end - start, *usual.shape[1:]):
                    return False
                if relative_error(other.values, usual.values[start:end]) > _ROUNDING:
                    return False
        return True


def _room(part: NamedOutput, rows: int, dtype: str) -> NamedOutput:
    is_narrow, shape = dtype.endswith("float16"), (rows, *part.shape[1:])
    held = "float32" if is_narrow and kind_of(part.values) == "f" else None
    return part._replace(shape=shape, values=new_like(part.values, shape, held))
