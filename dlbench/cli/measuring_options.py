"""The options that every measuring command shares."""

import argparse
from pathlib import Path

from dlbench.cli.parser import Parser, argument_type, positive
from dlbench.engine.plan import Limits, Versus
from dlbench.errors import InputError
from dlbench.specs.options import Option, choice, integer
from dlbench.specs.settings import EXECUTIONS, ITEM_BYTES, parse_device
from dlbench.stats.power import MOST_REPLICATES

DEFAULT_BUDGET_S = 2.0
_DTYPE_ALIASES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}


def _dtype(text: str) -> str:
    return choice(*ITEM_BYTES)(_DTYPE_ALIASES.get(text.lower(), text))


def percentage(text: str) -> float:
    return positive(50)(text.removesuffix("%"))


def _replicates(text: str) -> int:
    if (count := integer()(text)) > MOST_REPLICATES:
        raise ValueError(f"{text} is more than {MOST_REPLICATES}")
    return count


def _versus(text: str) -> Versus:
    parameter, equals, value = (part.strip() for part in text.partition("="))
    if not parameter or (equals and not value):
        raise ValueError(f"{text!r} is not of the form PARAM[=VALUE]")
    return Versus(parameter.lower().replace("-", "_"), value or None)


# An empty default is worked out later, from the machine or the framework.
SETTINGS = [
    Option("dtype", "TYPE", _dtype, "float32", ", ".join(ITEM_BYTES)),
    Option("device", "cpu|cuda:N", parse_device, "cpu", "where to run"),
    Option("threads", "N", integer(), "", "CPU threads (default: one for each usable core)"),
    Option("vendor_kernels", "on|off", choice("on", "off"), "on", "oneDNN and cuDNN"),
    Option(
        "execution",
        "|".join(EXECUTIONS),
        choice(*EXECUTIONS),
        "",
        "how the framework runs it (default: its usual way for the job)",
    ),
]


def add_sweeps(parser: Parser, title: str, options: list[Option]) -> None:
    """Each option's value is a list, or None if it was not given."""
    group = parser.add_argument_group(title, "A comma list sweeps.")
    for option in options:
        group.add_argument(
            option.flag,
            type=argument_type(option.sweep),
            action="extend",
            metavar=option.metavar,
            help=option.help + (f" (default: {option.default})" if option.default else ""),
        )


def add_measuring_options(
    parser: Parser,
    budget_s: float = DEFAULT_BUDGET_S,
    frameworks: str = "all that are found",
    versus: str = "framework",
) -> None:
    parser.set_defaults(usual_budget_s=budget_s)
    add = parser.add_argument_group("measuring").add_argument
    add(
        "--framework",
        action="append",
        metavar="[LABEL=]NAME[@WHERE]",
        help="the contestants, the baseline first; WHERE is a version from `dlbench env` or the "
        f"path of a Python (default: {frameworks})",
    )
    for flag, parse, metavar, explanation in [
        (
            "--versus",
            _versus,
            "PARAM[=VALUE]",
            f"what is compared, and its baseline (default: {versus})",
        ),
        ("--budget", positive(1e6), "SECONDS", f"sampling time a row (default: {budget_s:g})"),
        ("--replicates", _replicates, "N", "processes a row (default: 3 to 10, by the budget)"),
        ("--detect", percentage, "PERCENT", "size the run to find this difference, instead"),
        ("--start", choice("fresh", "fork"), "fresh|fork", "how replicates begin (default: fresh)"),
        (
            "--wait-for-quiet",
            positive(1e6, or_zero=True),
            "SECONDS",
            "a group's longest wait for unshared cores",
        ),
        ("--margin", percentage, "PERCENT", "a difference within it is `same` (default: 2)"),
        ("--timeout", positive(1e9), "SECONDS", "each row's deadline, imports aside"),
        ("--seed", integer(0), "N", "of the inputs and the order of turns (default: 0)"),
        ("--output", Path, "FILE", "the result file (default: a new one under results/)"),
    ]:
        add(flag, type=argument_type(parse), metavar=metavar, help=explanation)
    add("--resume", action="store_true", help="measure only what the result file lacks")
    parser.add_format()


def read_limits(options: argparse.Namespace) -> Limits:
    if options.detect and (options.budget or options.replicates):
        raise InputError("--detect chooses the budget and the replicates, so give it or those")
    return Limits(
        budget_s=options.budget or options.usual_budget_s,
        timeout_s=options.timeout,
        replicates=options.replicates,
        # A difference that is looked for should not be called `same`.
        margin=(options.margin or min(2, (options.detect or 4) / 2)) / 100,
        detect=options.detect and options.detect / 100,
        quiet_wait_s=options.wait_for_quiet or 0.0,
        fork=options.start == "fork",
        seed=options.seed or 0,
    )
