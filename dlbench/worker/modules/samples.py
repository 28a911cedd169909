"""Inputs for a model: real text, synthetic images, or the user's own arrays."""

import math
import os
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.arrays import Array
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob
from dlbench.specs.options import Shape, spell

_CHECKED_SAMPLES = 16  # So that cosine and top-1 agreement mean something at a small batch.
_CALIBRATING_SAMPLES, _MOST_CALIBRATING_DRAWS = 64, 32


class InputBatches(NamedTuple):
    draw: Callable[[int], Arrays]  # A batch, given its number.
    origin: str  # What the values are, in a phrase.


def checked_draws(batch_size: int) -> int:
    return max(2, math.ceil(_CHECKED_SAMPLES / batch_size))


def calibrating_draws(batch_size: int) -> int:
    return min(_MOST_CALIBRATING_DRAWS, math.ceil(_CALIBRATING_SAMPLES / batch_size))


def as_inputs(arrays: Arrays) -> List[Array]:
    return [Array(array, array.dtype.name) for array in arrays.values()]


def save_draws(
    folder: str, draw: Callable[[int], Arrays], count: int, batch_size: int, calibrates: bool
) -> List[List[Array]]:
    """Saves `count` draws to check with, which it also returns, and then any to calibrate with."""
    checked = []
    for number in range(count + (calibrating_draws(batch_size) if calibrates else 0)):
        inputs = draw(number)
        names = np.array(list(inputs))  # Stored apart, since one may be a keyword of `savez`.
        np.savez(os.path.join(folder, f"inputs-{number}"), names, *inputs.values())
        if number < count:
            checked.append(as_inputs(inputs))
    return checked


def load_draw(folder: str, number: int) -> Arrays:
    with np.load(os.path.join(folder, f"inputs-{number}.npz")) as archive:
        names, *arrays = (archive[f"arr_{position}"] for position in range(len(archive.files)))
    return dict(zip(map(str, names), arrays))


def describe(inputs: Arrays, origin: str) -> str:
    names: Dict[Shape, List[str]] = {}
    for name, array in inputs.items():
        names.setdefault(array.shape, []).append(name)
    shapes = [f"{', '.join(name)} ({spell(shape) or 'scalar'})" for shape, name in names.items()]
    return f"{origin}, as {'; '.join(shapes)}" if shapes else "no input tensor"


def random_for(job: ModuleJob, number: int) -> np.random.Generator:
    return np.random.default_rng([job.seed, number])


def texts(
    job: ModuleJob, number: int, batch_size: int, length: int, joined: bool = False
) -> List[str]:
    """The user's lines in turn, or sentences of our own that fill at least `length` tokens.

    Where they are `joined`, each line is followed by enough of the next ones to fill that too.
    """
    if job.texts:
        lines = range(length if joined else 1)
        rows = _rows(number, batch_size)
        return [" ".join(job.texts[(n + line) % len(job.texts)] for line in lines) for n in rows]
    with open(os.path.join(os.path.dirname(__file__), "sample_text.txt")) as file:
        sentences = file.read().splitlines()
    random, count = random_for(job, number), length // 12 + 1  # None has fewer than 12 words.
    return [" ".join(np.resize(random.permutation(sentences), count)) for _ in range(batch_size)]


def text_origin(job: ModuleJob) -> str:
    return "your texts" if job.texts else "English text"


def images(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Noise whose spectrum falls off as a photograph's does, scaled as normalised pixels are."""
    height, width = shape[-2:]
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    noise = random.standard_normal(shape) + 2 * random.standard_normal((shape[0], 1, height, width))
    spectrum = np.fft.rfft2(noise) / np.maximum(frequency, 1 / max(height, width))
    pixels: np.ndarray = np.fft.irfft2(spectrum, (height, width))
    pixels /= pixels.std() or 1
    return pixels.astype(np.float32)


def _rows(number: int, batch_size: int) -> range:
    return range(number * batch_size, (number + 1) * batch_size)


def own_arrays(
    job: ModuleJob, batch_size: int, names: Optional[Sequence[str]] = None
) -> InputBatches:
    """Batches along the first axis of each array, from the start again when they run out."""
    with np.load(job.arrays) as archive:
        arrays = {name: archive[name] for name in archive.files}
    file = os.path.basename(job.arrays)
    if names is not None:
        if len(arrays) == len(names) == 1:
            arrays = dict(zip(names, arrays.values()))
        if set(arrays) != set(names):
            raise Unsupported(
                f"{file} has the arrays {', '.join(arrays)}, and the model takes {', '.join(names)}"
            )
        arrays = {name: arrays[name] for name in names}

    def batch(array: np.ndarray, number: int) -> np.ndarray:
        rows = array.take(_rows(number, batch_size), 0, mode="wrap") if array.ndim else array
        return rows.astype(np.float32) if rows.dtype.kind == "f" else rows

    return InputBatches(lambda n: {name: batch(array, n) for name, array in arrays.items()}, file)
