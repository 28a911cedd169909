"""A model's checks: a few steps from known weights, and the judgement of what they gave.

The batch repeats a few samples unevenly. So the very call that is timed is checked at its own
batch size, while the reference works on those few alone.
"""

import functools
from dataclasses import dataclass

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.closeness import Judgement
from dlbench.checking.tolerances import ModelLimits, model_limits
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.model import Task
from dlbench.frameworks.numpy.model import NumpyTrainer
from dlbench.specs.kernels.batchnorm import KEEP
from dlbench.specs.network import Adam, Network, is_state, walk
from dlbench.specs.tensors import volume
from dlbench.specs.weights import WeightDraw, checked, checked_indices, draw_weights
from dlbench.worker.operations.model import VerifyModel

DISTINCT_SAMPLES = 4
# At this rate a step's change dwarfs the weights' rounding, so it shows the gradient itself.
_REVEALING_LR = 2.0**20
_VAST_EPSILON = 2.0**40
_DOUBT_FACTOR = 3
_MOST_BOOSTS = 6
_APART_SHARE = 1e-4  # Of a weight's change.


@dataclass(frozen=True)
class Expectation:
    what: str
    answers: list[np.ndarray]  # Each is right, where conventions differ.
    size: float  # Errors are relative to this.
    limit: float
    doubtful: bool = False  # Its limit is widened, so its error says little of the framework.


@dataclass(frozen=True)
class ModelCheck:
    draw: WeightDraw
    lr: float
    steps: int
    x: np.ndarray
    y: np.ndarray
    picks: np.ndarray  # For each place in the batch, which of the samples stands there.
    checks: dict[str, Expectation]
    adam: Adam | None

    def request(self, picks: np.ndarray) -> VerifyModel:
        return VerifyModel(self.draw, self.lr, self.steps, self.x, self.y, picks, self.adam)

    def judge(self, outputs: Arrays) -> Judgement:
        worst = 0.0
        for key, expected in self.checks.items():
            if key not in outputs or outputs[key].shape != expected.answers[0].shape:
                return Judgement(None, f"{expected.what}: missing, or of the wrong size")
            if not np.isfinite(outputs[key]).all():
                return Judgement(None, f"{expected.what}: NaN or infinity")
            error = min(rms(outputs[key] - answer) for answer in expected.answers) / expected.size
            if not error <= expected.limit:
                fault = f"a relative error of {error:.1e}, where {expected.limit:.1e} is allowed"
                return Judgement(error, f"{expected.what}: {fault}")
            worst = max(worst, 0.0 if expected.doubtful else error)
        return Judgement(worst, None)

    def first_apart(self, ours: Arrays, theirs: Arrays) -> str | None:
        """A learned weight in which two ranks differ by more than two processors' rounding."""
        for key, expected in self.checks.items():
            if key not in ("loss", "logits") and not is_state(key):
                allowed = _APART_SHARE * expected.size + 1e-7 * rms(expected.answers[0])
                if ours[key].shape != theirs[key].shape or rms(ours[key] - theirs[key]) > allowed:
                    return key
        return None


@dataclass(frozen=True)
class _Outcome:
    before: Arrays
    after: Arrays
    gradient_norm: float


@functools.lru_cache(maxsize=16)
def model_check(
    network: Network, task: Task, seed: int, number: int, shares: int = 1
) -> ModelCheck:
    """Makes a model's check. In training, 0 is two real steps, and 1 shows each gradient.

    With several `shares`, the batch is that many of the task's, and the logits are the first's.
    """
    entropy, size = [*divmod(seed, 2**32), number], task.batch_size * shares
    x, y = network.draw_samples(min(size, DISTINCT_SAMPLES), entropy)
    random = np.random.default_rng(entropy)
    more = random.integers(len(x), size=size - len(x))
    picks = random.permutation(np.concatenate([np.arange(len(x)), more]))
    if shares > 1:
        picks.sort()  # So that the shares differ.
    draw = WeightDraw(seed, telling=bool(number) or not task.training)
    lr, steps = (_REVEALING_LR, 1) if number else (network.lr, 2)

    if network.adam and task.training:
        network, lr = _with_smooth_adam(network, network.adam, bool(number), draw, x, y, picks)

    def run(doubt: float) -> _Outcome:
        return _run(network, draw, lr, steps * task.training, x, y, picks, task.batch_size, doubt)

    outcome = run(0.0)
    if task.training and number and network.clip_norm is not None:
        for _ in range(_MOST_BOOSTS):  # Missing clipping shows only above the limit.
            if not 0 < (excess := outcome.gradient_norm / network.clip_norm) < 1.5:
                break
            draw = draw._replace(boost=draw.boost * min(2.5 / excess, 16))
            outcome = run(0.0)
    has_kinks = network.has("relu", "max_pool")
    contrary = run(_limits(network, task).doubt) if task.training and has_kinks else outcome
    checks = _checks(network, task, steps, outcome, contrary)
    return ModelCheck(draw, lr, steps, x, y, picks, checks, network.adam)


def _with_smooth_adam(
    network: Network, adam: Adam, revealing: bool, draw: WeightDraw, *batch: np.ndarray
) -> tuple[Network, float]:
    """Gives the network with an AdamW whose step follows its gradient, and the learning rate.

    With its usual epsilon, a step is the gradient's sign, which rounding can flip. An epsilon of
    the gradients' size makes it smooth, and a far larger one makes it the gradient itself.
    """
    if revealing:
        adam = adam._replace(epsilon=_VAST_EPSILON, weight_decay=0.0)
        return network._replace(adam=adam), _REVEALING_LR * _VAST_EPSILON
    x, y, picks = batch
    norm = _run(network, draw, network.lr, 1, x, y, picks, 1, 0.0).gradient_norm
    usual = min(norm, network.clip_norm or norm) / network.parameters() ** 0.5
    return network._replace(adam=adam._replace(epsilon=4 * usual or 1.0)), network.lr


def _limits(network: Network, task: Task) -> ModelLimits:
    layers = [layer for layer in walk(network.layers) if layer.tensors()]
    places = [volume(layer.input_shape[1:]) for layer in layers if layer.kind == "batchnorm"]
    terms = task.training * task.batch_size * max(places, default=0)
    limits = model_limits(task.dtype, len(layers), terms)
    if task.dtype == "float32" and network.has("gelu", "gelu_tanh"):
        return limits._replace(logits=limits.logits / 5)  # The two GELUs differ by about 1e-4.
    return limits


def _run(
    network: Network,
    draw: WeightDraw,
    lr: float,
    steps: int,
    x: np.ndarray,
    y: np.ndarray,
    picks: np.ndarray,
    shown: int,
    doubt: float,
) -> _Outcome:
    weights = {key: array.astype(np.float64) for key, array in draw_weights(network, draw).items()}
    before = {key: checked(array) for key, array in weights.items()}
    trainer = NumpyTrainer(network, weights, lr, np.bincount(picks) / len(picks), doubt)
    inputs = network.arrange(x if network.vocabulary else x.astype(np.float64))
    after: Arrays = {}
    with np.errstate(all="ignore"):
        if steps:
            results = [trainer.step(inputs, network.arrange(y)) for _ in range(steps)]
            loss, logits = results[0]
            after = {"loss": loss.reshape(1), **{key: checked(weights[key]) for key in weights}}
        else:
            logits = trainer.predict(inputs)
    rows, classes = checked_indices((network.steps * shown, network.classes))
    step, place = np.divmod(rows, shown)
    after = {"logits": logits[step * len(x) + picks[place], classes], **after}
    return _Outcome(before, after, trainer.gradient_norm)


def _checks(
    network: Network, task: Task, steps: int, outcome: _Outcome, contrary: _Outcome
) -> dict[str, Expectation]:
    limits, before, after = _limits(network, task), outcome.before, outcome.after
    checks = {
        "logits": Expectation(
            "the logits", [after["logits"]], rms(after["logits"]) or 1, limits.logits
        )
    }
    if not task.training:
        return checks
    checks["loss"] = Expectation(
        "the loss", [after["loss"]], rms(after["loss"]) or 1, limits.logits
    )
    rounding = 2 * float(np.finfo(task.storage).eps)
    for layer in reversed(list(walk(network.layers))):
        changes = {key: rms(after[key] - before[key]) for key in map(layer.key, layer.tensors())}
        largest = max((size for key, size in changes.items() if not is_state(key)), default=0)
        for key, size in changes.items():
            answers = [after[key]]
            if is_state(key):
                what, limit = f"the running statistic {key}", limits.statistics
            elif steps == 1:
                what, limit = f"the gradient of {key}", limits.gradient
            else:
                what, limit = f"the change of {key} over two steps", limits.change
            if size < 1e-6 * largest and not is_state(key):
                size = largest  # A bias before a BatchNorm has no gradient, only rounding errors.
            if key.endswith(".variance"):  # Frameworks differ on whether it is unbiased.
                count = task.batch_size * volume(layer.input_shape[1:])
                kept = KEEP**steps * before[key]
                answers.append(kept + (after[key] - kept) * count / (count - 1))
            size = size or 1
            doubt = _DOUBT_FACTOR * rms(contrary.after[key] - after[key]) / size
            if steps == 1:
                doubt = min(doubt, limits.widest_gradient - limit)
            slack = doubt + rounding * rms(after[key]) / size
            checks[key] = Expectation(what, answers, size, limit + slack, doubtful=slack > limit)
    return checks
