"""A transformer's parts, for both kernels and models. Each gives the way back to its gradients."""

from typing import Callable, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.functions import GELU_CUBIC, ROOT_2_OVER_PI, normal_cdf
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.norm import EPSILON
from dlbench.specs.tensors import volume

Back = Callable[[np.ndarray], Sequence[np.ndarray]]

# Formula 7.1.26 of Abramowitz and Stegun's Handbook, which gives erf within 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_QUERIES_IN_A_BLOCK, _SCORES_IN_A_BLOCK = 128, 2**17


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float64:
        return normal_cdf(x)
    t = 1 / (1 + _ERF_SCALE * 0.5**0.5 * np.abs(x))
    tail = _ERF_TERMS[0] / 2 * t
    for term in _ERF_TERMS[1:]:
        tail += term / 2
        tail *= t
    tail *= np.exp(-0.5 * x * x)
    return np.asarray(0.5 + np.copysign(0.5 - tail, x))


def self_gate(function: str, y: np.ndarray, x: np.ndarray) -> Back:
    if function == "gelu":
        gate = _normal_cdf(x)
    else:
        gate = x * (0.5 if function == "silu" else ROOT_2_OVER_PI * (1 + GELU_CUBIC * x * x))
        np.tanh(gate, out=gate)
        gate *= 0.5
        gate += 0.5
    np.multiply(x, gate, out=y)

    def back(dy: np.ndarray) -> Sequence[np.ndarray]:
        if function == "gelu":
            rise = np.exp(-0.5 * x * x) * (ROOT_2_OVER_PI / 2)
        else:
            rise = gate * (1 - gate)
            if function == "gelu-tanh":
                rise *= 2 * ROOT_2_OVER_PI * (1 + 3 * GELU_CUBIC * x * x)
        return [dy * (gate + x * rise)]

    return back


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i,...i->...", a, b)[..., None])


def _sum(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i->...", x)[..., None])


def softmax(y: np.ndarray, x: np.ndarray) -> Back:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=y), out=y)
    y *= 1 / _sum(y)
    return lambda dy: [y * (dy - _dot(y, dy))]


def normalise_rows(
    y: np.ndarray, x: np.ndarray, gamma: np.ndarray, beta: Optional[np.ndarray] = None
) -> Back:
    """Applies layer normalisation or, without a beta, RMS normalisation."""
    width = x.shape[1]
    centred = x if beta is None else x - _sum(x) / width
    inverse = 1 / np.sqrt(_dot(centred, centred) / width + EPSILON)
    np.multiply(centred, inverse, out=y)
    y *= gamma
    if beta is not None:
        y += beta

    def back(dy: np.ndarray) -> Sequence[np.ndarray]:
        normal, dx = centred * inverse, dy * gamma
        sums = [np.einsum("ri,ri->i", dy, normal)]
        normal *= _dot(dx, normal) / width
        if beta is not None:
            normal += _sum(dx) / width
            sums.append(dy.sum(0))
        dx -= normal
        dx *= inverse
        return [dx, *sums]

    return back


class Attender:
    """Takes a block of queries at a time, with only the keys that they can see."""

    def __init__(self, spec: Attention, backward: bool) -> None:
        self._spec, self._backward = spec, backward
        self._rows = rows = min(spec.queries, _QUERIES_IN_A_BLOCK)
        self._corner = spec._replace(queries=rows, keys=rows).mask()
        self._heads = max(1, _SCORES_IN_A_BLOCK // volume((spec.group, rows, spec.keys)))

    def __call__(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Tuple[np.ndarray, Back]:
        spec, shapes = self._spec, (q.shape, k.shape, v.shape)
        q = (q * spec.scale).reshape(-1, spec.group, spec.queries, spec.head_size)
        k, v = (tensor.reshape(-1, spec.keys, spec.head_size) for tensor in (k, v))
        y = np.empty_like(q)
        kept: List[Tuple[slice, slice, np.ndarray]] = []
        for first in range(0, len(q), self._heads):
            for start in range(0, spec.queries, self._rows):
                heads, rows = slice(first, first + self._heads), slice(start, start + self._rows)
                block = q[heads, :, rows]
                count = block.shape[2]
                seen = spec.keys - (spec.queries - start - count) * spec.is_masked
                weights = _merged(block) @ k[heads, :seen].swapaxes(1, 2)
                if spec.is_masked:
                    corner = weights.reshape(-1, count, seen)[..., -count:]
                    corner += self._corner[:count, :count]
                softmax(weights, weights)
                y[heads, :, rows] = (weights @ v[heads, :seen]).reshape(block.shape)
                kept += [(heads, rows, weights)] if self._backward else []

        def back(dy: np.ndarray) -> Sequence[np.ndarray]:
            dy, dq, dk, dv = (
                dy.reshape(q.shape),
                np.empty_like(q),
                np.zeros_like(k),
                np.zeros_like(v),
            )
            for heads, rows, weights in kept:
                seen, dy_block = (heads, slice(weights.shape[2])), _merged(dy[heads, :, rows])
                dscores = dy_block @ v[seen].swapaxes(1, 2)
                dscores -= _dot(dy_block, _merged(y[heads, :, rows]))
                dscores *= weights
                dq[heads, :, rows] = (dscores @ k[seen]).reshape(dq[heads, :, rows].shape)
                dk[seen] += dscores.swapaxes(1, 2) @ _merged(q[heads, :, rows])
                dv[seen] += weights.swapaxes(1, 2) @ dy_block
            dq *= spec.scale
            return [gradient.reshape(shape) for gradient, shape in zip((dq, dk, dv), shapes)]

        return y.reshape(shapes[0]), back


def _merged(block: np.ndarray) -> np.ndarray:
    """A group's heads, as so many more queries."""
    return block.reshape(len(block), -1, block.shape[-1])
