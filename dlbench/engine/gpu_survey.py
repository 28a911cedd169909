"""What a row costs a GPU, read during a burst of calls that is not part of its time."""

import time
from collections.abc import Callable, Sequence

from dlbench.results.records import GpuUse
from dlbench.system.cuda import gpu_uuid
from dlbench.system.nvml import GpuMonitor, Reading, mean_power_w, typical_mhz

BURST_S = 0.5  # Several steps of the energy counter. A turn is shorter than one.


def survey_gpu(
    monitor: GpuMonitor, burst: Callable[[], float], pid: int, own_processes: int, cold_cache: bool
) -> GpuUse:
    """`burst` keeps the GPU busy with the row's call, and returns the seconds that one took."""
    with monitor.watching() as readings:
        call_s = burst()
    power_w, processes = mean_power_w(readings), monitor.processes()
    # The frameworks keep what they have allocated, so what a process holds now is its peak so far.
    memory = dict(processes or []).get(pid)
    name, driver, missing = monitor.name(), monitor.driver(), dict(monitor.missing)
    if processes is not None and memory is None:
        missing["memory"] = "NVML does not list the worker's process id, as in a container"
    if cold_cache:
        power_w, missing["energy"] = None, "it would include the emptying of the cache"
    if power_w is None and not missing.keys() & {"NVML", "energy"}:
        missing["energy"] = "the counter did not advance"
    return GpuUse(
        uuid=monitor.uuid,
        name=name,
        driver=driver,
        sm_clock_mhz=typical_mhz([reading.sm_clock_mhz for reading in readings]),
        memory_clock_mhz=typical_mhz([reading.memory_clock_mhz for reading in readings]),
        peak_memory_bytes=memory,
        power_w=power_w,
        energy_j=None if power_w is None else power_w * call_s,
        # Counted, since in a container NVML's process ids are the host's.
        other_processes=None if processes is None else max(0, len(processes) - own_processes),
        missing=missing,
    )


class GpuWatch:
    """For a tool script, whose calls are out of reach: the sums over its GPUs and its whole run."""

    def __init__(self, ordinals: Sequence[int]) -> None:
        self._monitors = [GpuMonitor(gpu_uuid(ordinal)) for ordinal in ordinals]
        self._readings: list[list[Reading]] = [[] for _ in ordinals]
        self._free_bytes = [self._free()]
        self._next_s = 0.0

    def _free(self) -> int | None:
        free = [monitor.free_bytes() for monitor in self._monitors]
        return None if None in free else sum(filter(None, free))

    def read(self) -> None:
        if self._monitors and time.monotonic() > self._next_s:
            self._next_s = time.monotonic() + 0.2
            self._free_bytes.append(self._free())
            for monitor, readings in zip(self._monitors, self._readings, strict=True):
                readings.append(monitor.reading())

    def use(self) -> GpuUse | None:
        if not self._monitors:
            return None
        first, powers_w = self._monitors[0], list(map(mean_power_w, self._readings))
        free = [amount for amount in self._free_bytes if amount is not None]
        return GpuUse(
            uuid=first.uuid,
            name=first.name(),
            driver=first.driver(),
            sm_clock_mhz=typical_mhz([item.sm_clock_mhz for item in self._readings[0]]),
            memory_clock_mhz=typical_mhz([item.memory_clock_mhz for item in self._readings[0]]),
            peak_memory_bytes=(free[0] - min(free) or None) if free else None,
            power_w=None if None in powers_w else sum(filter(None, powers_w)),
            energy_j=None,
            other_processes=None,
            missing=dict(first.missing),
        )
