"""A recurrent layer in NumPy, on buffers that are allocated once."""

from typing import Any, Tuple

import numpy as np

from dlbench.specs.kernels.rnn import Rnn


def _sigmoid(x: np.ndarray) -> Any:
    return 1 / (1 + np.exp(-x))


class RecurrentLayer:
    def __init__(self, spec: Rnn, dtype: "np.dtype[Any]", backward: bool) -> None:
        steps, batch, hidden = spec.output_shape()
        self._cell, self._backward = spec.cell, backward
        self._gates = np.empty((steps, batch, spec.gates, hidden), dtype)
        self._states = np.zeros((steps + 1, batch, hidden), dtype)
        # An LSTM's cell states, or the recurrent term of a GRU's candidate.
        self._inner = np.zeros_like(self._states)

    def forward(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        w_ih, w_hh, b_ih, b_hh = weights
        states, inner, cell = self._states, self._inner, self._inner[0]
        flat = self._gates.reshape(-1, len(w_ih))
        np.matmul(x.reshape(len(flat), -1), w_ih.T, out=flat)
        flat += b_ih if self._cell == "gru" else b_ih + b_hh
        for step, gates in enumerate(self._gates):
            h, parts = states[step], gates.swapaxes(0, 1)
            # BLAS is faster with the large operand on the left.
            recurrent = (w_hh @ h.T).T
            if self._cell == "gru":
                other = (recurrent + b_hh).reshape(gates.shape).swapaxes(0, 1)
                r, z = _sigmoid(parts[0] + other[0]), _sigmoid(parts[1] + other[1])
                n = np.tanh(parts[2] + r * other[2])
                np.add(n, z * (h - n), out=states[step + 1])
                if self._backward:
                    parts[0], parts[1], parts[2], inner[step] = r, z, n, other[2]
                continue
            summed = gates.reshape(recurrent.shape)
            summed += recurrent
            if self._cell == "vanilla":
                np.tanh(summed, out=states[step + 1])
                continue
            # Dividing by 1 + exp(-x) saves the sigmoid's own division.
            i, f, o = (1 + np.exp(-parts[gate]) for gate in (0, 1, 3))
            g = np.tanh(parts[2])
            cell = cell / f + g / i
            np.divide(np.tanh(cell), o, out=states[step + 1])
            if self._backward:
                parts[0], parts[1], parts[2], parts[3] = 1 / i, 1 / f, g, 1 / o
                inner[step + 1] = cell
        return states[1:]

    def both(self, x: np.ndarray, *rest: np.ndarray) -> Tuple[np.ndarray, ...]:
        return (self.forward(x, *rest[:4]), *self.backward(x, rest[0], rest[1], rest[4]))

    def backward(
        self, x: np.ndarray, w_ih: np.ndarray, w_hh: np.ndarray, dy: np.ndarray
    ) -> Tuple[np.ndarray, ...]:
        """Computes the gradients of x and the weights, after `forward`."""
        y, states, inner = self._states[1:], self._states, self._inner
        by_input = np.empty_like(self._gates)
        by_state = np.empty_like(by_input) if self._cell == "gru" else by_input
        dh, dc = np.zeros_like(y[0]), np.zeros_like(y[0])
        for step in range(len(y) - 1, -1, -1):
            dh += dy[step]
            gates, out = self._gates[step].swapaxes(0, 1), by_input[step].swapaxes(0, 1)
            if self._cell == "vanilla":
                out[0] = dh * (1 - y[step] ** 2)
            elif self._cell == "lstm":
                (i, f, g, o), squashed = gates, np.tanh(inner[step + 1])
                dc += dh * o * (1 - squashed**2)
                out[0], out[1] = dc * g * i * (1 - i), dc * inner[step] * f * (1 - f)
                out[2], out[3] = dc * i * (1 - g**2), dh * y[step] * (1 - o)
                dc *= f
            else:
                r, z, n = gates
                out[2] = dh * (1 - z) * (1 - n**2)
                out[0], out[1] = out[2] * inner[step] * r * (1 - r), dh * (y[step] - n) * (1 - z)
                by_state[step] = by_input[step]
                by_state[step, :, 2] *= r
            back = by_state[step].reshape(len(dh), -1) @ w_hh
            dh = back + dh * gates[1] if self._cell == "gru" else back
        a, b = by_input.reshape(-1, len(w_ih)), by_state.reshape(-1, len(w_ih))
        dw_ih, dw_hh = a.T @ x.reshape(len(a), -1), b.T @ states[:-1].reshape(len(a), -1)
        return (a @ w_ih).reshape(x.shape), dw_ih, dw_hh, a.sum(0), b.sum(0)
