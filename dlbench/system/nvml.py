"""One GPU as NVML reports it. Nothing here runs while a call is being timed."""

import contextlib
import itertools
import statistics
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

T = TypeVar("T")

_THROTTLING = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}
_POLL_S = 0.005


@dataclass(frozen=True)
class GpuReading:
    time_s: float
    energy_mj: int | None
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None


class GpuMonitor:
    """What cannot be read is None, with the reason in `missing`."""

    def __init__(self, identity: uuid.UUID) -> None:
        self.uuid = f"GPU-{identity}"
        self.missing: dict[str, str] = {}
        self._handle: Any = None
        try:
            pynvml.nvmlInit()
            # By UUID: CUDA_VISIBLE_DEVICES renumbers CUDA's devices and not NVML's.
            try:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            except pynvml.NVMLError_NotFound:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{identity}")
                self.uuid = f"MIG-{identity}"
        except pynvml.NVMLError as error:
            self.missing["NVML"] = str(error)

    def _read(self, what: str, query: Callable[..., T], *arguments: int) -> T | None:
        if self._handle is None:
            return None
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError as error:
            self.missing[what] = str(error)
            return None

    def name(self) -> str | None:
        return self._read("name", pynvml.nvmlDeviceGetName)

    def driver(self) -> str | None:
        return self._read("driver", lambda _: str(pynvml.nvmlSystemGetDriverVersion()))

    def free_bytes(self) -> int | None:
        return self._read("free memory", lambda gpu: int(pynvml.nvmlDeviceGetMemoryInfo(gpu).free))

    def processes(self) -> list[tuple[int, int | None]] | None:
        """The id and memory of each process that computes on this GPU."""
        found = self._read("processes", pynvml.nvmlDeviceGetComputeRunningProcesses)
        return None if found is None else [(item.pid, item.usedGpuMemory) for item in found]

    def throttling(self) -> list[str] | None:
        def reasons(gpu: Any) -> int:
            try:
                return int(pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu))
            except pynvml.NVMLError_FunctionNotFound:  # Its name before driver 535.
                return int(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu))

        bits = self._read("throttling", reasons)
        return None if bits is None else [name for bit, name in _THROTTLING.items() if bits & bit]

    def sm_clock_mhz(self) -> int | None:
        return self._read("clocks", pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)

    def reading(self) -> GpuReading:
        energy_mj = self._read("energy", pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return GpuReading(
            time.monotonic(),
            energy_mj,
            self.sm_clock_mhz(),
            self._read("clocks", pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[GpuReading]]:
        """Fills the list from a thread while the block runs."""
        readings: list[GpuReading] = []
        done = threading.Event()

        def poll() -> None:
            while not done.wait(_POLL_S):
                readings.append(self.reading())

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield readings
        finally:
            done.set()
            thread.join()


def mean_power_w(readings: Sequence[GpuReading]) -> float | None:
    """Takes the power from the energy counter, between the first and last steps that were seen.

    It steps only every 20 to 100 ms, so readings at arbitrary moments would be off by that much.
    NVML's own power figure is of no use here: on recent GPUs it averages the last second.
    """
    steps = [
        (later.time_s, later.energy_mj)
        for earlier, later in itertools.pairwise(readings)
        if later.energy_mj is not None and earlier.energy_mj not in (None, later.energy_mj)
    ]
    if len(steps) < 2:
        return None
    (start_s, start_mj), (end_s, end_mj) = steps[0], steps[-1]
    return (end_mj - start_mj) / 1000 / (end_s - start_s)


def typical_mhz(clocks: Sequence[int | None]) -> int | None:
    known = [clock for clock in clocks if clock is not None]
    return statistics.median_low(known) if known else None
