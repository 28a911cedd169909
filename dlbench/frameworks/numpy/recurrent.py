"""A recurrent layer in NumPy, on buffers that are allocated once."""

from typing import Any, Tuple

import numpy as np

from dlbench.specs.kernels.rnn import Rnn


def _squash(gates: np.ndarray) -> None:
    """The logistic function, in place. Through tanh it cannot overflow."""
    gates *= 0.5
    np.tanh(gates, out=gates)
    gates *= 0.5
    gates += 0.5


class RecurrentLayer:
    def __init__(self, spec: Rnn, dtype: "np.dtype[Any]") -> None:
        steps, batch, hidden = spec.output_shape()
        self._cell, self._hidden = spec.cell, hidden
        self._gates = np.empty((steps, batch, spec.gates, hidden), dtype)
        self._states = np.zeros((steps + 1, batch, hidden), dtype)
        # An LSTM's cell states, or the recurrent term of a GRU's candidate.
        self._inner = np.zeros_like(self._states)

    def forward(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        w_ih, w_hh, b_ih, b_hh = weights
        states, inner = self._states, self._inner
        flat = self._gates.reshape(-1, len(w_ih))
        np.matmul(x.reshape(-1, self._hidden), w_ih.T, out=flat)
        flat += b_ih if self._cell == "gru" else b_ih + b_hh
        for step, gates in enumerate(self._gates):
            h = states[step]
            # BLAS is faster with the large operand on the left.
            recurrent = (w_hh @ h.T).T.reshape(gates.shape)
            if self._cell == "gru":
                recurrent = recurrent + b_hh.reshape(3, -1)
                r, z, n = gates.swapaxes(0, 1)
                gates[:, :2] += recurrent[:, :2]
                _squash(gates[:, :2])
                inner[step] = recurrent[:, 2]
                np.tanh(n + r * inner[step], out=n)
                np.add(n, z * (h - n), out=states[step + 1])
                continue
            gates += recurrent
            if self._cell == "vanilla":
                np.tanh(gates[:, 0], out=states[step + 1])
                continue
            i, f, g, o = gates.swapaxes(0, 1)
            _squash(gates[:, :2])
            _squash(o)
            np.add(f * inner[step], i * np.tanh(g, out=g), out=inner[step + 1])
            np.multiply(o, np.tanh(inner[step + 1]), out=states[step + 1])
        return states[1:]

    def both(self, x: np.ndarray, *rest: np.ndarray) -> Tuple[np.ndarray, ...]:
        (w_ih, w_hh), dy = rest[:2], rest[4]
        y, states, inner = self.forward(x, *rest[:4]), self._states, self._inner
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
        return y, (a @ w_ih).reshape(x.shape), dw_ih, dw_hh, a.sum(0), b.sum(0)
