"""This machine's limits, measured natively on a case's processors."""

import functools
import re

from dlbench import native
from dlbench.system.limits import free_memory_bytes, read_text

_LARGEST_WORKING_SET = 1 << 29

# The most that a feature can raise the rate of a 16-bit type above the float32 peak.
_NARROW_GAINS = {
    "bfloat16": {"amx_bf16": 32, "avx512_bf16": 2, "bf16": 4, "sme": 32},
    "float16": {"amx_fp16": 32, "avx512_fp16": 2, "asimdhp": 2, "sme": 32},
}


_float32_peaks: dict[tuple[int, ...], float] = {}


def peak_flop_per_s(cpus: tuple[int, ...], dtype: str, again: bool = False) -> float:
    """Probes the peak rate with vector multiply-adds, in float32 for a 16-bit type."""
    if again or cpus not in _float32_peaks:
        probed = native.bound().peak_flop_per_s(list(cpus))
        _float32_peaks[cpus] = max(probed, _float32_peaks.get(cpus, 0.0))
    return _float32_peaks[cpus] / (2 if dtype == "float64" else 1)


@functools.cache
def special_gain(dtype: str) -> int:
    """How far past that peak special units for `dtype` might go; 1 if there are none."""
    found = re.search(r"^(?:flags|Features)\s*:(.*)$", read_text("/proc/cpuinfo"), re.MULTILINE)
    features, gains = found[1].split() if found else [], _NARROW_GAINS.get(dtype, {})
    return max([1] + [gain for feature, gain in gains.items() if feature in features])


@functools.cache
def _bandwidth(cpus: tuple[int, ...], size_bytes: int) -> float:
    return native.bound().bandwidth_bytes_per_s(list(cpus), size_bytes)


def bandwidth_bytes_per_s(cpus: tuple[int, ...], working_set_bytes: int) -> float:
    """Probes the bandwidth at the case's size, since a cache limits a case that fits it."""
    size = max(1, min(working_set_bytes, _LARGEST_WORKING_SET, free_memory_bytes() // 2))
    return _bandwidth(cpus, 1 << (size.bit_length() - 1))
