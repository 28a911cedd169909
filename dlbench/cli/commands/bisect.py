"""`dlbench bisect GOOD BAD -- COMMAND…`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.bisecting.search import Found, NoSlowdown, Range, Search, Untestable, find_slowdown
from dlbench.bisecting.timer import WorkerCommitTimer, describe_ratio
from dlbench.cli.commands.run import split_overrides
from dlbench.cli.measuring import read_options
from dlbench.cli.parser import Parser
from dlbench.console.messages import say, show
from dlbench.engine.revisions import WORKING_TREE
from dlbench.engine.session import Session
from dlbench.errors import InputError, OptionError
from dlbench.options import one, percent
from dlbench.report.cases import printable, some_of
from dlbench.suites.planner import RunOptions, plan_file
from dlbench.system import git
from dlbench.workloads import registry

_EXAMPLE = "dlbench bisect v1.2 HEAD -- micro bench.py"
_COMMANDS = ("micro", "macro", "pytest", "run")
_NOT_FOR_BISECT = "revision fail-on-regression detect output resume retry-failed format dry-run"
_LIMIT = 0.05
_EACH_RUN = {"--budget": "0.5", "--replicates": "5"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class _Options:
    fail_on_regression: float | None = one(percent, "PERCENT", "the slowdown to find (default: 5)")
    build: str | None = one(str, "COMMAND", "run once in each commit's checkout")


def run(words: Sequence[str]) -> int:
    parser = Parser(
        "dlbench bisect",
        "Find the commit that made a benchmark slower.",
        f"After -- comes a command of {', '.join(_COMMANDS)}, with its options: {_EXAMPLE}",
    )
    parser.add_argument("good", metavar="GOOD", help="a revision from before the slowdown")
    parser.add_argument("bad", metavar="BAD", help="a later one that has it")
    if "--" not in words and not set(_COMMANDS).isdisjoint(words[2:]):
        raise InputError(f"put -- before the benchmark, as in `{_EXAMPLE}`")
    split = words.index("--") if "--" in words else len(words)
    options, named = parser.read_options(_Options, words[:split] or ["--help"])
    if WORKING_TREE in (named.good, named.bad) or "," in named.good + named.bad:
        raise InputError("GOOD and BAD must each be one commit; commit your edits, and write HEAD")
    if named.good == named.bad:
        raise InputError("GOOD and BAD are the same commit")
    build = [f"--build={options.build}"] if options.build else []
    try:
        session = _plan(words[split + 1 :], [f"--revision={named.good},{named.bad}", *build])
    except OptionError as error:
        raise (InputError(error.cause) if error.option == "revision" else error) from None
    with contextlib.closing(session.checkouts):
        limit = _LIMIT if options.fail_on_regression is None else options.fail_on_regression
        return _bisect(WorkerCommitTimer(session), limit)


def _plan(words: Sequence[str], added: Sequence[str]) -> Session:
    words = words[1:] if words[:1] == ["dlbench"] else words
    if len(words) < 2 or words[0] not in _COMMANDS:
        raise InputError(f"name the benchmark after --, as in `{_EXAMPLE}`")
    given = {word.partition("=")[0] for word in words}
    if refused := [name for name in _NOT_FOR_BISECT.split() if f"--{name}" in given]:
        raise InputError(f"bisect decides --{refused[0]} itself; leave it out after --")
    usual = [f"{flag}={value}" for flag, value in _EACH_RUN.items() if flag not in given]
    rest = [*words[2:], *added, *usual]
    if words[0] == "run":
        file_words, overrides = split_overrides(rest)
        asked, _ = Parser("dlbench run", "").read_options(RunOptions, file_words)
        return plan_file(words[1], asked, overrides)[0]
    benchmark = registry.require_benchmark(words[0], words[1])
    return benchmark.session(read_options(benchmark, rest), say)


def _bisect(bench: WorkerCommitTimer, limit: float) -> int:
    good, bad, over = bench.good, bench.bad, f"over {100 * limit:g}% slower"
    if good.commit == bad.commit:
        raise InputError(f"{good.name} and {bad.name} are the same commit")
    base = git.merge_base(good.repository, good.commit, bad.commit)
    base = base if base and base != bad.commit else good.commit
    line, start = git.line_of_descent(good.repository, base, bad.commit), good.name
    if base != good.commit:
        start = f"its merge base with {good.name}, {base[:10]}"
    say(f"setting {bad.name} against {start}, {len(line) - 1:,} commits earlier")
    try:
        slowdown = find_slowdown(bench, base, bad.commit, limit)
    except Untestable as error:
        raise InputError(str(error)) from None
    if isinstance(slowdown, NoSlowdown):
        if not slowdown.unclear:
            return _conclude(_no_slowdown_lines(bench, base, f"{over} than {start}"), 1)
        doubt = f"{some_of(slowdown.unclear)} may or may not be {over}"
        return _conclude(_range_lines(bench, Range(line[0], line[1:], doubt)), 1)
    bench.tell(base, bad.commit, slowdown.logs, f"slow in {slowdown.case}")
    if slowdown.others:
        say(f"also slower, and not followed: {some_of(slowdown.others)}")
    search = Search(bench, slowdown, limit)
    outcome = search.first_slow(line)
    if isinstance(outcome, Range):
        return _conclude(_range_lines(bench, outcome), 1)
    return _conclude(_found_lines(bench, slowdown.case, _within_merges(bench, search, outcome)), 0)


def _no_slowdown_lines(bench: WorkerCommitTimer, base: str, comparison: str) -> list[str]:
    good, bad, told = bench.good, bench.bad, bench.differences.get((base, bench.bad.commit))
    if base == good.commit:
        lines = [f"No regression: {bad.name} is not {comparison}."]
    else:
        lines = [
            f"No slow commit: {bad.name} is not {comparison}.",
            f"If {good.name} is faster, that comes from its own branch, {base[:10]}..{good.name}.",
        ]
    return [*lines, *([f"But {told}."] if told else [])]


def _within_merges(bench: WorkerCommitTimer, search: Search, found: Found) -> Found:
    """A merge is the answer only if the branch that it brought in gives no better one."""
    while branch := git.merged_branch(bench.good.repository, found.commit, found.parent):
        say(f"{found.commit[:10]} is a merge; searching its branch")
        if isinstance(inner := search.first_slow(branch), Range):
            say(f"the merge is the answer, since in its branch {inner.cause}")
            break
        found = inner
    return found


def _found_lines(bench: WorkerCommitTimer, case: str, found: Found) -> list[str]:
    told = bench.differences.get((found.parent, found.commit))
    return [
        f"{bench.describe(found.commit)} is the first slow commit.",
        f"{case} takes {describe_ratio(found.logs)} of its time in the parent commit.",
        *([f"Also, {told}."] if told else []),
        found.commit,
    ]


def _range_lines(bench: WorkerCommitTimer, found: Range) -> list[str]:
    listed = found.commits if len(found.commits) <= _MOST_LISTED else []
    return [
        f"Can't tell: {found.cause}.",
        *(f"  {bench.describe(commit)}" for commit in listed),
        f"The range that remains has {len(found.commits):,} commits:",
        f"{found.good}..{found.commits[-1]}",
    ]


def _conclude(lines: Sequence[str], status: int) -> int:
    show(map(printable, lines))
    return status
