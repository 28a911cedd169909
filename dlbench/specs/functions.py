"""Functions that several references need, in NumPy at the precision of their input."""

import math
from typing import Tuple

import numpy as np

GELU_CUBIC = 0.044715  # Of the approximation by tanh.
ROOT_2_OVER_PI = math.sqrt(2 / math.pi)


def normal_cdf(x: np.ndarray) -> np.ndarray:
    """Element by element, since NumPy has no erf."""
    tails = np.fromiter(map(math.erfc, (x.ravel() * -(0.5**0.5)).tolist()), x.dtype, x.size)
    return np.asarray(0.5 * tails.reshape(x.shape))


def activate(function: str, x: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """The function's value and its slope."""
    if function == "relu":
        return np.maximum(x, 0), 1.0 * (x > 0)
    if function == "tanh":
        return np.tanh(x), 1 - np.tanh(x) ** 2
    if function == "gelu":
        gate = normal_cdf(x)
        rise = np.exp(-x * x / 2) * ROOT_2_OVER_PI / 2
    elif function == "gelu-tanh":
        gate = (1 + np.tanh(ROOT_2_OVER_PI * x * (1 + GELU_CUBIC * x * x))) / 2
        rise = 2 * gate * (1 - gate) * ROOT_2_OVER_PI * (1 + 3 * GELU_CUBIC * x * x)
    else:
        gate = (1 + np.tanh(x / 2)) / 2
        rise = gate * (1 - gate)
    return (gate, rise) if function == "sigmoid" else (x * gate, gate + x * rise)


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
