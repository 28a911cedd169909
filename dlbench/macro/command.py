"""`dlbench macro MODEL`."""

import argparse
import functools
from collections.abc import Sequence

from dlbench.cli.measuring import run_benchmark
from dlbench.cli.measuring_options import SETTINGS, add_measuring_options, add_sweeps
from dlbench.cli.parser import Parser, argument_type, positive, with_default
from dlbench.cli.planning import Benchmark, Planning
from dlbench.cli.rank_options import add_rank_options, read_spread
from dlbench.engine.plan import PlannedGroup, Versus, plan_groups
from dlbench.errors import InputError
from dlbench.macro.cases import (
    MODEL_OPTIONS,
    NoData,
    Schooling,
    cases_without_data,
    choose_model,
    model_cases,
    plan_course,
    spread_cases,
)
from dlbench.macro.models import MODELS
from dlbench.specs.options import integer

_DEFAULT_MODEL = "fcn5"
_DEFAULT_BUDGET_S = 3.0
_BUDGET_WITH_RANKS_S = 0.9  # Three replicates, since each costs an import for every rank.


def _accuracy(text: str) -> float:
    if text.endswith("%"):
        return positive(100)(text[:-1]) / 100
    if (number := positive(100)(text)) > 1:
        raise ValueError(f"{text} is above 1; write {number / 100:g} or {text}%")
    return number


def _epoch_size(text: str) -> int:
    return -1 if text == "-1" else integer()(text)


def read_model(command: str, about: str, words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The model's name or file, and the words after it."""
    words = with_default(_DEFAULT_MODEL, words)
    name = words[0]
    if not name.lower().endswith(".py"):
        summaries = {key: listed.summary for key, listed in MODELS.items()}
        own = "MODEL may also be a Python file that defines one with dlbench.layers."
        name = Parser(f"dlbench {command}", f"{about} (default: {_DEFAULT_MODEL}).", own).choose(
            "model", summaries, words
        )
    return name, words[1:]


def run(words: Sequence[str]) -> int:
    name, rest = read_model("macro", "Compare frameworks on a whole model", words)
    return run_benchmark(benchmark(name), ["macro", name], rest)


def benchmark(name: str) -> Benchmark:
    """Given a model's name, or the path of a Python file."""
    parser = Parser(
        f"dlbench macro {name}".replace("%", "%%"),
        "Time one step on synthetic data or, with --data or --epochs, a whole training run.",
    )
    add_sweeps(parser, "cases", MODEL_OPTIONS)
    add = parser.add_argument_group("training").add_argument
    add("--data", metavar="synthetic|DIR", help="where the data set lies (default: under ~/data)")
    for flag, parse, metavar, explanation in [
        ("--epochs", integer(), "N", "(default with --data: 1)"),
        ("--epoch-size", _epoch_size, "N", "samples in an epoch (default: all)"),
        ("--target-accuracy", _accuracy, "X", "report the time to reach it, as in 0.8 or 80%%"),
    ]:
        add(flag, type=argument_type(parse), metavar=metavar, help=explanation)
    add_rank_options(parser, "--batch-size is that of each")
    add_sweeps(parser, "settings", SETTINGS)
    add_measuring_options(parser, _DEFAULT_BUDGET_S)
    return Benchmark(parser, functools.partial(_plan, name))


def _plan(name: str, options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    chosen, spread = choose_model(name), read_spread(options, 1, planning.lenient)
    if "infer" in (options.mode or []) and not (options.ranks or options.hosts or options.gpus):
        spread = None  # It was the job's.
    if spread:
        if options.versus and options.versus.parameter == "ranks":
            raise InputError("--versus: the batch grows with the ranks; read the scaling column")
        options.threads = options.threads or [spread.usual_threads()]
        options.usual_budget_s = _BUDGET_WITH_RANKS_S
    asked = Schooling(options.data, options.epochs, options.epoch_size, options.target_accuracy)
    contestants = planning.contestants(options, with_numpy=False)
    try:
        course = plan_course(chosen.network, asked, options.seed or 0, planning.notes)
    except NoData as error:
        if not planning.lenient:
            raise
        cases = cases_without_data(chosen, vars(options), asked, str(error))
    else:
        cases = model_cases(chosen, vars(options), course, asked.target_accuracy)
    if spread is None:
        return plan_groups(cases, contestants, options.versus or Versus())
    anchor = ("ranks", min(spread.counts))
    return plan_groups(spread_cases(cases, spread), contestants, options.versus or Versus(), anchor)
