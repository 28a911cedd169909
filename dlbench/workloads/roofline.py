"""The machine's limits for one case."""

from collections.abc import Sequence

from dlbench import native
from dlbench.results.records import Roofline
from dlbench.specs.settings import WorkerSetup
from dlbench.system import probes
from dlbench.system.gpu_peaks import gpu_peaks

_HEADROOM = 3  # Over the probed peak, which a noisy moment or a wider unit may leave too low.


def probe_roofline(
    setup: WorkerSetup,
    dtype: str,
    size_bytes: int,
    shortcut: float,
    cpus: Sequence[int],
    again: bool,
) -> Roofline | None:
    """Probes the machine's limits. An algorithm may need `shortcut` times fewer operations."""
    if setup.gpu is not None:
        return _on_gpu(setup.gpu, dtype, size_bytes, shortcut)
    used = tuple(cpus[: setup.threads])
    peak, gain = probes.peak_flop_per_s(used, dtype, again), probes.special_gain(dtype)
    return Roofline(
        instruction_set=native.bound().instruction_set(),
        flop_per_s=peak if gain == 1 else None,
        bytes_per_s=probes.bandwidth_bytes_per_s(used, size_bytes),
        impossible_flop_per_s=_HEADROOM * peak * gain * shortcut,
    )


def _on_gpu(ordinal: int, dtype: str, size_bytes: int, shortcut: float) -> Roofline | None:
    driver = native.bound()
    peaks = gpu_peaks(
        driver.cuda_device_name(ordinal), driver.cuda_device_attributes(ordinal), dtype
    )
    if not peaks.tensor_flop_per_s:  # The driver gives no clock.
        return None
    most = max(_HEADROOM * (peaks.flop_per_s or 0), peaks.tensor_flop_per_s)
    return Roofline(
        instruction_set=peaks.architecture,
        flop_per_s=peaks.flop_per_s,
        bytes_per_s=(size_bytes > peaks.cache_bytes and peaks.bytes_per_s) or None,
        impossible_flop_per_s=most * shortcut,
    )
