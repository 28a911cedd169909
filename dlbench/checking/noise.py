"""Random values, drawn on the device of the array that they are for."""

from typing import Any, Optional

import numpy as np

from dlbench.checking.arrays import is_tensor, item_bytes, library


class Noise:
    """It leaves the libraries' global generators alone."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._made: Optional[np.random.Generator] = None

    @property
    def _random(self) -> np.random.Generator:
        self._made = self._made or np.random.default_rng(self._seed)
        return self._made

    def _tensor(self, name: str, like: Any, *arguments: int, dtype: str) -> Any:
        torch = library(like)
        generator = torch.Generator(like.device).manual_seed(int(self._random.integers(1 << 62)))
        settings = {"generator": generator, "device": like.device, "dtype": getattr(torch, dtype)}
        return getattr(torch, name)(*arguments, tuple(like.shape), **settings)

    def normal(self, like: Any) -> Any:
        if is_tensor(like):
            return self._tensor("randn", like, dtype=_float_for(like))
        return self._random.standard_normal(like.shape, np.dtype(_float_for(like)))

    def uniform(self, like: Any, low: float, high: float) -> Any:
        if is_tensor(like):
            return low + (high - low) * self._tensor("rand", like, dtype=_float_for(like))
        return self._random.uniform(low, high, like.shape)

    def integers(self, like: Any, low: int, end: int) -> Any:
        if is_tensor(like):
            return self._tensor("randint", like, low, end, dtype="int64")
        return self._random.integers(low, end, like.shape)


def _float_for(like: Any) -> str:
    return "float64" if item_bytes(like) > 4 else "float32"
