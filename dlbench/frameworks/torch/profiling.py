"""Times by operator, from torch.profiler."""

import re
from typing import Any, Callable, Dict, Iterator, Sequence

import torch

# The other events are ranges around these: a compiled graph, or a node of autograd.
_OPERATOR = re.compile(r"(?!autograd::|torch::autograd::)\w+::|\w*(cpp|triton)\w*_fused")
NO_OPERATOR = "kernels of no operator"


def operator_times(call: Callable[[], object]) -> Dict[str, float]:
    """Gives one call's nanoseconds by operator, each with those that it calls."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return _by_operator(profile.events(), lambda event: event.cpu_time_total)


def device_times(call: Callable[[], object]) -> Dict[str, float]:
    """The same for the kernels and copies that each operator starts on the GPU."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        call()  # The profiler waits for the GPU as it stops.
    return kernel_times(profile.events())


def kernel_times(events: Sequence[Any]) -> Dict[str, float]:
    """Sums the GPU's kernels by operator. It gives nothing if CUPTI recorded none."""
    kinds = torch.autograd.DeviceType
    # A range such as the optimiser's step appears on the GPU too, around its kernels.
    kernels = [e for e in events if e.device_type == kinds.CUDA and not e.is_user_annotation]
    if not kernels:
        return {}
    on_host = [event for event in events if event.device_type == kinds.CPU]
    times = _by_operator(on_host, lambda event: event.device_time_total)
    times[NO_OPERATOR] = 1e3 * sum(kernel.device_time_total for kernel in kernels) - sum(
        times.values()
    )
    return {name: time_ns for name, time_ns in times.items() if time_ns >= 1}


def _by_operator(events: Sequence[Any], time_us: Callable[[Any], float]) -> Dict[str, float]:
    times: Dict[str, float] = {}
    for event in _outermost([event for event in events if event.cpu_parent is None]):
        name = re.sub(r"^graph_\d+_|_\d+$", "", event.name)
        times[name] = times.get(name, 0.0) + 1e3 * time_us(event)
    return times


def _outermost(events: Sequence[Any]) -> Iterator[Any]:
    for event in events:
        if _OPERATOR.match(event.name):
            yield event
        else:
            yield from _outermost(event.cpu_children)
