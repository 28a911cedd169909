"""`dlbench compare OLD NEW`."""

from collections.abc import Sequence
from pathlib import Path

from dlbench.cli.console import say, show, wants_colour, warn
from dlbench.cli.parser import Parser, argument_type, positive
from dlbench.errors import InputError
from dlbench.report.comparison import render_comparison
from dlbench.results.comparison import Comparison, Pair, Recorded, compare_runs
from dlbench.results.reader import ResultFile
from dlbench.stats.between_runs import regressions


def _percent(text: str) -> float:
    return positive(1e6, or_zero=True)(text.removesuffix("%")) / 100


def _read(path: Path) -> Recorded:
    file = ResultFile(path, warn)
    if not (groups := list(file.groups())):
        raise InputError(f"{path}: has no finished case")
    return file.header, groups


def gate(pairs: Sequence[Pair], limit: float) -> list[bool]:
    """A row that had a time and now has none fails too."""
    slower = iter(regressions([pair.shift for pair in pairs if pair.shift], limit))
    return [next(slower) if pair.shift else pair.broke for pair in pairs]


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench compare", "Compare two result files, case by case.")
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    for flag, default, explanation in [
        (
            "--fail-on-regression",
            None,
            "exit with 1 if a case is slower by more than this, or broke",
        ),
        ("--margin", "2", "a difference within it is `same` (default: 2)"),
    ]:
        kind = argument_type(_percent)
        parser.add_argument(flag, type=kind, default=default, metavar="PERCENT", help=explanation)
    parser.add_format()
    options = parser.read(words)

    comparison = compare_runs(_read(options.old), _read(options.new))
    pairs, limit = comparison.pairs, options.fail_on_regression
    if not pairs:
        old, new = (rows[0].entry for rows in (comparison.only_old, comparison.only_new))
        raise InputError(
            f"{options.old} and {options.new} have no row in common; they begin with "
            f"{old.case} in {old.label}, and {new.case} in {new.label}"
        )
    failing = [False] * len(pairs) if limit is None else gate(pairs, limit)
    show(render_comparison(comparison, failing, options.margin, options.format, wants_colour()))
    return 0 if limit is None else _conclude(comparison, sum(failing), limit)


def _conclude(comparison: Comparison, failures: int, limit: float) -> int:
    pairs, slower = comparison.pairs, f"over {limit * 100:g}% slower"
    if failures:
        say(f"{failures} of {len(pairs)} rows broke, or are {slower}")
        return 1
    highs = [high for pair in pairs if pair.shift and (high := pair.shift.ratio().high)]
    if not highs:
        raise InputError(
            "the gate judged nothing: no row has two --replicates or more in both runs"
        )
    # A pass is not proof of no regression, so the rows that could hide one are counted.
    hidden = sum(high > 1 + limit for high in highs)
    say(
        f"none of {len(highs)} rows is shown to be {slower}"
        + f"; in {hidden} the interval cannot rule it out" * bool(hidden)
    )
    old_times = [*comparison.only_old, *(pair.old for pair in pairs)]
    if unjudged := sum(bool(row.timing) for row in old_times) - len(highs):
        warn(f"{unjudged} rows of the old run were not judged: missing, or with one replicate")
    return 0
