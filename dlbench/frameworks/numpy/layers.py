"""Every layer in NumPy, with its gradient. In float64 this is also the reference for the others."""

from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.numpy import transformer
from dlbench.frameworks.numpy.recurrent import RecurrentLayer
from dlbench.frameworks.passes import method_for
from dlbench.specs.kernels.attention import attention_of
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.network import Layer

# From the output's gradient to the input's.
Back = Callable[[np.ndarray], Any]
Result = Tuple[np.ndarray, Back]


class NumpyPass:
    """One forward pass. Its backward function fills `gradients`.

    `shares` lets a few samples stand for a batch that repeats them: it has each one's share.
    With a `doubt`, every ReLU or pool whose choice a relative error of that size could change
    sends its gradient the other way.
    """

    def __init__(
        self,
        weights: Arrays,
        training: bool,
        shares: Optional[np.ndarray] = None,
        doubt: float = 0.0,
    ) -> None:
        self.gradients: Arrays = {}
        self._weights, self._training, self._shares, self._doubt = weights, training, shares, doubt

    def through(self, layers: Sequence[Layer], x: np.ndarray, first: bool = False) -> Result:
        backs: List[Back] = []
        for layer in layers:
            skips_input = first and layer is layers[0] and layer.kind in ("dense", "conv")
            x, layer_back = method_for(self, layer)(layer, x, *([False] if skips_input else []))
            if self._training:
                backs.append(layer_back)

        def back(dy: np.ndarray) -> np.ndarray:
            while backs:
                dy = backs.pop()(dy)
            return dy

        return x, back

    def _own(self, layer: Layer) -> Dict[str, np.ndarray]:
        return {role: self._weights[layer.key(role)] for role in layer.tensors()}

    def _margin(self, x: np.ndarray) -> float:
        return self._doubt * float(np.sqrt(np.mean(np.square(x))))

    def _dense(self, layer: Layer, x: np.ndarray, to_input: bool = True) -> Result:
        weights = self._own(layer)
        y = x @ weights["weight"].T
        if layer.bias:
            y += weights["bias"]

        def back(dy: np.ndarray) -> Any:
            self.gradients[layer.key("weight")] = dy.T @ x
            if layer.bias:
                self.gradients[layer.key("bias")] = dy.sum(0)
            return dy @ weights["weight"] if to_input else None

        return y, back

    def _conv(self, layer: Layer, x: np.ndarray, to_input: bool = True) -> Result:
        weights, padded = self._own(layer), _pad(layer, x, 0)
        filters = weights["weight"].reshape(layer.output_shape[0], -1)
        places = np.prod(layer.output_shape[1:])
        # One image at a time, so that its patches are still in the cache when they are multiplied.
        windows = _windows(layer, padded)
        y = np.stack([filters @ image.reshape(-1, places) for image in windows])
        if layer.bias:
            y += weights["bias"][:, None]

        def back(dy: np.ndarray) -> Any:
            dw, dx = np.zeros_like(filters), np.zeros_like(padded)
            for image, rows, summed in zip(windows, dy.reshape(len(x), -1, places), dx):
                dw += rows @ image.reshape(-1, places).T
                if to_input:
                    spread = (filters.T @ rows).reshape(image.shape)
                    for i, j, tap in _taps(layer, summed):
                        tap += spread[:, i, j]
            self.gradients[layer.key("weight")] = dw.reshape(weights["weight"].shape)
            if layer.bias:
                self.gradients[layer.key("bias")] = dy.sum((0, 2, 3))
            return _unpad(layer, dx)

        return y.reshape(-1, *layer.output_shape), back

    def _max_pool(self, layer: Layer, x: np.ndarray) -> Result:
        padded = _pad(layer, x, -np.inf)
        rivals = np.stack([tap for _, _, tap in _taps(layer, padded)])
        y = rivals.max(0)

        def back(dy: np.ndarray) -> Any:
            ranked = rivals - self._margin(x) * (rivals == y) if self._doubt else rivals
            winner, dx = ranked.argmax(0), np.zeros_like(padded)
            for i, j, tap in _taps(layer, dx):
                tap += dy * (winner == i * layer.size + j)
            return _unpad(layer, dx)

        return y, back

    def _average_pool(self, layer: Layer, x: np.ndarray) -> Result:
        def back(dy: np.ndarray) -> Any:
            dx, part = np.zeros_like(x), dy / layer.size**2
            for _, _, tap in _taps(layer, dx):
                tap += part
            return dx

        return np.mean([tap for _, _, tap in _taps(layer, x)], axis=0), back

    def _global_pool(self, layer: Layer, x: np.ndarray) -> Result:
        count = x[0, 0].size
        return x.mean((2, 3)), lambda dy: np.broadcast_to(dy[:, :, None, None] / count, x.shape)

    def _flatten(self, layer: Layer, x: np.ndarray) -> Result:
        return x.reshape(len(x), -1), lambda dy: dy.reshape(x.shape)

    def _pad_channels(self, layer: Layer, x: np.ndarray) -> Result:
        sides = [(0, 0), (0, layer.output_shape[0] - layer.input_shape[0]), (0, 0), (0, 0)]
        return np.pad(x, sides, "constant"), lambda dy: dy[:, : layer.input_shape[0]]

    def _batchnorm(self, layer: Layer, x: np.ndarray) -> Result:
        gamma, beta, mean, variance = (array[:, None] for array in self._own(layer).values())
        folded = x.reshape(len(x), len(gamma), -1)
        shares = np.full(len(x), 1 / len(x), x.dtype) if self._shares is None else self._shares
        centre = (shares @ folded.mean(2))[:, None] if self._training else mean
        normal = folded - centre
        spread = (shares @ np.square(normal).mean(2))[:, None] if self._training else variance
        if self._training:
            mean += (1 - KEEP) * (centre - mean)
            variance += (1 - KEEP) * (spread - variance)
        inverse = 1 / np.sqrt(spread + EPSILON)
        normal *= inverse

        def back(dy: np.ndarray) -> Any:
            dy = dy.reshape(normal.shape)
            dbeta, dgamma = dy.sum((0, 2)), np.einsum("bca,bca->c", dy, normal)
            self.gradients.update({layer.key("gamma"): dgamma, layer.key("beta"): dbeta})
            each = shares[:, None, None] / normal.shape[2]
            correction = each * (dbeta[:, None] + normal * dgamma[:, None])
            return (gamma * inverse * (dy - correction)).reshape(-1, *layer.input_shape)

        return (gamma * normal + beta).reshape(x.shape), back

    def _relu(self, layer: Layer, x: np.ndarray) -> Result:
        y = np.maximum(x, 0)
        if self._doubt:
            return y, lambda dy: dy * ((x > 0) ^ (np.abs(x) < self._margin(x)))
        return y, lambda dy: dy * (y > 0)

    def _sigmoid(self, layer: Layer, x: np.ndarray) -> Result:
        with np.errstate(over="ignore"):
            y = 1 / (1 + np.exp(-x))
        return y, lambda dy: dy * y * (1 - y)

    def _tanh(self, layer: Layer, x: np.ndarray) -> Result:
        y = np.tanh(x)
        return y, lambda dy: dy * (1 - y * y)

    def _self_gated(self, layer: Layer, x: np.ndarray) -> Result:
        y = np.empty_like(x)
        back = transformer.self_gate(layer.kind.replace("_", "-"), y, x)
        return y, lambda dy: back(dy)[0]

    def _layer_norm(self, layer: Layer, x: np.ndarray) -> Result:
        y, weights = np.empty_like(x), self._own(layer)
        to_gradients = transformer.normalise_rows(y, x, *weights.values())

        def back(dy: np.ndarray) -> Any:
            dx, *sums = to_gradients(dy)
            self.gradients.update(zip(map(layer.key, weights), sums))
            return dx

        return y, back

    _gelu = _gelu_tanh = _silu = _self_gated
    _rms_norm = _layer_norm

    def _position(self, layer: Layer, x: np.ndarray) -> Result:
        by_step = (layer.input_shape[0], -1, layer.input_shape[1])

        def back(dy: np.ndarray) -> Any:
            self.gradients[layer.key("weight")] = dy.reshape(by_step).sum(1)
            return dy

        return (x.reshape(by_step) + self._own(layer)["weight"][:, None]).reshape(x.shape), back

    def _attention(self, layer: Layer, x: np.ndarray) -> Result:
        spec = attention_of(layer, len(x) // layer.input_shape[0])

        def by_head(rows: np.ndarray) -> np.ndarray:
            heads = rows.reshape(spec.queries, spec.batch_size, -1, spec.head_size)
            return heads.transpose(1, 2, 0, 3)

        def by_step(heads: np.ndarray) -> np.ndarray:
            return heads.transpose(2, 0, 1, 3).reshape(len(x), -1)

        parts = np.split(by_head(x), [spec.heads, spec.heads + spec.kv_heads], 1)
        y, back = transformer.Attender(spec, self._training)(*parts)
        return by_step(y), lambda dy: by_step(np.concatenate(back(by_head(dy)), 1))

    def _embedding(self, layer: Layer, x: np.ndarray) -> Result:
        table = self._own(layer)["weight"]

        def back(dy: np.ndarray) -> None:
            self.gradients[layer.key("weight")] = np.zeros_like(table)
            np.add.at(self.gradients[layer.key("weight")], x, dy)

        return table[x], back

    def _lstm(self, layer: Layer, x: np.ndarray) -> Result:
        weights, (steps, hidden) = self._own(layer), layer.output_shape
        spec = Rnn("lstm", hidden, len(x) // steps, steps)
        x, stack = x.reshape(steps, spec.batch_size, -1), []
        for depth in range(layer.size):
            roles = [f"w_ih{depth}", f"w_hh{depth}", f"bias{depth}"]
            w_ih, w_hh, bias = (weights[role] for role in roles)
            cell = RecurrentLayer(spec, x.dtype, self._training)
            stack.append((roles, cell, (x, w_ih, w_hh)))
            x = cell.forward(x, w_ih, w_hh, bias, np.zeros_like(bias))

        def back(dy: np.ndarray) -> Any:
            dy = dy.reshape(x.shape)
            for roles, cell, taken in reversed(stack):
                dy, *gradients = cell.backward(*taken, dy)
                self.gradients.update(zip(map(layer.key, roles), gradients))
            return dy.reshape(-1, layer.input_shape[-1])

        return x.reshape(-1, hidden), back

    def _residual(self, layer: Layer, x: np.ndarray) -> Result:
        y, body = self.through(layer.body, x)
        other, shortcut = self.through(layer.shortcut, x)
        return y + other, lambda dy: body(dy) + shortcut(dy)


def _pad(layer: Layer, x: np.ndarray, value: float) -> np.ndarray:
    sides = [(0, 0), (0, 0), (layer.pad, layer.pad), (layer.pad, layer.pad)]
    return np.pad(x, sides, "constant", constant_values=value) if layer.pad else x


def _unpad(layer: Layer, x: np.ndarray) -> np.ndarray:
    return x[..., layer.pad : -layer.pad, layer.pad : -layer.pad] if layer.pad else x


def _windows(layer: Layer, padded: np.ndarray) -> np.ndarray:
    """A view with the axes image, channel, filter row and column, and output row and column."""
    shape = (*padded.shape[:2], layer.size, layer.size, *layer.output_shape[1:])
    strides = (*padded.strides, *(step * layer.stride for step in padded.strides[2:]))
    return np.lib.stride_tricks.as_strided(padded, shape, strides, writeable=False)


def _taps(layer: Layer, padded: np.ndarray) -> Iterator[Tuple[int, int, np.ndarray]]:
    """Yields, for each place in the window, a view of what it meets at every output."""
    height, width = layer.output_shape[1:]
    for i in range(layer.size):
        for j in range(layer.size):
            yield i, j, padded[..., i :: layer.stride, j :: layer.stride][..., :height, :width]
