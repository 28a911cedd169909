"""`dlbench check-tool TOOL`: runs a tool script on one small experiment, and judges its line."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dlbench.cli.console import say, show
from dlbench.cli.parser import Parser, argument_type, positive
from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, Limits, Versus, plan_groups
from dlbench.engine.tool_run import ToolWorkload, run_tool
from dlbench.errors import InputError
from dlbench.report.layout import printable
from dlbench.results.records import Reported
from dlbench.results.tool_line import spell_line
from dlbench.specs.options import Value, choice
from dlbench.specs.settings import Setup, parse_device
from dlbench.suites import tools

_BATCH_SIZE, _EPOCHS, _EPOCH_SIZE = 64, 2, 256


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench check-tool", "Check a tool script against the original's protocol.")
    add = parser.add_argument
    add("tool", metavar="TOOL", help="the name in tools/TOOL/TOOLbm.py, or a script's path")
    add("--network", type=argument_type(choice(*tools.KINDS)), default="fcn5", metavar="NAME")
    add("--device", type=argument_type(parse_device), default="cpu", metavar="cpu|cuda:N")
    add("--timeout", type=argument_type(positive(1e9)), default=600.0, metavar="SECONDS")
    tools.add_interpreter_option(parser)
    options = parser.read(words)

    tool = _find(options.tool, tools.read_interpreters(options.tool_python))
    gpu, network = Setup(options.device).gpu, options.network
    sizes = (_BATCH_SIZE, 0.01, _EPOCHS, _EPOCH_SIZE)
    workload = ToolWorkload(tools.KINDS[network], network, *sizes, () if gpu is None else (gpu,), 1)
    say(f"running {tool.where} {' '.join(workload.arguments('NAME'))}")
    parameters: dict[str, Value] = {"batch_size": _BATCH_SIZE, "device": options.device}
    [planned] = plan_groups([Case(network, parameters, workload)], [tool], Versus())
    group = run_tool(planned, Limits(0, options.timeout), say)
    [row] = group.rows
    if row.reported:
        show([f"It reported: {spell_line(row.reported)}"])
    faults = list(_faults(row.reported, group.elapsed_s)) if row.reported else [str(row.reason)]
    show([printable(f"FAILED: {fault}") for fault in faults] or ["It follows the protocol."])
    return int(bool(faults))


def _find(text: str, pythons: dict[str, str]) -> Contestant:
    if tool := tools.find_script(text, pythons):
        return tool
    path = Path(text)
    path = path / f"{path.name}bm.py" if os.path.isdir(path) else path
    if not os.path.isfile(path):
        named = path if os.sep in text or path.suffix else tools.script_of(text)
        raise InputError(f"{named}: no such file")
    name = path.stem.removesuffix("bm")
    return Contestant(name, name, str(path), pythons.get(name.lower(), pythons[""]))


def _faults(reported: Reported, elapsed_s: float) -> Iterator[str]:
    if len(reported.epochs) != _EPOCHS:
        yield f"-numEpochs was {_EPOCHS}, and -I has {len(reported.epochs)}"
    if reported.batch_s > reported.total_s:
        yield "one batch (-a) took longer than the whole run (-t)"
    if reported.total_s > elapsed_s + 1:  # Some round to whole seconds.
        yield f"-t is {reported.total_s:g} s, but the script ran for {elapsed_s:.1f} s"
