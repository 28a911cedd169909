import os

import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
tf.config.threading.set_inter_op_parallelism_threads(1)


def modes(name, function, *tensors, xla=False):
    routes = {name + ", eager": lambda: function(*tensors)}
    for mode in ["graph", "XLA"] if xla else ["graph"]:
        traced = tf.function(lambda *args: function(*args), jit_compile=mode == "XLA")
        concrete = traced.get_concrete_function(*tensors)
        routes[f"{name}, {mode}"] = lambda concrete=concrete: concrete(*tensors)
    return routes


def gemm(backward, shape, **_):
    m, n, k = shape
    a, b = tf.random.normal((m, k)), tf.random.normal((k, n))
    return modes("raw MatMul", lambda a, b: tf.raw_ops.MatMul(a=a, b=b), a, b, xla=True)


def passes(name, backward, forward, *tensors, xla=False):
    if not backward:
        return modes(name, forward, *tensors, xla=xla)

    def both(dy, *tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            results = tf.nest.flatten(forward(*tensors))
        return results, tape.gradient(results[0], tensors, dy)

    dy = tf.random.normal(tf.nest.flatten(forward(*tensors))[0].shape)
    return modes(name, both, dy, *tensors, xla=xla)


def conv(backward, input, filters, **_):
    x, w = tf.random.normal(input), tf.random.normal((*filters[1:], input[1], filters[0]))

    def forward(x, w):
        y = tf.nn.conv2d(tf.transpose(x, (0, 2, 3, 1)), w, 1, "SAME")
        return tf.transpose(y, (0, 3, 1, 2))

    return passes("conv2d in NHWC", backward, forward, x, w)


def batchnorm(backward, shape, **_):
    x, gamma, running = tf.random.normal(shape), tf.random.normal(shape[1:2]), tf.ones(shape[1])

    def forward(x, gamma, beta):
        return tf.compat.v1.nn.fused_batch_norm(
            x, gamma, beta, running, running, 1e-5, "NCHW", exponential_avg_factor=0.1
        )

    return passes("fused_batch_norm", backward, forward, x, gamma, gamma + 1)


def rnn(backward, cell, hidden, batch_size, steps):
    x, bias = tf.random.normal((steps, batch_size, hidden)), tf.random.normal([4 * hidden])
    w_ih, w_hh = (tf.random.normal((hidden, 4 * hidden), stddev=0.03) for _ in range(2))
    zeros = tf.zeros((batch_size, hidden))

    def scanned(x, w_ih, w_hh, bias):
        def step(state, projected):
            i, f, g, o = tf.split(projected + state[0] @ w_hh, 4, 1)
            c = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
            return tf.sigmoid(o) * tf.tanh(c), c

        return tf.scan(step, tf.tensordot(x, w_ih, 1) + bias, (zeros, zeros))[0]

    def block(x, w, b):
        none = dict.fromkeys(("wci", "wcf", "wco"), zeros[0])
        return tf.raw_ops.BlockLSTMV2(
            seq_len_max=steps, x=x, cs_prev=zeros, h_prev=zeros, w=w, b=b, **none
        )[6]

    return {
        **passes("scan", backward, scanned, x, w_ih, w_hh, bias, xla=True),
        **passes("BlockLSTM", backward, block, x, tf.concat([w_ih, w_hh], 0), bias),
    }
