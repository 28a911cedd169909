"""Images or sounds, as the model's own preprocessor makes them into inputs."""

import functools
import importlib
import math
import os
import textwrap
import warnings
from typing import Any, Callable, List, Sequence

import numpy as np

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.mix import as_they_come
from dlbench.worker.modules.samples import InputBatches, random_for, shuffled

_SAMPLES_SEEN = 256  # To find out whether the shapes differ.
_MOST_CAUSE = 160
_SYLLABLES, _SYLLABLE_S = 40, 0.25
_FOR_IMAGES = """from PIL import Image, ImageOps
from transformers import AutoImageProcessor

processor = AutoImageProcessor.from_pretrained(".")


def prepare(paths):
    images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    return dict(processor(images, return_tensors="np"))"""
_FOR_SOUNDS = """from transformers import AutoFeatureExtractor

extractor = AutoFeatureExtractor.from_pretrained(".")


def prepare(sounds):  # Each is one channel of floats, {rate} a second.
    options = dict(sampling_rate={rate}, padding={padding!r}, return_tensors="np")
    return dict(extractor(sounds, **options))"""


def _image(path: str) -> Any:
    from PIL import Image, ImageOps

    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Converting would clip it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")


def _sound(path: str, rate: int) -> np.ndarray:
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the chunks that editors add.
        own_rate, stored = wavfile.read(path)
    if not stored.size:
        raise ValueError("it holds no sound")
    values = stored.astype(np.float32)
    if stored.dtype.kind != "f":
        half = 2.0 ** (8 * stored.itemsize - 1)
        values = values / half - (stored.dtype.kind == "u")
    common = math.gcd(rate, own_rate)
    mono = values.reshape(len(values), -1).mean(1)
    return np.asarray(resample_poly(mono, rate // common, own_rate // common), np.float32)


def read_media(path: str, rate: int = 0) -> Any:
    """Reads a sound at that rate or, without one, an image."""
    try:
        return _sound(path, rate) if rate else _image(path)
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each format fails in its own way.
        raise Unavailable(f"{path} cannot be read: {error}") from None


def _voice(random: np.random.Generator, rate: int) -> np.ndarray:
    """Makes syllables: harmonics of a gliding pitch, shaped by three formants, over some noise."""
    time_s, syllables = np.arange(round(_SYLLABLE_S * rate)) / rate, []
    orders, envelope = np.arange(1, 25)[:, None], np.hanning(len(time_s))
    for pitch, glide in zip(
        random.uniform(100, 220, _SYLLABLES), random.normal(0, 0.4, _SYLLABLES)
    ):
        formants = random.uniform([300, 900, 2300], [800, 2200, 3000])
        gains = (1 / (1 + ((orders * pitch - formants) / 100) ** 2)).sum(1, keepdims=True)
        phases = 2 * np.pi * pitch * orders * time_s * (1 + glide * time_s)
        syllables.append(envelope * (gains / np.sqrt(orders) * np.sin(phases)).sum(0))
    sound = np.concatenate(syllables)
    return np.asarray(0.1 * sound / sound.std() + random.normal(0, 0.002, len(sound)), np.float32)


class Preprocessor:
    def __init__(self, folder: str, for_sounds: bool) -> None:
        self._for_sounds = for_sounds
        if not os.path.isfile(os.path.join(folder, "preprocessor_config.json")):
            advice = "give its inputs in an .npz file"
            raise Unavailable(f"the model has no preprocessor_config.json; {advice}")
        try:
            transformers = importlib.import_module("transformers")
            kind = (
                transformers.AutoFeatureExtractor if for_sounds else transformers.AutoImageProcessor
            )
            self._own = kind.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        except (ImportError, ValueError, OSError, TypeError) as error:
            cause = textwrap.shorten(str(error), _MOST_CAUSE)
            raise Unavailable(f"transformers cannot load its preprocessor: {cause}") from None
        # A model that takes a window of fixed length pads to that.
        self._padding = "max_length" if hasattr(self._own, "n_samples") else True

    def save(self, folder: str) -> str:
        """Gives the lines that use it from there."""
        self._own.save_pretrained(folder)
        if self._for_sounds:
            return _FOR_SOUNDS.format(rate=self._own.sampling_rate, padding=self._padding)
        return _FOR_IMAGES

    def _read(self, path: str) -> Any:
        return read_media(path, self._own.sampling_rate if self._for_sounds else 0)

    def encode(self, paths: List[str]) -> Arrays:
        return self._inputs_for(list(map(self._read, paths)))

    def encode_voices(self, random: np.random.Generator, count: int) -> Arrays:
        return self._inputs_for([_voice(random, self._own.sampling_rate) for _ in range(count)])

    def _inputs_for(self, samples: Sequence[Any]) -> Arrays:
        options = (
            {"sampling_rate": self._own.sampling_rate, "padding": self._padding}
            if self._for_sounds
            else {}
        )
        made = self._own(samples, return_tensors="np", **options)
        arrays = {name: np.asarray(array) for name, array in made.items()}
        return {
            k: v.astype(np.float32 if v.dtype.kind == "f" else np.int64) for k, v in arrays.items()
        }


def synthetic_speech(job: ModuleJob, preprocessor: Preprocessor, size: int) -> InputBatches:
    return InputBatches(
        lambda number: preprocessor.encode_voices(random_for(job, number), size),
        f"{_SYLLABLES * _SYLLABLE_S:g} s of a synthetic voice",
    )


def own_files(job: ModuleJob, preprocessor: Preprocessor, size: int) -> InputBatches:
    return batches_of_files(job, preprocessor.encode, size)


def batches_of_files(
    job: ModuleJob, encode_files: Callable[[List[str]], Arrays], size: int
) -> InputBatches:
    # A folder is often sorted by class. The order of sounds decides their padding, and stays.
    files = job.files if job.has_sounds else [job.files[n] for n in shuffled(len(job.files))]
    encode = functools.lru_cache(maxsize=max(2, _SAMPLES_SEEN // size))(
        lambda rows: encode_files([files[row] for row in rows])
    )
    origin, seen = f"your {'sounds' if job.has_sounds else 'images'}", max(8, _SAMPLES_SEEN // size)
    batches = as_they_come(lambda rows: encode(tuple(rows)), len(job.files), size, origin, seen)
    if batches.varying and not job.may_vary:
        raise Unsupported(
            f"{origin} give batches of several shapes, which only `infer` under `macro` takes"
        )
    return batches
