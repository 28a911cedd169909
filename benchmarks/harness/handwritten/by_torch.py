import torch


def gemm(backward, shape, transpose, order):
    m, n, k = shape
    a, b, y = torch.randn(m, k), torch.randn(k, n), torch.empty(m, n)
    return {"mm(out)": lambda: torch.mm(a, b, out=y), "mm": lambda: torch.mm(a, b)}


def passes(backward, forward, *learned):
    if not backward:
        return forward
    for tensor in learned:
        tensor.requires_grad_()
    dy = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), learned, dy)


def conv(backward, input, filters, pad, **_):
    x, w = torch.randn(input), torch.randn(filters[0], input[1], *filters[1:])
    return {"conv2d": passes(backward, lambda: torch.conv2d(x, w, padding=pad), x, w)}


def batchnorm(backward, shape, **_):
    x, layer = torch.randn(shape), torch.nn.BatchNorm2d(shape[1]).requires_grad_(False)
    tensors = (x, layer.running_mean, layer.running_var, layer.weight, layer.bias)
    forward = lambda: torch.nn.functional.batch_norm(*tensors, training=True)  # noqa: E731
    return {"batch_norm": passes(backward, forward, x, layer.weight, layer.bias)}


def rnn(backward, cell, hidden, batch_size, steps):
    x, layer = torch.randn(steps, batch_size, hidden), torch.nn.LSTM(hidden, hidden)

    def forward():
        with torch.set_grad_enabled(backward):
            return layer(x)[0]

    return {"nn.LSTM": passes(backward, forward, x, *layer.parameters())}
