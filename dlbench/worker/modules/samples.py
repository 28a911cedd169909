"""Inputs for a model: synthetic images, or the user's own arrays."""

import hashlib
import itertools
import math
import os
from typing import Callable, Dict, List, Mapping, NamedTuple, Optional, Set

import numpy as np

from dlbench.checking.arrays import Array
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob, Varying
from dlbench.specs.options import Shape, spell

_CHECKED_SAMPLES = 16  # So that cosine and top-1 agreement mean something at a small batch.
NEIGHBOURS = 2  # Samples that stay together, since a ranker chooses between them.
_CALIBRATING_SAMPLES, _LEAST_CALIBRATING_SAMPLES, _MOST_CALIBRATING_DRAWS = 64, 32, 32


class InputBatches(NamedTuple):
    draw: Callable[[int], Arrays]  # A batch, given its number.
    origin: str  # What the values are, in a phrase.
    available: int = 0  # How many samples there are, unless they never end.
    mix: int = 0  # Where batches differ in shape, a timed call runs so many of the first.
    varying: Varying = {}  # noqa: RUF012


def checked_draws(batch_size: int) -> int:
    return max(2, math.ceil(_CHECKED_SAMPLES / batch_size))


def as_inputs(arrays: Arrays) -> List[Array]:
    return [Array(array, array.dtype.name) for array in arrays.values()]


class SavedDraws(NamedTuple):
    checked: List[List[Array]]
    calibration: List[int]  # The numbers of the draws to calibrate int8 with.
    samples_needed: int  # Where too few were left for that, how many there must be in all.
    measured: List[int]  # The numbers of those to measure quality on.
    distinct: int  # The different samples in them.


def _samples_in(inputs: Arrays, batch_size: int) -> Set[bytes]:
    """Gives a digest of each sample of a batch, whatever its padding."""
    tokens, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    if tokens is not None and mask is not None and tokens.shape == mask.shape and mask.ndim == 2:
        return {row[real != 0].tobytes() for row, real in zip(tokens, mask)}
    is_batched = [array.shape[:1] == (batch_size,) for array in inputs.values()]
    arrays = list(itertools.compress(inputs.values(), is_batched))
    rows = zip(*arrays) if arrays else [tuple(inputs.values())]
    return {hashlib.sha256(b"".join(part.tobytes() for part in row)).digest() for row in rows}


def save_draws(
    folder: str,
    source: InputBatches,
    count: int,
    batch_size: int,
    calibrates: bool,
    measured_samples: int = 0,
) -> SavedDraws:
    """Saves draws: `count` to check with, the mix, any to calibrate with, and more for quality.

    Those that calibrate share no sample with the others that count.
    """

    def save(number: int, inputs: Arrays) -> None:
        names = np.array(list(inputs))  # Stored apart, since one may be a keyword of `savez`.
        np.savez(os.path.join(folder, f"inputs-{number}"), names, *inputs.values())

    checked, calibration, measured = [], [], []
    seen: Set[bytes] = set()
    calibrating: Set[bytes] = set()
    is_scarce = 0 < source.available < _CALIBRATING_SAMPLES + measured_samples
    wanted = _LEAST_CALIBRATING_SAMPLES if is_scarce else _CALIBRATING_SAMPLES
    more = min(_MOST_CALIBRATING_DRAWS, math.ceil(wanted / batch_size)) if calibrates else 0
    last = max(count, math.ceil(measured_samples / batch_size)) + more
    for number in range(max(last, source.mix)):
        inputs = source.draw(number)
        held = _samples_in(inputs, batch_size)
        is_new = not held <= seen | calibrating
        if count <= number < count + more:
            if is_new and not held & seen:
                calibration.append(number)
                calibrating |= held
        elif is_new and number < last and not held & calibrating:
            measured.append(number)
            seen |= held
        if number < count:
            checked.append(as_inputs(inputs))
        if number < max(count, source.mix) or number in calibration[-1:] + measured[-1:]:
            save(number, inputs)
    least = min(more, math.ceil(_LEAST_CALIBRATING_SAMPLES / batch_size))
    if len(calibration) >= least:
        return SavedDraws(checked, calibration, 0, measured, len(seen))
    needed, distinct = (count + least) * batch_size, len(seen | calibrating)
    return SavedDraws(checked, list(range(count)), needed, measured + calibration, distinct)


def load_draw(folder: str, number: int) -> Arrays:
    with np.load(os.path.join(folder, f"inputs-{number}.npz")) as archive:
        names, *arrays = (archive[f"arr_{position}"] for position in range(len(archive.files)))
    return dict(zip(map(str, names), arrays))


def describe(inputs: Arrays, source: InputBatches) -> str:
    names: Dict[Shape, List[str]] = {}
    origin = source.origin + (", the largest" if source.mix else "")
    for name, array in inputs.items():
        names.setdefault(array.shape, []).append(name)
    shapes = [f"{', '.join(name)} ({spell(shape) or 'scalar'})" for shape, name in names.items()]
    return (
        f"{origin}{'' if source.mix else ','} as {'; '.join(shapes)}"
        if shapes
        else "no input tensor"
    )


def random_for(job: ModuleJob, number: int) -> np.random.Generator:
    return np.random.default_rng([job.seed, number])


def images(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Noise whose spectrum falls off as a photograph's does, scaled as normalised pixels are."""
    height, width = shape[-2:]
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    noise = random.standard_normal(shape) + 2 * random.standard_normal((shape[0], 1, height, width))
    spectrum = np.fft.rfft2(noise) / np.maximum(frequency, 1 / max(height, width))
    pixels: np.ndarray = np.fft.irfft2(spectrum, (height, width))
    pixels /= pixels.std() or 1
    return pixels.astype(np.float32)


def shuffled(count: int, run: int = NEIGHBOURS) -> List[int]:
    """Orders numbers such that the first few come from all over them, in runs."""
    starts = np.random.default_rng(0).permutation(count // run) * run
    return [*(starts[:, None] + np.arange(run)).ravel().tolist(), *range(count // run * run, count)]


def own_arrays(
    job: ModuleJob, batch_size: int, fixed: Optional[Mapping[str, Optional[int]]] = None
) -> InputBatches:
    """Batches from all over the first axis of each array, and again when they run out.

    `fixed` names the model's inputs, each with the size of its first axis unless that is the batch.
    """
    with np.load(job.arrays) as archive:
        arrays = {name: archive[name] for name in archive.files}
    file = os.path.basename(job.arrays)
    if fixed is not None:
        if len(arrays) == len(fixed) == 1:
            arrays = dict(zip(fixed, arrays.values()))
        if set(arrays) != set(fixed):
            raise Unsupported(
                f"{file} has the arrays {', '.join(arrays)}, and the model takes {', '.join(fixed)}"
            )
        arrays = {name: arrays[name] for name in fixed}
    batched = {k: len(v) for k, v in arrays.items() if v.ndim and len(v) != (fixed or {}).get(k)}
    if len(set(batched.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in batched.items())
        raise Unsupported(f"{file}: each array's first axis must count the samples, but {listed}")

    available = max(batched.values(), default=1)
    order = np.array(shuffled(available))

    def batch(name: str, number: int) -> np.ndarray:
        wanted = order.take(range(number * batch_size, (number + 1) * batch_size), mode="wrap")
        rows = arrays[name][wanted] if name in batched else arrays[name]
        return np.asarray(rows, np.float32 if rows.dtype.kind == "f" else rows.dtype)

    origin = file + (", whose one sample every check uses" if set(batched.values()) <= {1} else "")
    return InputBatches(lambda n: {name: batch(name, n) for name in arrays}, origin, available)
