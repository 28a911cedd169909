"""Tensors in a worker's memory, as the coordinator reads and writes them."""

import contextlib
from collections.abc import Iterator

import numpy as np

from dlbench.engine.failure import Failure
from dlbench.specs.judge import Region, storage
from dlbench.system.process_memory import REFUSALS, read_bytes, write_bytes


def reuse_freed_blocks() -> None:
    """Frees a large block, after which glibc keeps smaller ones, and faults less."""
    np.empty(31 << 20, np.uint8)


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in REFUSALS:
            advice = (
                "it needs a kernel.yama.ptrace_scope of 0 or 1, and either /proc/PID/mem or a "
                "seccomp profile that allows process_vm_readv and process_vm_writev"
            )
            raise Failure("unavailable", f"judge may not read its workers here; {advice}") from None
        raise Failure("crash", f"its tensors cannot be read: {error.strerror}") from None
    except MemoryError:
        raise Failure("out-of-memory", "a copy of its tensors does not fit in memory") from None


def read(pid: int, region: Region) -> np.ndarray:
    """Reads a tensor as it is stored, with the same strides."""
    first, end = region.bounds
    with _reaching():
        data = read_bytes(pid, first, end - first)
    if not data.size:
        return np.empty(region.shape, storage(region.dtype))
    dtype, start = storage(region.dtype), region.address - first
    return np.ndarray(region.shape, dtype, data.data, start, region.strides)


def write(pid: int, region: Region, array: np.ndarray) -> None:
    """The array must have the region's shape and strides. Any gaps in it are written too."""
    first, end = Region.of(array).bounds
    with _reaching():
        write_bytes(pid, region.bounds[0], first, end - first)
