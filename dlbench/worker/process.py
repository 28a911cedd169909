"""The worker's own process: its lifetime, its processors and its memory."""

import contextlib
import ctypes
import gc
import mmap
import os
import random
import re
import signal
import sys
from typing import Iterator, List, Optional, Sequence, Tuple

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_padding: List[bytearray] = []
layout = random.Random()  # Of the heap. The workers of one replicate draw the same numbers.


def _write(path: str, text: str) -> bool:
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError:
        return False
    return True


def tie_to_parent() -> None:
    """Has the kernel kill this process with its parent, even while it is stopped or hung."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # When memory runs out, the kernel should take a worker and leave the coordinator.
    _write("/proc/self/oom_score_adj", "1000")


def unpin() -> None:
    pin(sorted(os.sched_getaffinity(os.getppid())))


def pin(cpus: List[int]) -> None:
    """Confines every thread, those that the import started included."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)


def memory_bytes(field: str) -> Optional[int]:
    """VmRSS for the resident size now, or VmHWM for its peak."""
    with open("/proc/self/status", errors="replace") as status:
        for line in status:
            if line.startswith(field + ":"):
                return int(line.split()[1]) * 1024
    return None


def mapped_files() -> List[Tuple[int, int, str]]:
    """Lists the readable mappings of files, each by its start, its end and its path."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        found = re.findall(r"(?m)^(\w+)-(\w+) r\S+ \S+ \S+ \S+ +(/.*)", maps.read())
    return [(int(start, 16), int(end, 16), path) for start, end, path in found]


def resident_library_pages() -> List[Tuple[int, int]]:
    """Lists the stretches of shared libraries that are in memory, by their start and length."""
    stretches = []
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", 0) as pagemap:
        for start, end, _ in (found for found in mapped_files() if ".so" in found[2]):
            pagemap.seek(8 * start // mmap.PAGESIZE)
            flags = pagemap.read(8 * (end - start) // mmap.PAGESIZE)[7::8]  # Present if over 127.
            for run in re.finditer(b"[\x80-\xff]+", flags):
                first, count = run.start(), len(run.group())
                stretches.append((start + first * mmap.PAGESIZE, count * mmap.PAGESIZE))
    return stretches


def touch(stretches: Sequence[Tuple[int, int]]) -> None:
    for start, length in stretches:
        bytes(memoryview((ctypes.c_char * length).from_address(start))[:: mmap.PAGESIZE])


def stop_keeping_memory() -> None:
    """Has glibc return large blocks to the kernel again, whatever the environment said."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_MAX, 1 << 16)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def restart_peak_memory() -> bool:
    return _write("/proc/self/clear_refs", "5")


def shuffle_heap() -> None:
    """Moves what is allocated next. Otherwise an array's alignment could pass for a change."""
    draw = layout.randrange
    _padding[:] = [bytearray(draw(1 << draw(5, 17))) for _ in range(64)]


@contextlib.contextmanager
def without(modules: Sequence[str]) -> Iterator[None]:
    """Makes importing these modules fail for a while."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def settle_heap() -> None:
    """Fills glibc's caches of small blocks, as a long loop does.

    Until then, the scraps of an aligned block go there, and keep it from being used again.
    """
    malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _LIBC))
    for block in [malloc(size) for size in range(24, 160, 16) for _ in range(8)]:
        _LIBC.free(ctypes.c_void_p(block))


def grow_heap(size_bytes: int) -> None:
    """Takes the page faults now that a young heap would take in some of the next calls."""
    bytearray(b"1") * size_bytes


def return_freed_memory() -> None:
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Collecting at the usual rate is up to a third of a large framework's import."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
