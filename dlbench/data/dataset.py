"""A data set in the form that workers train on."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from dlbench.data import room
from dlbench.errors import InputError
from dlbench.specs.network import Network
from dlbench.specs.options import spell

Split = tuple[np.ndarray, np.ndarray]  # Inputs and labels, sample by sample.

_LEAST_TEST_SAMPLES = 1000
_MOST_SYNTHETIC_VALUES = 1 << 25
_MOST_SPREAD_RATIO = 1.8  # 0 to 1 against -1 to 1 is twofold.


class Misfit(InputError):
    """The files are sound, but they are another model's."""


@dataclass(frozen=True, eq=False)
class DataSet:
    name: str  # Its format and a digest of its content: the same wherever the files lie.
    tensors: dict[str, np.ndarray]  # As `worker.lessons` takes them.

    @property
    def train_samples(self) -> int:
        return len(self.tensors["train_y"])

    @property
    def test_samples(self) -> int:
        return len(self.tensors.get("test_y", ()))

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for array in self.tensors.values())

    def scale_mismatch(self) -> str | None:
        """Warns of two splits whose scales differ, since the training split standardises both."""
        if "mean" not in self.tensors or "test_x" not in self.tensors:
            return None
        train, test = (_some(self.tensors[name]) for name in ("train_x", "test_x"))
        narrow, wide = sorted([train.std(), test.std()])
        # A few samples can differ this much by chance, but then their ranges still overlap well.
        short, long = sorted([np.ptp(train), np.ptp(test)])
        rescaled = wide > _MOST_SPREAD_RATIO * narrow and long > _MOST_SPREAD_RATIO * short
        if not rescaled and abs(train.mean() - test.mean()) <= 0.75 * wide:
            return None
        return (
            f"its training inputs run from {train.min():.3g} to {train.max():.3g}, and its test "
            f"inputs from {test.min():.3g} to {test.max():.3g}; scale both alike, or the accuracy "
            "means nothing"
        )

    def for_epochs_of(self, samples: int) -> "DataSet":
        """Keeps a short epoch from spending most of its time on the test."""
        most = max(samples, _LEAST_TEST_SAMPLES)
        tested = {key: array[:most] for key, array in self.tensors.items() if key[:5] == "test_"}
        return DataSet(self.name, {**self.tensors, **tested})


def synthetic(network: Network, samples: int, seed: int) -> DataSet:
    room.require_room(f"a sample of {network.name}", 4 * math.prod(network.input))
    count = max(1, min(samples, _MOST_SYNTHETIC_VALUES // math.prod(network.input)))
    x, y = network.draw_samples(count, [*divmod(seed, 2**32), 4])
    return DataSet("synthetic", {"train_x": x, "train_y": y})


def fit(kind: str, source: str, network: Network, train: Split, test: Split | None) -> DataSet:
    """Checks the splits against the network. Raises InputError, naming `source`."""
    tensors, digest = {}, hashlib.sha256()
    for name, split in {"train": train, "test": test}.items():
        if split is not None:
            where = f"{source}: its {name} data"
            tensors[name + "_x"] = _inputs(split[0], network, where)
            tensors[name + "_y"] = _labels(split[1], len(split[0]), network, where)
    for array in tensors.values():
        digest.update(array.data)
    if not network.vocabulary:
        tensors.update(_statistics(tensors["train_x"]))
    return DataSet(f"{kind}-{digest.hexdigest()[:6]}", tensors)


def _inputs(x: np.ndarray, network: Network, where: str) -> np.ndarray:
    shape = network.input
    if x.dtype.kind not in "biuf" or x.ndim < 2 or not len(x):
        raise InputError(f"{where} holds no samples of numbers")
    sample_shape = x.shape[1:]
    if len(shape) == 3 and sample_shape == (*shape[1:], shape[0]) and sample_shape != shape:
        x = x.transpose(0, 3, 1, 2)
    elif x[0].size != math.prod(shape) or (
        len(shape) == 3 and sample_shape not in _spellings(shape)
    ):
        raise Misfit(
            f"{where} has samples of {spell(sample_shape)}, and {network.name} takes {spell(shape)}"
        )
    x = x.reshape(-1, *shape)
    if network.vocabulary:
        return _whole(x, network.vocabulary, f"{where} has a token", network)
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        raise InputError(f"{where} holds NaN or infinity")
    return x


def _spellings(image: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [image, (math.prod(image),), *([image[1:]] if image[0] == 1 else [])]


def _labels(y: np.ndarray, count: int, network: Network, where: str) -> np.ndarray:
    shape = (count, *network.input) if network.vocabulary else (count,)
    if y.ndim == 0 or len(y) != count:
        raise InputError(f"{where} has {count:,} samples, and {len(np.atleast_1d(y)):,} labels")
    if y.dtype.kind not in "biuf":
        raise InputError(f"{where} has labels that are not numbers")
    one_hot = y.ndim == len(shape) + 1 and y.shape[-1] > 1
    if one_hot and np.isin(y, (0, 1)).all() and (y.sum(-1) == 1).all():
        y = y.argmax(-1)
    if y.size != math.prod(shape):
        raise InputError(f"{where} has labels of {spell(y.shape)}, and not of {spell(shape)}")
    return _whole(y.reshape(shape), network.classes, f"{where} has a label", network)


def _whole(values: np.ndarray, limit: int, has: str, network: Network) -> np.ndarray:
    wrong = values[~((values >= 0) & (values < limit) & (values == np.floor(values)))]
    if wrong.size:
        raise Misfit(f"{has} of {wrong[0]}, and {network.name} takes 0 to {limit - 1}")
    return np.ascontiguousarray(values, np.int32)


def _some(x: np.ndarray) -> np.ndarray:
    """Enough samples to describe them all."""
    return x[:: 1 + x.size // 2**23].astype(np.float64)


def _statistics(x: np.ndarray) -> dict[str, np.ndarray]:
    """What standardises the inputs: by channel for images, and otherwise over all values."""
    some = _some(x)
    axes = (0, 2, 3) if x.ndim == 4 else (0, 1)
    mean, deviation = some.mean(axes, keepdims=True), some.std(axes, keepdims=True)
    deviation[deviation == 0] = 1
    return {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)}
