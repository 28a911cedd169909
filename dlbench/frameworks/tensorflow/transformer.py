"""A transformer's parts, for both kernels and models."""

from typing import Iterable, List, Optional, Sequence, Tuple

import tensorflow as tf

from dlbench.frameworks.backend import Tensor
from dlbench.specs.functions import GELU_CUBIC, ROOT_2_OVER_PI
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.norm import EPSILON

# tf.nn.gelu is made of the same operators, but rounds its constants to float32.
SELF_GATED = {
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5)),
    "gelu-tanh": lambda x: 0.5 * x * (1 + tf.tanh(ROOT_2_OVER_PI * (x + GELU_CUBIC * x * x * x))),
    "silu": tf.nn.silu,
}


def _widened(x: Tensor) -> Tensor:
    """Sums need more than 16 bits."""
    return tf.cast(x, tf.float32) if x.dtype.size < 4 else x


def normalise_rows(x: Tensor, gamma: Tensor, beta: Optional[Tensor] = None) -> Tensor:
    """Applies layer normalisation or, without a beta, RMS normalisation."""
    wide = _widened(x)
    centred = wide if beta is None else wide - tf.reduce_mean(wide, -1, keepdims=True)
    inverse = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + EPSILON)
    y = centred * inverse * _widened(gamma)
    return tf.cast(y if beta is None else y + _widened(beta), x.dtype)


def attend(spec: Attention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A group's heads go in as so many more queries, so that no keys are repeated."""
    folded = tf.reshape(q, (q.shape[0], spec.kv_heads, -1, spec.head_size)) * spec.scale
    scores = _widened(tf.matmul(folded, k, transpose_b=True))
    if spec.is_masked:
        last = tf.range(folded.shape[2]) % spec.queries + spec.keys - spec.queries
        hidden = tf.cast(tf.range(spec.keys) > last[:, None], scores.dtype)
        scores += hidden * (scores.dtype.min / 2)
    return tf.reshape(tf.matmul(tf.cast(tf.nn.softmax(scores), q.dtype), v), q.shape)


def apply_adamw(constants: Tensor, *roles: Sequence[Tensor]) -> None:
    """Updates w, m and v by g. `constants` are the learning rate, the step and an `Adam`."""
    lr, step, beta1, beta2, epsilon, decay = tf.unstack(constants)
    powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
    # The operator adds epsilon before the bias correction, and has no weight decay.
    epsilon *= tf.sqrt(1 - powers["beta2_power"])
    options = {"lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, **powers}
    rate = lr * decay
    for w, g, m, v in zip(*roles):
        w.assign_sub(rate * w, read_value=False)
        tf.raw_ops.ResourceApplyAdam(var=w.handle, m=m.handle, v=v.handle, grad=g, **options)


class AdamWOptimiser:
    """Applies AdamW, through the methods that TensorFlow's own optimisers have."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.constants = tf.Variable(tf.zeros(6, weights[0].dtype))  # As `apply_adamw` takes them.
        self._moments = [[tf.Variable(tf.zeros_like(weight)) for weight in weights] for _ in "mv"]

    def variables(self) -> List[Tensor]:
        return self._moments[0] + self._moments[1]

    def apply_gradients(self, pairs: Iterable[Tuple[Tensor, Tensor]]) -> None:
        gradients, weights = zip(*pairs)
        constants = self.constants.assign_add([0, 1, 0, 0, 0, 0])
        apply_adamw(constants, weights, gradients, *self._moments)
