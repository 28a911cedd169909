"""Seeded inputs that every dtype holds exactly."""

import numpy as np

from dlbench.specs.tensors import Input, Values, volume

# A large tensor repeats a pool of random values, so that making, sending and checking it cost the
# same at any size. The lengths are distinct primes: no row repeats, and no two inputs keep in step.
_POOL_LENGTHS = (262147, 262151, 262153, 262187, 262193, 262217, 262231, 262237)


def round_to(values: np.ndarray, dtype: str) -> np.ndarray:
    """The nearest values that `dtype` holds, as float32 or float64."""
    if dtype == "float64":
        return values
    single = values.astype(np.float32)
    if dtype == "float16":
        return single.astype(np.float16).astype(np.float32)
    if dtype == "bfloat16":
        bits = single.view(np.uint32)
        nearest_even = bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
        return np.asarray(nearest_even & np.uint32(0xFFFF0000)).view(np.float32)
    return single


def draw(inputs: dict[str, Input], dtype: str, random: np.random.Generator) -> dict[str, Values]:
    values = {}
    for index, (name, tensor) in enumerate(inputs.items()):
        length = min(volume(tensor.shape), _POOL_LENGTHS[index % len(_POOL_LENGTHS)])
        if tensor.below:
            pool = random.integers(tensor.below, size=length)
        else:
            pool = round_to(random.normal(tensor.mean, tensor.spread, length), dtype)
        values[name] = Values(pool, tensor.shape)
    return values
