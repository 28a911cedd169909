"""Latency and bandwidth against a tensor's size."""

from collections.abc import Iterator, Sequence

from dlbench.report.charts.chart import Axis, Chart, Panel, Point
from dlbench.report.charts.series import rate_of, series_of, sweeps, time_of
from dlbench.report.transfers import sweeps_dtype
from dlbench.results.rows import Row


def _latency(row: Row) -> Point:
    return row.work.payload_bytes or 0, time_of(row)


def _bandwidth(row: Row) -> Point:
    size = row.work.payload_bytes or 0
    return size, rate_of(row, (row.work.moved_bytes or size) / 1e9)


def transfers(rows: Sequence[Row]) -> Iterator[Chart]:
    sent = [row for row in rows if row.work.payload_bytes]
    along = ["size"] if sweeps_dtype(sent) else ["size", "dtype"]
    size = Axis("size of the tensor", "bytes", log=True)
    for title, curves in sweeps(sent, along, together=["transport"]):
        latency = Panel(size, Axis("latency", "seconds", log=True), series_of(curves, _latency))
        bandwidth = Panel(size, Axis("GB/s"), series_of(curves, _bandwidth), level=0)
        yield Chart(title, "lines", [latency, bandwidth])
