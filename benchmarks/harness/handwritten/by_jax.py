import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_cpu_enable_async_dispatch", False)
RANDOM = np.random.default_rng(0)


def passes(backward, routes, *shapes):
    tensors = [jnp.asarray(RANDOM.standard_normal(shape, np.float32)) for shape in shapes]

    def timed(forward):
        def both(dy, *given):
            y, pull_back = jax.vjp(forward, *given)
            return y, pull_back(dy)

        given = [forward(*tensors) + 1, *tensors] if backward else tensors
        call = jax.jit(both if backward else lambda *own: (forward(*own),))
        return lambda: call(*given)[0].block_until_ready()

    return {name: timed(forward) for name, forward in routes.items()}


def gemm(backward, shape, batch_size, **_):
    m, n, k = shape
    return passes(backward, {"matmul": jnp.matmul}, (batch_size, m, k), (batch_size, k, n))


def attention(backward, batch_size, heads, kv_heads, head_size, queries, keys, **_):
    def by_einsum(q, k, v):
        q = q.reshape(batch_size, kv_heads, -1, queries, head_size)
        scores = jnp.einsum("bhgqd,bhkd->bhgqk", q, k) * head_size**-0.5
        seen = jnp.tri(queries, keys, keys - queries, bool)
        weights = jax.nn.softmax(jnp.where(seen, scores, -jnp.inf))
        return jnp.einsum("bhgqk,bhkd->bhgqd", weights, v)

    def by_stacking(q, k, v):
        """A group's heads are stacked as rows of one matrix."""
        rows = q.reshape(batch_size, kv_heads, -1, head_size) * head_size**-0.5
        scores = jnp.einsum("bhrd,bhkd->bhrk", rows, k)
        if queries > 1:
            seen = jnp.tile(jnp.tri(queries, keys, keys - queries, bool), (heads // kv_heads, 1))
            scores = jnp.where(seen, scores, -jnp.inf)
        return (jax.nn.softmax(scores) @ v).reshape(q.shape)

    def own(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=queries > 1)

    shapes = [
        (batch_size, heads, queries, head_size),
        *[(batch_size, kv_heads, keys, head_size)] * 2,
    ]
    return {
        **passes(backward, {"einsum": by_einsum, "stacked": by_stacking}, *shapes),
        **passes(
            backward, {"dot_product_attention": own}, *[(b, t, h, d) for b, h, t, d in shapes]
        ),
    }


def norm(backward, shape, function):
    def rms(x, gamma):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gamma

    if function == "rms":
        return passes(backward, {"rsqrt": rms}, shape, shape[-1:])
    routes = {
        "two passes": lambda x, gamma, beta: rms(x - x.mean(-1, keepdims=True), gamma) + beta,
        "standardize": lambda x, gamma, beta: jax.nn.standardize(x) * gamma + beta,
    }
    return passes(backward, routes, shape, shape[-1:], shape[-1:])


def softmax(backward, shape):
    return passes(backward, {"softmax": jax.nn.softmax}, shape)


def activation(backward, shape, function):
    routes = {"gelu": lambda x: jax.nn.gelu(x, approximate=False), "silu": jax.nn.silu}
    return passes(backward, {function: routes[function]}, shape)
