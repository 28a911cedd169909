"""Attention in jax.numpy."""

import jax
import jax.numpy as jnp

from dlbench.frameworks.backend import Tensor
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.settings import WorkerSetup


def has_cudnn(spec: Attention, dtype: str, setup: WorkerSetup) -> bool:
    """Whether cuDNN takes the case. It aligns its mask at the first key, and limits the sizes."""
    fits = spec.head_size % 8 == 0 and spec.head_size <= 128 and spec.queries % 2 == 0
    narrow = setup.gpu is not None and dtype in ("bfloat16", "float16")
    return narrow and fits and spec.queries == spec.keys


def attend(spec: Attention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A group's heads go in as so many more queries, so that no keys are repeated."""
    folded = q.reshape(len(q), spec.kv_heads, -1, spec.head_size) * spec.scale
    scores = jnp.einsum("bhqd,bhkd->bhqk", folded, k).astype(jnp.promote_types(q.dtype, "float32"))
    if spec.is_masked:
        last = jnp.arange(folded.shape[2], dtype="int32") % spec.queries + spec.keys - spec.queries
        scores = jnp.where(jnp.arange(spec.keys, dtype="int32") <= last[:, None], scores, -jnp.inf)
    weights = jax.nn.softmax(scores).astype(q.dtype)
    return jnp.einsum("bhqk,bhkd->bhqd", weights, v).reshape(q.shape)
