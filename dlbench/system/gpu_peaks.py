"""What a GPU can do at most, from its driver's attributes and NVIDIA's data sheets."""

from collections.abc import Mapping
from dataclasses import dataclass

# Operations a clock of one multiprocessor, by compute capability: in float64 (on tensor cores, if
# they have it), in float32, and in dense 16-bit products on tensor cores. TF32 has half of that.
_OPERATIONS = {
    (7, 0): (64, 128, 1024),
    (7, 5): (4, 128, 1024),
    (8, 0): (128, 128, 2048),
    (8, 6): (4, 256, 1024),
    (8, 9): (4, 256, 1024),
    (9, 0): (256, 256, 4096),
    (10, 0): (128, 256, 8192),
    (12, 0): (4, 256, 1024),
}
_MOST_OF_ANY_OTHER = 32768


@dataclass(frozen=True)
class GpuPeaks:
    architecture: str
    flop_per_s: float | None  # None for an architecture that is not listed.
    tensor_flop_per_s: float  # Of its fastest unit, on which a wider type can be emulated.
    bytes_per_s: float
    cache_bytes: int


def gpu_peaks(attributes: Mapping[str, int], dtype: str) -> GpuPeaks:
    capability = attributes["major"], attributes["minor"]
    clocks_per_s = 1e3 * attributes["clock_khz"] * attributes["multiprocessors"]
    double, single, tensor = _OPERATIONS.get(capability, (0, 0, _MOST_OF_ANY_OTHER))
    per_clock = {"float64": double, "float32": single, "tf32": tensor // 2}.get(dtype, tensor)
    return GpuPeaks(
        architecture="sm_{}{}".format(*capability),
        flop_per_s=per_clock * clocks_per_s if capability in _OPERATIONS and clocks_per_s else None,
        tensor_flop_per_s=tensor * clocks_per_s,
        bytes_per_s=2e3 * attributes["memory_khz"] * attributes["bus_bits"] / 8,  # Two a clock.
        cache_bytes=attributes["cache_bytes"],
    )
