import numpy as np

RANDOM = np.random.default_rng(0)


def normal(*shape):
    raw = RANDOM.standard_normal(int(np.prod(shape)) + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + raw.size - 16].reshape(shape)


def gemm(backward, shape, transpose):
    m, n, k = shape
    a, b, y = normal(m, k), normal(k, n), normal(m, n)
    return {"matmul(out)": lambda: np.matmul(a, b, y), "dot(out)": lambda: np.dot(a, b, y)}
