"""What `measure` and `compare` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dlbench.report.kinds.kind import FlatRow
from dlbench.report.notebook import table_html
from dlbench.report.table import Table
from dlbench.report.terminal import render_table


class _Shown:
    _table: Table

    def __repr__(self) -> str:
        return "\n".join(render_table(self._table, colour=False))

    def _repr_html_(self) -> str:
        return table_html(self._table)


@dataclass(frozen=True, repr=False)
class Measurement(_Shown):
    """One callable's time, with its 95% interval. The ratio is None for a baseline."""

    name: str
    time_s: float
    time_low_s: float
    time_high_s: float
    first_call_s: float
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    verdict: str | None
    verified: bool
    _table: Table
    device_time_s: float | None = None  # With metric="device".
    device_time_low_s: float | None = None
    device_time_high_s: float | None = None


class Comparison(_Shown, Mapping[str, Measurement]):
    """Maps each callable's name to its Measurement. `rows` are as `dlbench.load` gives them."""

    def __init__(
        self, measurements: dict[str, Measurement], table: Table, rows: list[FlatRow]
    ) -> None:
        self._measurements, self._table, self.rows = measurements, table, rows

    def __getitem__(self, name: str) -> Measurement:
        return self._measurements[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._measurements)

    def __len__(self) -> int:
        return len(self._measurements)
