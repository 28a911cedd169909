"""What a tool script costs its GPUs."""

import time
from collections.abc import Sequence

from dlbench.results.records import GpuUse
from dlbench.system.cuda import gpu_uuid
from dlbench.system.nvml import GpuMonitor, GpuReading, mean_power_w, typical_mhz


class GpuWatch:
    """Sums up a tool script's use of its GPUs over its whole run, since its calls are unseen."""

    def __init__(self, ordinals: Sequence[int]) -> None:
        self._monitors = [GpuMonitor(gpu_uuid(ordinal)) for ordinal in ordinals]
        self._readings: list[list[GpuReading]] = [[] for _ in ordinals]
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
