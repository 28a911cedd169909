import numpy as np

RANDOM = np.random.default_rng(0)


def normal(*shape):
    raw = RANDOM.standard_normal(int(np.prod(shape)) + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + raw.size - 16].reshape(shape)


def gemm(backward, shape, **_):
    m, n, k = shape
    a, b, y = normal(m, k), normal(k, n), normal(m, n)
    return {"matmul(out)": lambda: np.matmul(a, b, y), "dot(out)": lambda: np.dot(a, b, y)}


def conv(backward, input, filters, pad, **_):
    (n, c, height, width), (k, r, s) = input, filters
    x, w, y = normal(*input), normal(k, c * r * s), normal(n, k, height * width)
    padded = np.zeros((n, c, height + 2 * pad[0], width + 2 * pad[1]), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (2, 3))
    columns = normal(*windows.shape)

    def batched():
        padded[:, :, pad[0] : -pad[0], pad[1] : -pad[1]] = x
        columns[...] = windows
        np.matmul(w, columns.reshape(n, -1, height * width), y)

    def by_image():
        padded[:, :, pad[0] : -pad[0], pad[1] : -pad[1]] = x
        for image in range(n):
            columns[0] = windows[image]
            np.matmul(w, columns[0].reshape(-1, height * width), y[image])

    return {"im2col": batched, "im2col by image": by_image}


def batchnorm(backward, shape, **_):
    x, y = (normal(*shape).reshape(*shape[:2], -1) for _ in range(2))
    gamma, beta, mean, variance = (normal(shape[1]) for _ in range(4))
    count = x.size // shape[1]

    def call():
        centre = np.einsum("bca->c", x) / count
        np.subtract(x, centre[:, None], y)
        spread = np.einsum("bca,bca->c", y, y) / count
        mean[:], variance[:] = 0.9 * mean + 0.1 * centre, 0.9 * variance + 0.1 * spread
        np.multiply(y, (gamma / np.sqrt(spread + 1e-5))[:, None], y)
        np.add(y, beta[:, None], y)

    return {"einsum": call}


def rnn(backward, cell, hidden, batch_size, steps):
    x, y = normal(steps * batch_size, hidden), normal(steps, batch_size, hidden)
    w_ih, w_hh = (normal(4 * hidden, hidden) * 0.03 for _ in range(2))
    bias = normal(4 * hidden)

    def call():
        h = c = np.zeros((batch_size, hidden), np.float32)
        projected = x @ w_ih.T
        projected += bias
        for step, gates in enumerate(projected.reshape(steps, batch_size, -1)):
            gates += (w_hh @ h.T).T
            i, f, g, o = gates.reshape(batch_size, 4, hidden).swapaxes(0, 1)
            c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            h = np.divide(np.tanh(c), 1 + np.exp(-o), y[step])

    return {"loop": call}
