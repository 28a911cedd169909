import torch


def gemm(backward, shape, transpose):
    m, n, k = shape
    a, b, y = torch.randn(m, k), torch.randn(k, n), torch.empty(m, n)
    return {"mm(out)": lambda: torch.mm(a, b, out=y), "mm": lambda: torch.mm(a, b)}
