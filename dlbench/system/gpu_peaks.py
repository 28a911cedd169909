"""What a GPU can do at most, from its driver's attributes and NVIDIA's data sheets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# Operations a clock of one multiprocessor, by compute capability: in float64 (on tensor cores, if
# they have it), in float32, and in dense 16-bit products on tensor cores. TF32 has half of that.
_OPERATIONS = {
    (7, 0): (64, 128, 1024),
    (7, 5): (4, 128, 1024),
    (8, 0): (128, 128, 2048),
    (8, 6): (4, 256, 1024),
    (8, 7): (4, 256, 2048),
    (8, 9): (4, 256, 1024),
    (9, 0): (256, 256, 4096),
    (10, 0): (128, 256, 8192),
    (10, 3): (4, 256, 8192),
    (11, 0): (4, 256, 8192),
    (12, 0): (4, 256, 1024),
    (12, 1): (4, 256, 1024),
}
# Products that are held below their architecture's rates.
_HELD_BACK = {r"\bH20\b": (6, 256, 1024), r"\bL(40|20)\b": (4, 256, 512)}
_WITH_SLOW_TF32 = "GeForce"  # It is no faster than their float32.
_MOST_OF_ANY_OTHER = 32768


@dataclass(frozen=True)
class GpuPeaks:
    architecture: str
    flop_per_s: float | None  # None for an architecture that is not listed.
    tensor_flop_per_s: float  # Of its fastest unit, on which a wider type can be emulated.
    bytes_per_s: float
    cache_bytes: int


def gpu_peaks(name: str, attributes: Mapping[str, int], dtype: str) -> GpuPeaks:
    capability = attributes["major"], attributes["minor"]
    clocks_per_s = 1e3 * attributes["clock_khz"] * attributes["multiprocessors"]
    usual = _OPERATIONS.get(capability, (0, 0, _MOST_OF_ANY_OTHER))
    held_back = (rates for product, rates in _HELD_BACK.items() if re.search(product, name))
    double, single, tensor = next(held_back, usual)
    tf32 = single if _WITH_SLOW_TF32 in name else tensor // 2
    per_clock = {"float64": double, "float32": single, "tf32": tf32}.get(dtype, tensor)
    return GpuPeaks(
        architecture="sm_{}{}".format(*capability),
        flop_per_s=per_clock * clocks_per_s if capability in _OPERATIONS and clocks_per_s else None,
        tensor_flop_per_s=tensor * clocks_per_s,
        bytes_per_s=2e3 * attributes["memory_khz"] * attributes["bus_bits"] / 8,  # Two a clock.
        cache_bytes=attributes["cache_bytes"],
    )
