"""The most memory that one call takes, beyond what was held before it."""

import sys
from typing import Any, Callable, Optional

from dlbench.worker import process


def on_the_host(call: Callable[[], Any]) -> Optional[int]:
    process.return_freed_memory()
    if not process.restart_peak_memory():
        return None
    before = process.memory_bytes("VmRSS") or 0
    _result = call()
    return max(0, (process.memory_bytes("VmHWM") or 0) - before)


def on_the_gpu(call: Callable[[], Any], device: str) -> Optional[int]:
    """Counts what PyTorch allocates. No other library's peak can be reset."""
    if "torch" not in sys.modules:
        return None
    cuda = sys.modules["torch"].cuda
    cuda.reset_peak_memory_stats(device)
    before = cuda.memory_allocated(device)
    call()
    return int(cuda.max_memory_allocated(device) - before)
