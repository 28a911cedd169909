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


def gemm(backward, shape, transpose):
    m, n, k = shape
    arguments, y = {"a": normal(m, k), "b": normal(k, n)}, normal(m, n)
    a, b = mx.sym.var("a"), mx.sym.var("b")
    dense = mx.sym.FullyConnected(a, mx.sym.transpose(b), no_bias=True, num_hidden=n)
    return {
        "nd.dot(out)": lambda: mx.nd.dot(*arguments.values(), out=y).wait_to_read(),
        "bound dot": bound(mx.sym.dot(a, b), backward, arguments),
        "bound transpose + FullyConnected": bound(dense, backward, arguments),
    }
