"""The two public functions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from msgspec import structs

from dlbench import native
from dlbench.api.checking import Checker
from dlbench.api.in_process import CallableWorkload, interleave
from dlbench.api.measurements import Comparison, Measurement
from dlbench.engine.plan import SamplingLimits
from dlbench.engine.workload import Verified
from dlbench.native import Setup
from dlbench.report.answers import answers
from dlbench.report.flat import flatten
from dlbench.report.gpu import gpu_notes
from dlbench.report.kinds.script import spent_input_hints
from dlbench.report.layout import main_table
from dlbench.report.noise import noise_notes
from dlbench.report.table import Table
from dlbench.results.records import Entry, Group, Metric
from dlbench.results.rows import Row, summarise
from dlbench.worker.device_time import NoDeviceTime, Tracer
from dlbench.worker.waiting import call_once, draw_arguments, with_waits

Check = bool | Callable[[Any, Any], object]

_ONE_PROCESS = (
    "The intervals cover the noise within this process. Another process, or another allocation of "
    "the same data, may differ by more; `dlbench micro FILE.py` covers that too."
)


def measure(
    fn: Callable[..., object],
    *,
    budget: float = 1.0,
    setup: Setup | None = None,
    metric: Metric = "wall",
) -> Measurement:
    """Times `fn()` for about `budget` seconds. Its first call is kept apart.

    With `setup`, it times `fn(*setup())`, and `setup()` runs off the clock before each call.
    With `metric="device"`, it also gives the time that the call takes on the GPU.
    """
    name = str(getattr(fn, "__name__", "call"))
    return compare({name: fn}, budget=budget, setup=setup, metric=metric)[name]


def compare(
    fns: Mapping[str, Callable[..., object]],
    *,
    budget: float = 1.0,
    check: Check = False,
    margin: float = 2.0,
    setup: Setup | None = None,
    metric: Metric = "wall",
) -> Comparison:
    """Interleaves the callables for about `budget` seconds each. The first is the baseline.

    With `check=True`, their results must agree before and after the timing, or ValueError is
    raised; `check` may also be a function of a result and the baseline's that says if they do.
    A ratio within `margin` percent is `same`. `setup()` runs off the clock before each call, and
    returns that call's arguments as a tuple. With `metric="device"`, ratios rest on the time on
    the GPU, and ValueError is raised if CUPTI cannot give that.
    """
    if not isinstance(fns, Mapping) or not fns:
        raise TypeError('compare takes a dict of callables, as in {"old": f, "new": g}')
    for name, fn in fns.items():
        if not callable(fn):
            raise TypeError(f"{name} is not callable; pass the function, and not its result")
    if setup is not None and not callable(setup):
        raise TypeError("setup is not callable; pass the function, and not its result")
    for name, number in {"budget": budget, "margin": margin}.items():
        if not isinstance(number, Real) or not 0 < number < math.inf:
            raise ValueError(f"{name} is {number!r}, not a number above 0")
    if metric not in ("wall", "device"):
        raise ValueError(f'metric is {metric!r}, not "wall" or "device"')
    checker = Checker(fns, setup, check if callable(check) else None)
    if checked := bool(check) and len(fns) > 1:
        for _ in range(2 if setup else 1):
            checker.check()
        first_ns, setup_ns = [checker.first_ns[name] for name in fns], checker.setup_ns
    else:
        first_ns, setup_ns = _first_calls(fns, setup)
    workloads = [
        CallableWorkload(
            with_waits(fn, setup), Verified(time_ns, None, setup_ns=setup_ns), metric == "device"
        )
        for fn, time_ns in zip(fns.values(), first_ns, strict=True)
    ]
    limits = SamplingLimits(budget, margin=margin / 100, metric=metric)
    group = _sample(list(map(str, fns)), workloads, limits)
    if checked:
        checker.check()
    measured = [
        structs.replace(
            row,
            entry=_in_dtype(row.entry, checker.narrower.get(name)),
            reason=checker.doubts.get(name),
            verified=checked and checker.verified(name),
        )
        for name, row in zip(fns, group.rows, strict=True)
    ]
    rows = summarise(structs.replace(group, rows=measured))
    notes = list(checker.notes()) if checked else ["The results are unverified."]
    by_name = {name: _measurement(row, notes) for name, row in zip(fns, rows, strict=True)}
    return Comparison(by_name, _table(rows, notes), list(map(flatten, rows)))


def _sample(names: list[str], workloads: list[CallableWorkload], limits: SamplingLimits) -> Group:
    if limits.metric == "wall":
        return interleave(names, workloads, limits)
    try:
        Tracer(native.loop())  # A refusal should come before the budget is spent.
        native.loop().stop_tracing()
        group = interleave(names, workloads, limits)
    except NoDeviceTime as error:
        raise ValueError(f"no device time: {error}") from None
    finally:
        native.loop().stop_tracing()
    if failed := next((row for row in group.rows if row.status != "ok"), None):
        raise ValueError(f"no device time: {failed.device_doubt}")
    return group


def _first_calls(
    fns: Mapping[str, Callable[..., object]], setup: Setup | None
) -> tuple[list[int], int]:
    """The time of each, and that of a setup."""
    times_ns, setup_ns, now_ns = [], 0, native.loop().now_ns
    for fn in fns.values():
        arguments, setup_ns = draw_arguments(setup, now_ns)
        times_ns.append(call_once(fn, arguments, now_ns)[1])
    return times_ns, setup_ns


def _in_dtype(entry: Entry, dtype: str | None) -> Entry:
    return structs.replace(entry, options={"dtype": dtype} if dtype else {})


def _table(rows: list[Row], checked: list[str]) -> Table:
    noise = [note.replace("--threads", "threads") for note in noise_notes(rows)]
    notes = [*checked, *spent_input_hints(rows), *noise, *gpu_notes(rows)]
    if budgets := [row.settling.budget_s for row in rows if row.settling]:
        notes.append(f"unclear: budget={max(budgets):g} would probably settle it.")
    answer = [finding.text for finding in answers(rows)[0].findings] if rows[1:] else []
    return replace(main_table(rows), title="", notes=[*answer, *notes, _ONE_PROCESS])


def _measurement(row: Row, checked: list[str]) -> Measurement:
    assert row.timing is not None
    time_s, ratio = row.timing.time_s, row.ratio
    device = row.timing.device
    return Measurement(
        name=row.entry.name,
        time_s=time_s.value,
        time_low_s=time_s.low or time_s.value,
        time_high_s=time_s.high or time_s.value,
        first_call_s=row.timing.first_call_s,
        ratio=ratio.value if ratio else None,
        ratio_low=ratio.low if ratio else None,
        ratio_high=ratio.high if ratio else None,
        verdict=row.verdict,
        verified=row.verified,
        _table=_table([row], checked),
        device_time_s=device.time_s.value if device else None,
        device_time_low_s=device.time_s.low if device else None,
        device_time_high_s=device.time_s.high if device else None,
    )
