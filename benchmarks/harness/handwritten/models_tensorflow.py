"""The four main models on tf.nn's fused operators. Each function returns a step."""

import os

import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
tf.config.threading.set_inter_op_parallelism_threads(2)


def weight(*shape):
    return tf.Variable(tf.random.uniform(shape, -0.05, 0.05))


def dense(inputs, units):
    w, b = weight(units, inputs), tf.Variable(tf.zeros(units))
    return lambda x: tf.nn.bias_add(tf.matmul(x, w, transpose_b=True), b)


def chain(*layers):
    def forward(x):
        for layer in layers:
            x = layer(x)
        return x

    return forward


def trainer(net, x, y, optimiser, clip=None, xla=False):
    @tf.function(jit_compile=xla, autograph=False)
    def step(x, y):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, net(x))
            loss = tf.reduce_mean(losses) * (32 if clip else 1)
        variables = tape.watched_variables()
        gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, variables)]
        if clip:
            gradients, _ = tf.clip_by_global_norm(gradients, clip)
        optimiser.apply_gradients(zip(gradients, variables))
        return loss

    concrete = step.get_concrete_function(x, y)
    return lambda: concrete(x, y)


def classifier(net, shape, rate):
    x, y = tf.random.normal(shape), tf.random.uniform(shape[:1], 0, 10, tf.int32)
    return trainer(net, x, y, tf.compat.v1.train.MomentumOptimizer(rate, 0.9))


def fcn5(batch, rate):
    layers = []
    for inputs, units in [(784, 2048), (2048, 4096), (4096, 1024)]:
        layers += [dense(inputs, units), tf.sigmoid]
    return classifier(chain(*layers, dense(1024, 10)), (batch, 784), rate)


def alexnet(batch, rate):
    def stage(inputs, filters, pool):
        w, b = weight(5, 5, inputs, filters), tf.Variable(tf.zeros(filters))
        return lambda x: pool(
            tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), b)), 3, 2, "VALID"
        )

    net = chain(
        stage(3, 32, tf.nn.max_pool2d),
        stage(32, 32, tf.nn.max_pool2d),
        stage(32, 64, tf.nn.avg_pool2d),
        lambda x: tf.reshape(x, (batch, 576)),
        dense(576, 10),
    )
    return classifier(net, (batch, 32, 32, 3), rate)


def normalised(inputs, filters, stride=1):
    w = weight(3, 3, inputs, filters)
    gamma, beta = tf.Variable(tf.ones(filters)), tf.Variable(tf.zeros(filters))
    running = [tf.Variable(fill(filters), trainable=False) for fill in (tf.zeros, tf.ones)]

    def forward(x):
        if stride == 1:
            x = tf.nn.conv2d(x, w, 1, "SAME")
        else:
            x = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), w, stride, "VALID")
        y, *updated = tf.compat.v1.nn.fused_batch_norm(
            x, gamma, beta, *running, epsilon=1e-5, exponential_avg_factor=0.1
        )
        for variable, value in zip(running, updated):
            variable.assign(value, read_value=False)
        return y

    return forward


def block(inputs, filters):
    extra = filters - inputs
    body = chain(
        normalised(inputs, filters, 2 if extra else 1), tf.nn.relu, normalised(filters, filters)
    )

    def forward(x):
        y = body(x)
        if extra:
            x = tf.pad(tf.nn.avg_pool2d(x, 2, 2, "VALID"), [[0, 0], [0, 0], [0, 0], [0, extra]])
        return tf.nn.relu(y + x)

    return forward


def resnet(batch, rate):
    widths = [16] * 10 + [32] * 9 + [64] * 9
    net = chain(
        *(normalised(3, 16), tf.nn.relu),
        *map(block, widths, widths[1:]),
        *(lambda x: tf.reduce_mean(x, (1, 2)), dense(64, 10)),
    )
    return classifier(net, (batch, 32, 32, 3), rate)


def recurrent(batch):
    zeros = tf.zeros((batch, 256))
    w_ih, w_hh, b = weight(256, 1024), weight(256, 1024), weight(1024)

    def forward(x):
        recurrent_weights = tf.convert_to_tensor(w_hh)

        def cell(state, inputs):
            i, f, g, o = tf.split(inputs + state[0] @ recurrent_weights, 4, 1)
            c = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
            return [tf.sigmoid(o) * tf.tanh(c), c]

        projected = tf.nn.bias_add(tf.reshape(x, (-1, 256)) @ w_ih, b)
        return tf.scan(cell, tf.reshape(projected, (32, batch, 1024)), [zeros, zeros])[0]

    return forward


def lstm(batch, rate):
    table = weight(10000, 256)
    net = chain(
        lambda x: tf.gather(table, x),
        *(recurrent(batch), recurrent(batch)),
        *(lambda x: tf.reshape(x, (-1, 256)), dense(256, 10000)),
    )
    x, y = (tf.random.uniform(shape, 0, 10000, tf.int32) for shape in [(32, batch), [32 * batch]])
    return trainer(net, x, y, tf.compat.v1.train.GradientDescentOptimizer(rate), clip=5.0, xla=True)
