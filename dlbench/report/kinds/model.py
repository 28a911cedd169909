"""A model's step, its training, and how it scales over ranks."""

from collections.abc import Callable, Iterator

from dlbench.report import numbers
from dlbench.report.cases import describe_case
from dlbench.report.columns import BUSY, FIRST, MEMORY, SAMPLES_PER_S, TIMES, timed
from dlbench.report.fastest import fastest
from dlbench.report.kinds.kind import FlatRow, KindReport, bounds, host_notes, rank_columns
from dlbench.report.kinds.model_charts import MODEL_TOPICS, scaling_efficiency
from dlbench.report.table import Caution, Column
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.results.timing import Timing
from dlbench.results.training import Training

_TRAINING_NOTE = (
    "time is the typical step; total is all steps plus the wait for input, without testing."
)
_PHASES = {"compute": "compute", "communication": "exposed", "waiting": "wait", "allreduce": "bare"}


def _of_training(heading: str, time_s: Callable[[Training], float], digits: int = 3) -> Column:
    def cell(row: Row) -> str:
        return numbers.duration(time_s(row.training), digits) if row.training else ""

    return Column(heading, cell, overflow="moves")


def _to_target(row: Row) -> str:
    if not (row.training and "target_accuracy" in row.entry.parameters):
        return ""
    reached_s = row.training.time_to_target_s
    return "not reached" if reached_s is None else numbers.duration(reached_s, 3)


def _efficiency(row: Row) -> str:
    return numbers.share_with_interval(share) if (share := scaling_efficiency(row)) else ""


def _phase(name: str) -> Column:
    def cell(row: Row, timing: Timing) -> str:
        time_s = timing.phases_s.get(name)
        return "" if time_s is None else numbers.duration(time_s) if time_s > 0 else "0"

    return timed(_PHASES[name], cell, overflow="moves")


_COLUMNS = [
    *TIMES,
    BUSY,
    SAMPLES_PER_S,
    MEMORY,
    FIRST,
    _of_training("total", lambda training: training.total_s),
    _of_training("mean batch", lambda training: training.mean_batch_s),
    _of_training("input wait", lambda training: training.input_wait_s, 2),
    Column("to target", _to_target, overflow="moves", brief=True),
    Column("scaling", _efficiency, overflow="moves", brief=True),
    *map(_phase, _PHASES),
]


def _flat(row: Row) -> FlatRow:
    if not row.work.gradient_bytes:
        return {}
    return {
        "gradient_bytes": row.work.gradient_bytes,
        **bounds(scaling_efficiency(row), "scaling_efficiency"),
        **dict.fromkeys(f"{name}_s" for name in _PHASES),
        **rank_columns(row),
    }


def _notes(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.training and row.timing:
            yield _TRAINING_NOTE
            if row.timing.replicates == 1:
                yield Caution("One run gives no interval and no verdict; --replicates repeats it.")
            if row.training.loss_fell is False:
                yield Caution(f"Warning: {row.entry.name}'s loss did not fall; try another --lr.")
    for row in (row for row in rows if row.timing):
        if row.anchored:
            ranks = f"{row.anchored.value} {'rank' if row.anchored.value == 1 else 'ranks'}"
            yield f"scaling is samples/s for each rank, over the same with {ranks}."
        if row.timing and "compute" in row.timing.phases_s:
            yield (
                "A step is compute, communication left exposed, and the wait for the slowest rank. "
                f"bare is an exchange of the {numbers.size(row.work.gradient_bytes or 0)} of "
                "gradients alone; where exposed is less, the rest overlapped."
            )
        yield from host_notes(row)


def _scaling(rows: list[Row]) -> Iterator[str]:
    scaled = [row for row in rows if row.anchored]
    for label, members in grouped(scaled, lambda row: row.entry.label).items():
        row = max(members, key=lambda row: row.work.samples or 0)
        if row.anchored:
            span = f"From {row.anchored.value} to {row.entry.parameters.get('ranks')} ranks"
            share = _efficiency(row)
            case = describe_case(members, ["ranks"])[1](row)
            share += f", with {case}" if case else ""
            share += ", on a busy machine" if row.contention and row.contention.spoiled else ""
            yield f"{span}, {label} scales with an efficiency of {share}."


def _training(rows: list[Row]) -> Iterator[str]:
    trained = [row for row in rows if row.training]
    for members in grouped(trained, lambda row: row.entry.case).values():
        reached = [
            f"{row.entry.label} {accuracy:.1%} in {numbers.duration(row.training.total_s, 3)}"
            for row in members
            if row.training and (accuracy := row.training.epochs[-1].accuracy) is not None
        ]
        if reached:
            case = describe_case(trained)[1](members[0])
            yield f"Test accuracy{f' with {case}' if case else ''}: {', '.join(reached)}."


REPORT = KindReport(
    lambda rows: _COLUMNS,
    _flat,
    "one step",
    notes=_notes,
    answer=lambda rows: [*fastest(rows), *_scaling(rows), *_training(rows)],
    topics=MODEL_TOPICS,
)
