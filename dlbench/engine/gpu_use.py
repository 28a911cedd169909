"""What a row costs a GPU, read during a burst of calls that is not part of its time."""

from collections.abc import Callable

from dlbench.results.records import GpuUse
from dlbench.system.nvml import GpuMonitor, mean_power_w, typical_mhz

BURST_S = 0.5  # Several steps of the energy counter. A turn is shorter than one.


def measure_gpu_use(
    monitor: GpuMonitor, burst: Callable[[], float], pid: int, own_processes: int, cold_cache: bool
) -> GpuUse:
    """Reads the GPU while `burst` keeps it busy. `burst` returns the seconds of one call."""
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
