"""The notes under a table: what ran, what was checked, and what the columns mean."""

from collections import Counter

from dlbench.report.cases import namer
from dlbench.report.gpu import gpu_notes
from dlbench.report.kinds.registry import by_kind, report_of
from dlbench.report.noise import noise_notes
from dlbench.report.numbers import is_wide
from dlbench.report.revisions import result_notes, source_notes
from dlbench.report.table import Caution
from dlbench.results.reader import has_failed
from dlbench.results.records import Runtime
from dlbench.results.rows import Row
from dlbench.specs.serving import SERVER
from dlbench.stats.power import MOST_REPLICATES

_FORKED = Caution("--start fork: the intervals omit what differs from one import to the next.")


def route_of(row: Row) -> str | None:
    return row.route if row.timing else None


def number_routes(rows: list[Row]) -> dict[str, int]:
    """Numbers the routes, for the rows to refer to."""
    return {route: n for n, route in enumerate(dict.fromkeys(filter(None, map(route_of, rows))), 1)}


def _contestant(row: Row, runtime: Runtime) -> str:
    entry = row.entry
    if row.kind == "pytest" and entry.framework == "numpy":  # It only hosts the tests.
        return f"{entry.label} = Python {runtime.python}, NumPy {runtime.version}"
    if entry.framework == SERVER:
        return f"{entry.label} = {entry.where}" + (
            f" ({runtime.version})" if runtime.version else ""
        )
    about = ", ".join(filter(None, [f"Python {runtime.python}", runtime.libraries]))
    name = ":".join([entry.framework, *entry.options.values()])
    text = f"{name} {runtime.version} ({about})" + (
        f", with {entry.variables}" if entry.variables else ""
    )
    return text if entry.label == name else f"{entry.label} = {text}"


def _failures(rows: list[Row]) -> list[str]:
    failed = Counter(row.status for row in rows if has_failed(row))
    counts = ", ".join(f"{count:,} {status}" for status, count in failed.most_common())
    text = f"{failed.total():,} of {len(rows):,} rows failed: {counts}."
    return [text] if failed else []


def _checked(timed: list[Row]) -> str:
    if marks := Counter(row.mark for row in timed if row.mark):
        return " ".join(f"{count} of these times are {mark}." for mark, count in marks.items())
    how = (
        "matched a float64 reference"
        if any(row.work.flops for row in timed)
        else "were as expected"
    )
    worst = max(row.error or 0.0 for row in timed)
    return report_of(timed[0]).checked or f"All timed outputs {how} (worst error {worst:.0e})."


def write_notes(rows: list[Row]) -> list[str]:
    kinds, timed = by_kind(rows), [row for row in rows if row.timing]
    notes = [note for report, members in kinds for note in report.summary(members)]
    notes += [_contestant(row, row.runtime) for row in timed if row.runtime]
    notes += source_notes(rows)
    notes += [f"({number}) {route}" for route, number in number_routes(rows).items()]
    notes += (failures := _failures(rows))
    if timed:
        several = any(row.timing and row.timing.replicates > 1 for row in timed)
        spread = "± is the time's 95% interval; " if several else ""
        if any(row.timing and is_wide(row.timing.time_s) for row in timed):
            spread = "± is the time's 95% interval, and ×/÷ a wide one as a factor; "
        checked = _checked(timed)
        if failures and all(row.verified for row in timed):
            checked = f"Of the others: {checked[0].lower()}{checked[1:]}"
        notes += [checked, f"{spread}first is the first call, with its start-up."]
    for report, of_kind in kinds:
        explained = [
            (column.note, column.cell) for column in report.columns(of_kind) if column.note
        ]
        notes += [note(row) for note, cell in explained for row in of_kind if cell(row)]
    if compared := [row for row in rows if row.revision and not row.is_planned_baseline]:
        notes += map(Caution, result_notes(compared, namer(compared)))
    if any(row.contention for row in rows):
        notes.append(
            "contended is the share of a row's sampling for which it waited for a processor."
        )
    notes += [
        *noise_notes(rows),
        *(note for report, members in kinds for note in report.caveats(members)),
    ]
    for labels in (row.entry.labels.items() for row in rows if row.entry.labels):
        notes.append("The config's labels: " + ", ".join(f"{key} {text}" for key, text in labels))
    notes += [
        Caution(f"Warning for {row.entry.label}: {warning}.")
        for row in rows
        for warning in (row.runtime.warnings if row.runtime else ())
    ]
    if any(row.forked for row in rows):
        notes.append(_FORKED)
    if any(row.verdict == "unclear" and not row.spoiled_by for row in rows):
        notes.append(Caution(f"unclear: the interval allows either answer. {_advice(rows)}"))
    notes += [note for report, members in kinds for note in report.notes(members)]
    return list(dict.fromkeys([*notes, *gpu_notes(rows)]))


def _advice(rows: list[Row]) -> str:
    runs = sorted((row.settling for row in rows if row.settling), key=lambda run: run.budget_s)
    within = [run for run in runs if run.replicates <= MOST_REPLICATES]
    if not runs:
        is_drift = all(row.log_ratios[1:] for row in rows if row.verdict == "unclear")
        drift = "A host's state moves two frameworks' ratio by that much; try a wider --margin."
        return (
            drift
            if is_drift and not any(row.training for row in rows)
            else "More --replicates narrow it."
        )
    if not within:
        return f"Settling it would take about {runs[0].budget_s:g} s a row, or a wider --margin."
    which = "it" if len(runs) == 1 else "them" if within == runs else f"{len(within)} of them"
    options = f"--budget {within[-1].budget_s:g} --replicates {within[-1].replicates}"
    return f"{options} would probably settle {which}."
