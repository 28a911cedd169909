"""`dlbench compare OLD NEW`."""

from collections.abc import Sequence
from pathlib import Path

from dlbench.cli.console import say, show, wants_colour, warn
from dlbench.cli.parser import Parser, argument_type
from dlbench.errors import InputError
from dlbench.report.comparison import render_comparison
from dlbench.results.comparison import Pair, Recorded, compare_runs
from dlbench.results.reader import ResultFile
from dlbench.stats.between_runs import regressions


def _percent(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 1e6:
        raise ValueError(f"{text!r} is not a percentage such as 5")
    return number / 100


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
    if limit is None:
        return 0
    # A pass is not proof of no regression, so the rows that could hide one are counted.
    ratios = [pair.shift.ratio() for pair in pairs if pair.shift]
    hidden = sum((ratio.high or float("inf")) > 1 + limit for ratio in ratios)
    if any(failing):
        say(f"{sum(failing)} of {len(pairs)} rows broke, or are over {limit * 100:g}% slower")
    else:
        doubt = f"; in {hidden} the interval cannot rule it out" if hidden else ""
        say(f"none of {len(pairs)} rows is shown to be over {limit * 100:g}% slower{doubt}")
    return int(any(failing))
