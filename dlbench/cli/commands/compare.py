"""`dlbench compare OLD NEW`."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.parser import Parser
from dlbench.console.messages import say, show, wants_colour, warn
from dlbench.errors import InputError
from dlbench.options import format_option, metric_option, one, percent, verbose_option
from dlbench.report.comparison import (
    describe_contention,
    describe_differences,
    render_comparison,
    why_not_compared,
)
from dlbench.report.formats import FLAT_FORMATS
from dlbench.results.comparison import Pair, Recorded, RunComparison, compare_runs
from dlbench.results.reader import ResultFile
from dlbench.results.records import Metric
from dlbench.stats.between_runs import regressions
from dlbench.stats.intervals import MARGIN


def _read(path: Path) -> Recorded:
    file = ResultFile(path, warn)
    if not (groups := list(file.groups())):
        raise InputError(f"{path}: has no finished case")
    return file.header, groups


def gate(pairs: Sequence[Pair], limit: float) -> list[bool]:
    """A row that had a time and now has none fails too, as does one that became too inexact."""
    slower = iter(regressions([pair.shift for pair in pairs if pair.shift], limit))
    failing = [next(slower) if pair.shift else pair.broke for pair in pairs]
    worse = [pair.new.is_inexact and not pair.old.is_inexact for pair in pairs]
    return list(map(operator.or_, failing, worse))


@dataclass(frozen=True)
class _Options:
    fail_on_regression: float | None = one(
        percent, "PERCENT", "exit with 1 if a case is slower by more than this, or broke"
    )
    margin: float | None = one(percent, "PERCENT", "a ratio within it is `same` (default: 2)")
    metric: Metric | None = metric_option("device if both runs had that, or else wall")
    format: str | None = format_option()
    verbose: bool = verbose_option()


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench compare", "Compare two result files, case by case.")
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    options, files = parser.read_options(_Options, words)
    comparison = compare_runs(_read(files.old), _read(files.new), options.metric)
    pairs, limit = comparison.pairs, options.fail_on_regression
    if not pairs:
        old, new = (rows[0].entry for rows in (comparison.only_old, comparison.only_new))
        first = f"they begin with {old.case} in {old.label}, and {new.case} in {new.label}"
        cause = "; ".join(comparison.edits) or first
        raise InputError(f"{files.old} and {files.new} have no row in common; {cause}")
    failing = [False] * len(pairs) if limit is None else gate(pairs, limit)
    margin = MARGIN if options.margin is None else options.margin
    form = options.format or "table"
    show(render_comparison(comparison, failing, margin, form, wants_colour(), options.verbose))
    if options.format in FLAT_FORMATS:  # They have no place for notes.
        for line in describe_differences(comparison):
            say(line)
    return 0 if limit is None else _conclude(comparison, sum(failing), limit)


def _conclude(comparison: RunComparison, failures: int, limit: float) -> int:
    pairs, slower = comparison.pairs, f"over {limit * 100:g}% slower"
    contended = describe_contention(pairs)
    highs = [high for pair in pairs if pair.shift and (high := pair.shift.ratio().high)]
    if not (failures or highs):
        if any(pair.metric == "device" and not pair.shift for pair in pairs):
            contended.append("the runs do not both have device time, by one method")
        contended += dict.fromkeys(why_not_compared(pair) for pair in pairs if pair.flaw)
        cause = ". ".join(contended) or "no row has two --replicates or more in both runs"
        raise InputError(f"the gate judged nothing: {cause}")
    for line in contended:
        warn(line)
    if failures:
        say(f"{failures} of {len(pairs)} rows broke, or are {slower}")
        return 1
    old_times = [*comparison.only_old, *(pair.old for pair in pairs)]
    if unjudged := sum(bool(row.timing) for row in old_times) - len(highs):
        say(
            f"no verdict: {unjudged} of the old run's rows could not be judged, for being missing, "
            "contended, unlike or timed only once"
        )
        return 2
    # A pass is not proof of no regression, so the rows that could hide one are counted.
    hidden = sum(high > 1 + limit for high in highs)
    say(
        f"none of {len(highs)} rows is shown to be {slower}"
        + (f"; in {hidden} the interval cannot rule it out" if hidden else "")
    )
    return 0
