"""`dlbench macro MODEL`."""

from collections.abc import Sequence

from dlbench.cli.measuring import run_plan
from dlbench.cli.measuring_options import (
    SETTINGS,
    add_measuring_options,
    add_sweeps,
    positive,
    read_contestants,
    require_devices,
)
from dlbench.cli.parser import Parser, argument_type
from dlbench.engine.plan import Versus, plan_groups
from dlbench.macro.cases import MODEL_OPTIONS, Schooling, choose_model, model_cases, plan_course
from dlbench.macro.models import MODELS
from dlbench.specs.options import integer

_DEFAULT_MODEL = "fcn5"
_DEFAULT_BUDGET_S = 3.0


def _accuracy(text: str) -> float:
    if text.endswith("%"):
        return positive(100)(text[:-1]) / 100
    if (number := positive(100)(text)) > 1:
        raise ValueError(f"{text} is above 1; write {number / 100:g} or {text}%")
    return number


def _epoch_size(text: str) -> int:
    return -1 if text == "-1" else integer()(text)


def run(words: Sequence[str]) -> int:
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = [_DEFAULT_MODEL, *words]
    name = words[0]
    if not name.lower().endswith(".py"):
        summaries = {key: listed.summary for key, listed in MODELS.items()}
        about = f"Compare frameworks on a whole model (default: {_DEFAULT_MODEL})."
        own = "MODEL may also be a Python file that defines one with dlbench.layers."
        name = Parser("dlbench macro", about, own).choose("model", summaries, words)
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
    add_sweeps(parser, "settings", SETTINGS)
    add_measuring_options(parser, _DEFAULT_BUDGET_S)
    options = parser.read(words[1:])

    chosen, notes = choose_model(name), list[str]()
    asked = Schooling(options.data, options.epochs, options.epoch_size, options.target_accuracy)
    require_devices(options)
    course = plan_course(chosen.network, asked, options.seed or 0, notes)
    cases = model_cases(chosen, vars(options), course, asked.target_accuracy)
    contestants, advice = read_contestants(options, with_numpy=False)
    plan = plan_groups(cases, contestants, options.versus or Versus())
    return run_plan(plan, options, ["macro", *words], [*notes, *advice])
