"""The four main models in MXNet. Each function returns a step."""

import mxnet as mx
from mxnet import sym


def trainer(logits, x, y, rate, clip=None):
    batch = x.shape[1 if clip else 0]
    net = sym.MakeLoss(-sym.pick(sym.log_softmax(logits), sym.var("label")))
    names = [name for name in net.list_arguments() if name not in ("data", "label")]
    wanted = dict.fromkeys(names, "write")
    executor = net.simple_bind(mx.cpu(), data=x.shape, label=y.shape, grad_req=wanted)
    executor.arg_dict["data"][:], executor.arg_dict["label"][:] = x, y
    weights = [executor.arg_dict[name] for name in names]
    gradients = [executor.grad_dict[name] for name in names]
    for name, weight in zip(names, weights):
        mx.nd.random.uniform(*(0.9, 1.1) if "gamma" in name else (-0.05, 0.05), out=weight)
    velocities = [] if clip else [mx.nd.zeros_like(weight) for weight in weights]

    def step():
        executor.forward(is_train=True)
        executor.backward()
        if clip:
            flat = [gradient.reshape(-1) for gradient in gradients]
            norm = sum(mx.nd.dot(part, part).asscalar() for part in flat) ** 0.5 / batch
            scale = min(1, clip / norm) / batch
            for weight, gradient in zip(weights, gradients):
                mx.nd.sgd_update(weight, gradient, out=weight, lr=rate, rescale_grad=scale)
        for own in zip(weights, gradients, velocities):
            mx.nd.sgd_mom_update(*own, out=own[0], lr=rate, momentum=0.9, rescale_grad=1 / batch)
        mx.nd.waitall()

    return step


def classifier(features, shape, rate):
    x, y = mx.nd.random.normal(shape=shape), mx.nd.random.uniform(0, 10, shape[0]).floor()
    logits = sym.FullyConnected(features, num_hidden=10)
    return trainer(logits, x, y, rate)


def relu(x):
    return sym.Activation(x, "relu")


def fcn5(batch, rate):
    x = sym.var("data")
    for units in (2048, 4096, 1024):
        x = sym.Activation(sym.FullyConnected(x, num_hidden=units), "sigmoid")
    return classifier(x, (batch, 784), rate)


def alexnet(batch, rate):
    x = sym.var("data")
    for filters, pool in [(32, "max"), (32, "max"), (64, "avg")]:
        x = relu(sym.Convolution(x, kernel=(5, 5), pad=(2, 2), num_filter=filters))
        x = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type=pool)
    return classifier(x, (batch, 3, 32, 32), rate)


def normalised(x, filters, stride=1):
    x = sym.Convolution(
        x, kernel=(3, 3), stride=(stride, stride), pad=(1, 1), num_filter=filters, no_bias=True
    )
    return sym.BatchNorm(x, eps=1e-5, momentum=0.9, fix_gamma=False)


def resnet(batch, rate):
    x, widths = relu(normalised(sym.var("data"), 16)), [16] * 10 + [32] * 9 + [64] * 9
    for inputs, filters in zip(widths, widths[1:]):
        y = normalised(relu(normalised(x, filters, filters // inputs)), filters)
        if filters > inputs:
            x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg")
            x = sym.concat(x, sym.zeros_like(x), dim=1)
        x = relu(x + y)
    return classifier(sym.Pooling(x, global_pool=True, pool_type="avg"), (batch, 3, 32, 32), rate)


def lstm(batch, rate):
    x, zeros = (
        sym.Embedding(sym.var("data"), input_dim=10000, output_dim=256),
        sym.zeros((2, batch, 256)),
    )
    x = sym.RNN(x, sym.var("w"), zeros, zeros, state_size=256, num_layers=2, mode="lstm")
    logits = sym.FullyConnected(sym.reshape(x, (-1, 256)), num_hidden=10000)
    x, y = (mx.nd.random.uniform(0, 10000, shape).floor() for shape in [(32, batch), 32 * batch])
    return trainer(logits, x, y, rate, clip=5)
