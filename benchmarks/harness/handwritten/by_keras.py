"""A Keras file's forward pass or training step, by the functions that Keras itself makes."""

import os

import numpy as np


def in_tensorflow(model, x, y):
    import tensorflow as tf

    x, y = tf.constant(x), y if y is None else tf.constant(y)
    if y is None:
        forward = tf.function(lambda x: model(x, training=False)).get_concrete_function(x)
        return lambda: forward(x)
    step = tf.function(lambda x, y: model.train_step((x, y))).get_concrete_function(x, y)
    return lambda: step(x, y)


def in_torch(model, x, y):
    import torch

    x = torch.from_numpy(x)
    if y is None:
        return torch.inference_mode()(lambda: model(x, training=False))
    y = torch.from_numpy(y)
    return lambda: model.train_step((x, y))


def in_jax(model, x, y):
    import jax

    x, parts = jax.device_put(x), [model.trainable_variables, model.non_trainable_variables]
    if y is None:
        weights, others = ([variable.value for variable in part] for part in parts)
        forward = jax.jit(lambda *given: model.stateless_call(*given, training=False)[0])
        return lambda: forward(weights, others, x).block_until_ready()
    y, parts = jax.device_put(y), [*parts, model.optimizer.variables, model.metrics_variables]
    state = [tuple([variable.value for variable in part] for part in parts)]
    compiled = jax.jit(model.train_step, donate_argnums=0)

    def step():
        logs, state[0] = compiled(state[0], (x, y))
        logs["loss"].block_until_ready()

    return step


def load(route, threads):
    os.environ.update(KERAS_BACKEND=route["backend"], KERAS_HOME=os.devnull)
    os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"  # JAX reads it as it starts.
    import keras

    model, size = keras.saving.load_model(route["path"]), route["batch"]
    x = np.random.default_rng(0).standard_normal((size, *model.input_shape[1:]), np.float32)
    y = np.arange(size, dtype=np.int32) if route["training"] else None
    if route["training"]:
        optimiser = keras.optimizers.AdamW(1e-4, weight_decay=0.01, epsilon=1e-8)
        model.compile(optimiser, "sparse_categorical_crossentropy")
        optimiser.build(model.trainable_variables)
    return globals()["in_" + route["backend"]](model, x, y)
