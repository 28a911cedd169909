import mxnet as mx


def normal(*shape):
    return mx.nd.random.normal(shape=shape)


def bound(symbol, backward, arguments, states=None):
    gradients = {name: mx.nd.zeros_like(x) for name, x in arguments.items()} if backward else None
    executor = symbol.bind(mx.cpu(), arguments, gradients, aux_states=states)
    dy = [normal(*executor.outputs[0].shape)]

    def call():
        executor.forward(is_train=backward or states is not None)
        if backward:
            executor.backward(dy)
        mx.nd.waitall()

    return call


def gemm(backward, shape, **_):
    m, n, k = shape
    arguments, y = {"a": normal(m, k), "b": normal(k, n)}, normal(m, n)
    a, b = mx.sym.var("a"), mx.sym.var("b")
    dense = mx.sym.FullyConnected(a, mx.sym.transpose(b), no_bias=True, num_hidden=n)
    return {
        "nd.dot(out)": lambda: mx.nd.dot(*arguments.values(), out=y).wait_to_read(),
        "bound dot": bound(mx.sym.dot(a, b), backward, arguments),
        "bound transpose + FullyConnected": bound(dense, backward, arguments),
    }


def conv(backward, input, filters, pad, **_):
    arguments = {"x": normal(*input), "w": normal(filters[0], input[1], *filters[1:])}
    options = {"kernel": filters[1:], "num_filter": filters[0], "pad": pad, "no_bias": True}
    symbol = mx.sym.Convolution(*map(mx.sym.var, arguments), **options)
    if not backward:
        symbol = mx.sym.transpose(symbol, (0, 1, 2, 3))  # From oneDNN's layout to NCHW.
    return {"bound Convolution": bound(symbol, backward, arguments)}


def batchnorm(backward, shape, **_):
    arguments = {"x": normal(*shape), "gamma": normal(shape[1]), "beta": normal(shape[1])}
    states = {"mean": normal(shape[1]), "variance": mx.nd.ones(shape[1])}
    symbol = mx.sym.BatchNorm(*map(mx.sym.var, [*arguments, *states]), fix_gamma=False, eps=1e-5)
    return {"bound BatchNorm": bound(symbol, backward, arguments, states)}


def rnn(backward, cell, hidden, batch_size, steps):
    arguments = {
        "x": normal(steps, batch_size, hidden),
        "w": normal(8 * hidden * (hidden + 1)) * 0.03,
    }
    arguments.update({name: mx.nd.zeros((1, batch_size, hidden)) for name in "hc"})
    symbol = mx.sym.RNN(*map(mx.sym.var, arguments), state_size=hidden, num_layers=1, mode=cell)
    return {"bound RNN": bound(symbol, backward, arguments)}
