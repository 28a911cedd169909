"""What planning needs from any source of a model. None of the model's code runs here."""

import abc
import hashlib
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.specs.options import Value, suggestion

USUAL_LENGTH = 128
RUNTIMES = ("onnxruntime", "openvino")  # They take an ONNX file.

Sizes = dict[str, Value]  # `batch_size`, `sequence_length` and each --param, as far as given.


class ModelSource(abc.ABC):
    form: str
    name: str  # Of the benchmark.
    path: str
    digest: str
    frameworks: tuple[str, ...] = (
        "torch",
    )  # That run it as it is; the best for a reference first.
    package = ""  # That those need besides.
    has_encoder = False  # It generates text from what an encoder has made of its input.
    why_not_trained = ""

    @abc.abstractmethod
    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        """Fills in the default sizes. Raises OptionError.

        `own_inputs` is `arrays`, `texts`, `images` or `sounds`.
        """

    def assignments(self, sizes: Sizes) -> dict[str, Value]:
        return {k: v for k, v in sizes.items() if k not in ("batch_size", "sequence_length")}

    def for_generation(self, phase: str, given: Sizes) -> Sizes:
        """Fills in the default sizes, where the length is a context's."""
        raise OptionError(
            "mode", f"{phase} is for a language model, as in hf:distilbert/distilgpt2"
        )

    def fetch(self) -> None:  # noqa: B027
        """Downloads what a worker needs, if anything. Raises InputError."""

    def _require_arrays(self, own_inputs: str | None, noun: str) -> None:
        if own_inputs not in (None, "arrays"):
            lacking = "tokenizer" if own_inputs == "texts" else "preprocessor"
            raise OptionError("inputs", f"{noun} has no {lacking}, so give an .npz file")

    def _require_known(self, given: Sizes, known: Collection[str], noun: str) -> None:
        for name in ModelSource.assignments(self, given).keys() - set(known):
            advice = suggestion(name, sorted(known)) if known else "it has none"
            raise OptionError("param", f"{self.name} has no {noun} {name}; {advice}")


@contextmanager
def opened_archive(path: Path, writer: str) -> Iterator[zipfile.ZipFile]:
    """Opens a model that is a zip file. Whatever is amiss in it becomes one InputError."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except Exception as error:  # A damaged archive fails in many ways.
        cause = getattr(error, "strerror", None) or f"it is damaged, or {writer} did not write it"
        raise InputError(f"{path}: {cause}") from None


def digest_of(paths: Iterable[Path], parts: int = 256) -> str:
    """Digests files: a large one by its size and evenly spread parts, which new weights change."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(str(size).encode())
            for start in range(0, size, max(1 << 16, size // parts)):
                digest.update(os.pread(file.fileno(), 1 << 16, start))
    return digest.hexdigest()[:12]
