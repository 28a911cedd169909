"""The time that a call takes on the GPU itself: from CUPTI's records, or else from CUDA events."""

import functools
import glob
import os
import re
import sys
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

from dlbench.native import Loop, Setup

CUPTI = "cupti"
METHODS = (CUPTI, "events")  # The better one first.
Wait = Optional[Callable[[], object]]


class NoDeviceTime(Exception):
    """The method does not work here, for this reason."""


class DeviceCall(NamedTuple):
    span_ns: int  # From the first start to the last end, on any stream.
    busy_ns: Optional[int] = None  # The part of that in which anything ran. Events cannot tell.
    launches: Optional[int] = None


def reduce_records(records: Sequence[Tuple[int, int]]) -> Optional[DeviceCall]:
    """Sums up the starts and ends of a call's records, or gives None if any has no times."""
    if any(not 0 < start <= end for start, end in records):
        return None
    first_ns = reached_ns = min((start for start, _ in records), default=0)
    busy_ns = 0
    for start, end in sorted(records):
        busy_ns += max(0, end - max(start, reached_ns))
        reached_ns = max(reached_ns, end)
    return DeviceCall(reached_ns - first_ns, busy_ns, len(records))


def choose_cupti(maps: str, installed: Sequence[str]) -> str:
    """Prefers the CUPTI in the process's memory map, since a second would miss its clients."""
    loaded = re.search(r"/.*/libcupti\.so[.\d]*$", maps, re.MULTILINE)
    if loaded:
        return loaded.group()
    majors = re.findall(r"/lib(?:cudart|cublas)(\.so\.\d+)", maps)
    matching = [path for path in installed if any("libcupti" + major in path for major in majors)]
    return [*matching, *installed, "libcupti.so"][0]


@functools.lru_cache(maxsize=None)
def _cupti() -> str:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [os.path.join(glob.escape(entry), "nvidia/*/lib") for entry in sys.path]
    plain = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    plain += [f"{sys.prefix}/lib", f"{toolkit}/lib64", f"{toolkit}/extras/CUPTI/lib64"]
    folders += [glob.escape(folder) for folder in plain if folder]
    installed = [path for folder in folders for path in sorted(glob.glob(folder + "/libcupti.so*"))]
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return choose_cupti(maps.read(), installed)


class Tracer:
    """CUPTI slows each launch. It stays attached until `loop.stop_tracing()`."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        try:
            loop.start_tracing(_cupti())
        except RuntimeError as error:
            _cupti.cache_clear()
            remedy = (
                "; install NVIDIA's package nvidia-cuda-cupti"
                if "does not load" in str(error)
                else ""
            )
            raise NoDeviceTime(f"{error}{remedy}") from None

    def take(self) -> Optional[DeviceCall]:
        """Waits for the GPU, and gives what ran since the last time. None if records were lost."""
        try:
            times_ns = self._loop.take_records()
        except RuntimeError as error:
            raise NoDeviceTime(str(error)) from None
        return reduce_records(list(zip(times_ns[::2], times_ns[1::2])))


def by_cupti(
    loop: Loop,
    call: Callable[..., Any],
    wait: Wait,
    setup: Optional[Setup],
    calls: int,
    cold_gpu: Optional[int] = None,
) -> List[Optional[DeviceCall]]:
    """The GPU is idle before and after each call, so all records in between are that call's."""
    tracer, found = Tracer(loop), []

    def traced(*arguments: Any) -> None:
        tracer.take()
        call(*arguments)
        if wait is not None:
            wait()  # Some frameworks launch from threads of their own.
        found.append(tracer.take())

    if cold_gpu is None:
        loop.sample(traced, wait, 1, calls, setup)
    else:
        loop.sample_cuda(traced, wait, calls, cold_gpu, None, True, setup)
    return found
