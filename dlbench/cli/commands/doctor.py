"""`dlbench doctor`."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench import native
from dlbench._version import __version__
from dlbench.cli.parser import Parser
from dlbench.console.messages import show
from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.frameworks.catalogue import find_framework
from dlbench.gpu_checks.running import run_checks
from dlbench.options import one, repeated
from dlbench.report.terminal import wrap
from dlbench.specs.settings import WorkerSetup, parse_device
from dlbench.system import environments, limits
from dlbench.system.cuda import gpu_uuid
from dlbench.system.disturbances import find_disturbances
from dlbench.system.machine import describe_machine
from dlbench.system.nvml import GpuMonitor
from dlbench.workloads.kernel.health import check_health


def _item(text: str) -> list[str]:
    return wrap(text, "  ", "      ")


@dataclass(frozen=True)
class _Options:
    framework: tuple[str, ...] = repeated(str, contestants.FORM, "check only these")
    device: str | None = one(
        parse_device, "cuda:N", "instead, prove the timers and the checks on this GPU"
    )


def run(words: Sequence[str]) -> int:
    parser = Parser(
        "dlbench doctor",
        "Check that each framework computes, and what on this machine would disturb a measurement.",
    )
    options, _ = parser.read_options(_Options, words)
    if (ordinal := WorkerSetup(options.device or "cpu").gpu) is not None:
        return check_gpu(ordinal, options.framework)
    missing: list[str] = []
    if options.framework:
        found = contestants.resolve(contestants.parse_contestants(options.framework))
    else:
        found, missing = contestants.discover()
        found += [
            Contestant(
                f"{item.framework}@{item.version}", item.framework, item.version, item.python
            )
            for item in environments.installed()
            if item.python not in [contestant.python for contestant in found]
        ]
    _show_machine()
    show(["", "Frameworks"])
    outcomes = check_health(found, WorkerSetup(threads=limits.default_threads()))
    for contestant, outcome in zip(found, outcomes, strict=True):
        if isinstance(outcome, Failure):
            show(_item(f"{contestant.label}: BROKEN ({outcome.status}): {outcome.reason}"))
        else:
            about = ", ".join(filter(None, [f"Python {outcome.python}", outcome.libraries]))
            show(_item(f"{contestant.label}: {outcome.version} computes correctly ({about})"))
        is_own = find_framework(contestant.framework).own_install
        show(
            [
                f"      {path}"
                for path in [contestant.where if is_own else contestant.python]
                if path
            ]
        )
    for name in missing:
        show(_item(f"{name}: not installed; {contestants.how_to_get(name)}"))
    _show_gpus([item for item in found if find_framework(item.framework).gpu])
    return int(any(isinstance(outcome, Failure) for outcome in outcomes))


def check_gpu(ordinal: int, frameworks: Sequence[str] = (), thorough_s: float | None = None) -> int:
    facts, machine = _describe_gpu(ordinal), describe_machine()
    if frameworks:
        found = contestants.resolve(contestants.parse_contestants(frameworks))
    else:
        known = {who: find_framework(who.framework) for who in contestants.discover()[0]}
        found = [who for who, about in known.items() if about.gpu and not about.on_request]
    show([f"dlbench {__version__}, Python {machine.python}, {machine.system}", facts])
    counts, began_s = Counter[str](), time.monotonic()
    outcomes = run_checks(f"cuda:{ordinal}", found, thorough_s)
    for title, results in itertools.groupby(outcomes, lambda pair: pair[0]):
        show(["", title])
        for _, outcome in results:
            counts[outcome.result] += 1
            show(wrap(outcome.figures, f"  {outcome.result}  ", " " * 8))
    tally = f"{counts['pass']} passed, {counts['FAIL']} failed and {counts['skip']} were skipped"
    show(["", f"{tally}, in {time.monotonic() - began_s:.0f} s."])
    return int(counts["FAIL"] > 0)


def _describe_gpu(ordinal: int) -> str:
    monitor = GpuMonitor(gpu_uuid(ordinal))
    facts = [monitor.name() or monitor.uuid, f"driver {monitor.driver() or 'unknown'}"]
    if others := monitor.processes():
        facts.append(f"in use by {len(others)} other processes")
    facts += [f"throttled by {reason}" for reason in monitor.throttling() or []]
    return f"cuda:{ordinal}: {', '.join(facts)}"


def _show_gpus(found: list[Contestant]) -> None:
    show(["", "GPUs"])
    try:
        count = len(native.bound().cuda_device_uuids())
    except RuntimeError as error:
        show(_item(f"none: {error}"))
        return
    for ordinal in range(count):
        show(_item(_describe_gpu(ordinal)))
    for contestant, outcome in zip(found, check_health(found, WorkerSetup("cuda:0")), strict=True):
        verdict = outcome.reason if isinstance(outcome, Failure) else "computes correctly"
        show(_item(f"{contestant.label} on cuda:0: {verdict}"))
    show(_item("`dlbench doctor --device cuda:0` proves the timers on it."))


def _show_machine() -> None:
    machine, loop = describe_machine(), native.loop()
    facts = [
        f"{machine.cpu}: {machine.cores} cores; default --threads {limits.default_threads()}",
        f"memory: {limits.free_memory_bytes() / 2**30:.1f} GiB free of "
        f"{machine.memory_bytes / 2**30:.1f}",
        f"{machine.system}, Python {machine.python}",
        f"timer: {loop.CLOCK}, resolution {loop.resolution_ns()} ns, "
        f"floor {native.floor_ns(loop):.0f} ns a call",
    ]
    show(["Machine", *(line for fact in facts for line in _item(fact))])
    found = [item.message for item in find_disturbances(machine, limits.busy_shares(0.5))]
    show(["", "What could disturb a measurement"])
    show(line for message in found or ["nothing found"] for line in _item(message))
