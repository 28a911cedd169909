"""The arithmetic that this processor has instructions for."""

from typing import Set

_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


def _flags() -> Set[str]:
    with open("/proc/cpuinfo") as lines:
        return set(
            next((line for line in lines if line.startswith(("flags", "Features"))), "").split()
        )


def computes_in(dtype: str) -> bool:
    """Whether it has arithmetic in this 16-bit type."""
    return bool(_FLAGS[dtype] & _flags())


def int8_saturates() -> bool:
    """Whether 8-bit products add up in 16 bits, as without VNNI, so that weights need 7 bits."""
    flags = _flags()
    return "sse2" in flags and not flags & {"avx512_vnni", "avx_vnni", "amx_int8"}
