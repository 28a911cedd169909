"""`explain` for a user's model: each contestant's time by kind of operator, and the gap."""

from collections.abc import Iterator

from dlbench.report import numbers
from dlbench.report.cases import describe_case, marked_name, printable
from dlbench.report.charts.chart import Axis, Chart, Panel, Series, exactly
from dlbench.report.charts.series import time_of
from dlbench.report.kinds.kind import ChartTopic, FlatRow
from dlbench.report.table import Column, Line, Section, Table
from dlbench.results.grouping import grouped
from dlbench.results.operators import ATTENTION, PRODUCT, SOFTMAX, by_kind, kind_of
from dlbench.results.rows import Row
from dlbench.stats.sums import Amount

_OTHERS, _REMAINDER = "other operators", "remainder"
_LEAST_SHARE = 0.02  # Of some contestant's call, for a kind to get a line.
_LEAST_OF_A_GAP = 0.1
_COLUMNS_IN_A_PANEL = 4
_JOINED = "products and attention"
_NOTES = [
    "These times are from each runtime's own profiler, on calls of their own between the turns. "
    "Runtimes fuse operators differently, so a kind's time can be inside another's.",
    f"{_REMAINDER} is the timed call less its operators: Python, dispatch and threads waking up. "
    "Below zero, it is the profiler's own cost.",
]
_GPU_NOTES = [
    "On a GPU, these are the times of each operator's kernels and copies there, from the runtime's "
    "own profiler, on calls of their own after the turns.",
    f"{_REMAINDER} is then the timed call less those: launching, waiting, and any work of the "
    "CPU's that the GPU waits for.",
]


def _notes(rows: list[Row]) -> list[str]:
    on_gpu = [row.entry.parameters.get("device", "cpu") != "cpu" for row in rows]
    return ([] if all(on_gpu) else _NOTES) + (_GPU_NOTES if any(on_gpu) else [])


def _profiles(row: Row) -> list[dict[str, float]]:
    return row.timing.operators_s if row.timing else []


def _groups(rows: list[Row]) -> list[list[Row]]:
    return list(grouped(filter(_profiles, rows), lambda row: row.group).values())


def _remainder_s(row: Row) -> float:
    return time_of(row).value - sum(share.value for share in by_kind(_profiles(row)).values())


def flat(row: Row) -> FlatRow:
    if not _profiles(row):
        return {}
    kinds = by_kind(_profiles(row)).items()
    times_s: FlatRow = {
        f"operator_{kind.replace(' ', '_')}_s": share.value for kind, share in kinds
    }
    return {**times_s, "unaccounted_s": _remainder_s(row)}


def _lines(rows: list[Row]) -> dict[str, list[float]]:
    """Seconds for each row, with the largest kind first."""
    parts = [{kind: share.value for kind, share in by_kind(_profiles(row)).items()} for row in rows]
    shares: dict[str, float] = {}
    for row, part in zip(rows, parts, strict=True):
        for kind, time_s in part.items():
            shares[kind] = max(shares.get(kind, 0), time_s / time_of(row).value)
    shown = sorted((k for k in shares if shares[k] >= _LEAST_SHARE), key=lambda k: -shares[k])
    return {
        **{kind: [by_name.get(kind, 0.0) for by_name in parts] for kind in shown},
        _OTHERS: [sum(by_name[kind] for kind in by_name if kind not in shown) for by_name in parts],
        _REMAINDER: list(map(_remainder_s, rows)),
    }


def _signed(time_s: float) -> str:
    return f"{'−' if time_s < 0 else ''}{numbers.duration(abs(time_s))}"


def tables(rows: list[Row]) -> Iterator[Table]:
    for members in _groups(rows):
        lines = [
            Line(
                printable(kind),
                [
                    f"{_signed(time_s)} {time_s / time_of(row).value:>z4.0%}" if time_s else ""
                    for row, time_s in zip(members, times_s, strict=True)
                ],
            )
            for kind, times_s in _lines(members).items()
        ]
        columns = [
            Column(printable(row.entry.name), overflow="moves" if panel else "stays", panel=panel)
            for place, row in enumerate(members)
            for panel in [place // _COLUMNS_IN_A_PANEL]
        ]
        title = f"By kind of operator, in {describe_case(members)[0]}"
        yield Table(
            title,
            columns,
            [Section("", lines)],
            _notes(members),
            has_footer=False,
            divides_rows=True,
        )


def findings(rows: list[Row]) -> Iterator[str]:
    describe = describe_case(rows)[1]
    for members in _groups(rows):
        case = describe(members[0]) if len(_groups(rows)) > 1 else ""
        yield from (f"With {case}: {text}" if case else text for text in _gaps(members))


def _gaps(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        baseline = next((other for other in rows if other.entry.name == row.baseline), row)
        if baseline is row or row.ratio is None:
            continue
        rivals = f"{marked_name(row)} takes {numbers.times(row.ratio)} the time of {row.baseline}"
        if row.verdict in ("faster", "slower"):
            yield f"{rivals}. {_causes(row, baseline)}"
        else:
            yield f"{rivals}. That is no clear gap, so no operator is named."


def _causes(row: Row, baseline: Row) -> str:
    both = [_profiles(row), _profiles(baseline)]
    # Where only one has a fused attention, the other spends that time in these two kinds.
    apart = len({ATTENTION in by_kind(profiles) for profiles in both}) > 1
    merged = dict.fromkeys([ATTENTION, PRODUCT, SOFTMAX], _JOINED) if apart else {}
    ours, theirs = (by_kind(profiles, merged) for profiles in both)
    nothing, gap_s = Amount(0, [0] * len(both[0])), time_of(row).value - time_of(baseline).value
    differences = {k: ours.get(k, nothing) - theirs.get(k, nothing) for k in {**ours, **theirs}}
    parts = {
        kind + _chief_operator(kind, both, gap_s): difference.value
        for kind, difference in differences.items()
        if difference.is_clear
    }
    parts[f"the {_REMAINDER}"] = _remainder_s(row) - _remainder_s(baseline)
    ranked = sorted(parts.items(), key=lambda part: -part[1] / gap_s)
    named = [f"{name} {_signed(abs(s))}" for name, s in ranked if s / gap_s >= _LEAST_OF_A_GAP][:3]
    against = [f"{name} {_signed(abs(s))}" for name, s in ranked if s / gap_s <= -_LEAST_OF_A_GAP]
    gap = f"Of the {numbers.duration(abs(gap_s))} that it {'loses' if gap_s > 0 else 'saves'}"
    if not named:
        return f"{gap}, no kind of operator has a clear part; more --replicates may find one."
    back = f" In the other direction: {against[-1]}." if against else ""
    return f"{gap}, the largest parts are: {', '.join(named)}.{back}"


def _chief_operator(kind: str, both: list[list[dict[str, float]]], gap_s: float) -> str:
    """Names the operator that makes most of a kind's gap, if both sides have the same ones."""
    totals = [
        {
            name: sum(profile.get(name, 0) for profile in profiles)
            for name in profiles[0]
            if kind_of(name) == kind
        }
        for profiles in both
    ]
    if len(totals[0]) < 2 or totals[0].keys() != totals[1].keys():
        return ""
    chief = max(totals[0], key=lambda name: (totals[0][name] - totals[1][name]) / gap_s)
    return f" (most in {chief})"


def _charts(rows: list[Row]) -> Iterator[Chart]:
    for members in _groups(rows):
        lines = _lines(members)
        series = [
            Series(
                row.entry.name,
                row.entry.framework,
                [(place, exactly(times_s[n])) for place, times_s in enumerate(lines.values())],
            )
            for n, row in enumerate(members)
        ]
        panel = Panel(Axis(categories=list(lines)), Axis("in one call", "seconds"), series, 0)
        yield Chart(describe_case(members)[0], "bars", [panel])


TOPIC = ChartTopic("Time by kind of operator", " ".join(_NOTES), _charts)
