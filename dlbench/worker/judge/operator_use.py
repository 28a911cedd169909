"""How much of a PyTorch candidate's call is PyTorch's own work, and whether all of it is."""

import sys
import time
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple, Optional, Sequence

import torch

_NAMESPACES = ("aten", "prim", "prims", "mkldnn", "mkl", "quantized")
_COMPILERS = ("torch._dynamo", "torch._inductor", "torch.jit", "triton")
_PLAIN_MODULES = ("torch", "builtins", "math", "_operator", "_thread", "_functools", "_abc", "sys")
_RAW_ACCESS = ("data_ptr", "numpy", "tolist", "__dlpack__", "_to_dlpack", "replay")
_CALLS, _PATIENCE_NS = 9, 10**8

Prepare = Callable[[], Callable[[], Any]]  # Gives one call.


class OperatorUse(NamedTuple):
    share: Optional[float]  # Of the call's time.
    is_all: bool  # No kernel of its own ran.


def _is_foreign(frame: FrameType, event: str, function: Any) -> bool:
    if event == "c_call":
        owner = getattr(function, "__self__", None)
        module = getattr(function, "__module__", None) or type(owner).__module__
        return function.__name__ in _RAW_ACCESS or module.partition(".")[0] not in _PLAIN_MODULES
    module = str(frame.f_globals.get("__name__"))
    if module == "torch._ops" and frame.f_code.co_name == "__call__":
        return str(frame.f_locals.get("self")).partition(".")[0] not in _NAMESPACES
    return module.startswith(_COMPILERS)


def _runs_other_code(call: Callable[[], Any]) -> bool:
    """Looks for a call into native or compiled code, or for a tensor's memory being handed out."""
    found = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event in ("call", "c_call") and _is_foreign(frame, event, function):
            found.append(True)
            sys.setprofile(None)  # A compiler would go on to trace this function.

    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
    return bool(found)


def _operators(events: Sequence[Any]) -> Iterator[Any]:
    for event in events:
        if event.name.partition("::")[0] in _NAMESPACES:
            yield event
        else:
            yield from _operators(event.cpu_children)


def _share(prepare: Prepare) -> float:
    calls, total_ns = [prepare() for _ in range(_CALLS)], 0
    with torch.autograd.profiler.profile() as profile:
        while calls and total_ns < _PATIENCE_NS:
            call, start_ns = calls.pop(), time.perf_counter_ns()
            call()
            total_ns += time.perf_counter_ns() - start_ns
    roots = [event for event in profile.function_events if event.cpu_parent is None]
    return min(1.0, 1e3 * float(sum(e.cpu_time_total for e in _operators(roots))) / total_ns)


def measure_operator_use(prepare: Prepare, on_gpu: bool) -> OperatorUse:
    """On a GPU the host's time in an operator is only its launch, so there is no share."""
    is_all = not _runs_other_code(prepare())
    share = None if on_gpu else _share(prepare)
    return OperatorUse(share, is_all and share != 0)
