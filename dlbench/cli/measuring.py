"""What the measuring commands share: reading their options, printing, and the exit status."""

import functools
import shlex
from collections.abc import Sequence

from dlbench.cli.parser import Parser, with_files_named
from dlbench.console.messages import say, show, wants_colour
from dlbench.console.progress import RunProgress
from dlbench.engine.session import Session
from dlbench.errors import InputError
from dlbench.report.formats import FLAT_FORMATS, render
from dlbench.report.gate import headline
from dlbench.results.collection import read_source
from dlbench.results.gate import Gate, judge_run
from dlbench.results.reader import has_failed
from dlbench.results.rows import Row
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Benchmark, Options
from dlbench.workloads.measuring_options import MeasuringOptions
from dlbench.workloads.option_owners import advice_on


def run_benchmark(
    command: str,
    words: Sequence[str],
    noun: str,
    about: str,
    **others: str,
) -> int:
    usual, files = registry.DEFAULTS[command], command in registry.FURTHER_FILES
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = [usual, *words]
    if (benchmark := registry.find_benchmark(command, words[0])) is None:
        if not words[0].startswith("-"):
            advice = registry.advice_on_name(command, words[0], *others)
            raise InputError(f"no {noun} {words[0]!r}; {advice}")
        parser = Parser(f"dlbench {command}", about + ("." if files else f" (default: {usual})."))
        parser.refuse_choice(noun, {**registry.summaries(command), **others}, words)
    options = read_options(benchmark, words[1:])
    session = benchmark.session(options, say)
    return run_session(session, [*benchmark.command, *words[1:]], options)


def read_options(benchmark: Benchmark[Options], words: Sequence[str]) -> Options:
    parser = Parser(" ".join(["dlbench", *benchmark.command]), benchmark.description)
    if (files := registry.FURTHER_FILES.get(benchmark.command[0])) in benchmark.flags:
        assert files is not None
        words = with_files_named(words, files, benchmark.flags)
    advise = functools.partial(advice_on, benchmark)
    return parser.read(benchmark.flags, benchmark.read, words, "measuring", advise)[0]


def run_session(
    session: Session,
    words: Sequence[str],
    options: MeasuringOptions,
    progress: RunProgress | None = None,
) -> int:
    form = options.format or "table"
    path, stopped = session.run(words, progress or RunProgress())
    if path is None:
        return 0
    saved = read_source(path, lambda message: None)
    gate = judge_run(saved.rows)
    show(render([(saved.header, saved.rows)], form, wants_colour(), options.verbose))
    if form == "table" and saved.rows and not options.verbose:
        say(f"for details: {shlex.join(['dlbench', 'report', str(path), '--verbose'])}")
    if stopped:
        return 130 if isinstance(stopped, KeyboardInterrupt) else 1
    if gate and form in FLAT_FORMATS:  # They have no place for it.
        say(headline(gate))
    return _exit_status(saved.rows, gate)


def _exit_status(rows: Sequence[Row], gate: Gate | None) -> int:
    """Gives the exit status, which is 0 only if what was asked was shown."""
    if (gate and gate.has_failed) or any(map(has_failed, gate.others if gate else rows)):
        return 1
    models = [facts for row in rows if (facts := row.runtime and row.runtime.module)]
    if any(facts.save_failure for facts in models):
        return 1
    if {facts.saved for facts in models} == {""}:
        say("no contestant had a file to save")
        return 2
    if gate:
        return 0 if gate.judged and not gate.unmeasured else 2
    if not any(row.timing or row.reported for row in rows):
        say("no row has a time")
        return 2
    # That a row is overloaded is an answer, and only a gate asks about revisions.
    open_questions = {row.withheld for row in rows} - {None, "differs", "unbuilt", "overloaded"}
    return 2 if open_questions else 0
