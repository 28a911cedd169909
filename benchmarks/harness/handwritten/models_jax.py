"""The GPT as a JAX user would write it. The function returns a step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_cpu_enable_async_dispatch", False)
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(0.05 * RANDOM.standard_normal(shape, np.float32))


def dense(inputs, units):
    return normal(inputs, units), jnp.zeros(units)


def norm(x, gamma, beta):
    x = x - x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gamma + beta


def logits(weights, tokens):
    x = weights["words"][tokens] + weights["positions"]
    for before, joined, out, between, up, down in weights["blocks"]:
        heads = (norm(x, *before) @ joined[0] + joined[1]).reshape(*tokens.shape, 12, 64)
        y = jax.nn.dot_product_attention(*jnp.split(heads, 3, 2), is_causal=True)
        x += y.reshape(x.shape) @ out[0] + out[1]
        x += jax.nn.gelu(norm(x, *between) @ up[0] + up[1], approximate=False) @ down[0] + down[1]
    return norm(x, *weights["last"]).reshape(-1, 256) @ weights["head"]


def gpt(batch, rate):
    def scale():
        return jnp.ones(256), jnp.zeros(256)

    blocks = [
        (scale(), dense(256, 768), dense(256, 256), scale(), dense(256, 1024), dense(1024, 256))
        for _ in range(4)
    ]
    tables = {"words": normal(10000, 256), "positions": normal(64, 256), "head": normal(256, 10000)}
    weights = {**tables, "blocks": blocks, "last": scale()}
    optimiser = optax.adamw(rate, b2=0.95, weight_decay=0.1)
    state, (x, y) = (
        [weights, optimiser.init(weights)],
        jnp.asarray(RANDOM.integers(10000, size=(2, batch, 64))),
    )

    def loss(weights, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(logits(weights, x), y.ravel()).mean()

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def train(weights, history, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        changes, history = optimiser.update(gradients, history, weights)
        return value, optax.apply_updates(weights, changes), history

    def step():
        value, *state[:] = train(*state, x, y)
        value.block_until_ready()

    return step
