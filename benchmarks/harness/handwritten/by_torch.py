import torch
from torch.nn import functional


def gemm(backward, shape, batch_size, **_):
    m, n, k = shape
    if batch_size > 1:
        a, b, y = (torch.randn(batch_size, *own) for own in [(m, k), (k, n), (m, n)])
        return {"bmm(out)": lambda: torch.bmm(a, b, out=y), "matmul": lambda: a @ b}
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


def attention(backward, batch_size, heads, kv_heads, head_size, queries, keys, **_):
    q = torch.randn(batch_size, heads, queries, head_size)
    k, v = torch.randn(2, batch_size, kv_heads, keys, head_size).unbind()
    attend, grouped = functional.scaled_dot_product_attention, heads > kv_heads
    routes = {"sdpa": lambda: attend(q, k, v, is_causal=queries > 1, enable_gqa=grouped)}
    if queries == 1:
        folded = (batch_size, kv_heads, -1, head_size)
        routes["sdpa, folded"] = lambda: attend(q.view(folded), k, v).view(q.shape)
        routes["matmul"] = lambda: (q.view(folded) * head_size**-0.5 @ k.mT).softmax(-1) @ v
    return {name: passes(backward, call, q, k, v) for name, call in routes.items()}


def norm(backward, shape, function):
    x, gamma, beta = torch.randn(shape), torch.randn(shape[-1]), torch.randn(shape[-1])
    if function == "layer":
        layer = lambda: functional.layer_norm(x, shape[-1:], gamma, beta)  # noqa: E731
        return {"layer_norm": passes(backward, layer, x, gamma, beta)}

    def scaled():
        return x * (x.norm(dim=-1, keepdim=True) ** 2 / shape[-1] + 1e-5).rsqrt()

    routes = {
        "rms_norm": lambda: functional.rms_norm(x, shape[-1:], gamma, 1e-5),
        "vector_norm": lambda: scaled() * gamma,
        "vector_norm, in place": lambda: scaled().mul_(gamma),
    }
    return {name: passes(backward, call, x, gamma) for name, call in routes.items()}


def softmax(backward, shape):
    x = torch.randn(shape)
    return {"softmax": passes(backward, lambda: x.softmax(-1), x)}


def activation(backward, shape, function):
    x, call = torch.randn(shape), getattr(functional, function)
    return {function: passes(backward, lambda: call(x), x)}
