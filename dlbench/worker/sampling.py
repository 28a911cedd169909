"""One turn of timing, on the native loop."""

import gc
import time
from typing import TYPE_CHECKING, Callable, List, Optional

from dlbench.frameworks.backend import Backend
from dlbench.worker import protocol

if TYPE_CHECKING:
    from dlbench.native import Loop

_MOST_EVENT_CALLS = 16


def take_turn(
    loop: "Loop",
    backend: Backend,
    run: Callable[[], object],
    wait: Optional[Callable[[], object]],
    request: protocol.Sample,
    cold: bool,
) -> protocol.Sampled:
    gpu, calls = backend.setup.gpu, request.calls
    device_ns: List[int] = []
    gc.disable()
    try:
        cpu_start = time.process_time()
        if gpu is not None and cold:
            each = loop.sample_cuda(run, wait, calls * request.blocks, gpu, None, True)
            wall_ns = [sum(each[start : start + calls]) for start in range(0, len(each), calls)]
        else:
            wall_ns = loop.sample(run, wait, calls, request.blocks)
        cpu_ns = round((time.process_time() - cpu_start) * 1e9)
        # Events get calls of their own. Recording them costs microseconds, which would count
        # against just those frameworks that expose a stream.
        stream = backend.stream()
        if gpu is not None and stream is not None:
            device_ns = loop.sample_cuda(
                run, wait, min(calls, _MOST_EVENT_CALLS), gpu, stream, cold
            )
    finally:
        gc.enable()
    return protocol.Sampled(wall_ns, cpu_ns, device_ns)
