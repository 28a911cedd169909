"""Texts for a model to take: the user's, or sentences of our own."""

import os
from typing import Callable, List, Optional, Sequence

import numpy as np

from dlbench.frameworks.backend import Arrays
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.mix import as_they_come
from dlbench.worker.modules.samples import InputBatches

_MOST_CHARACTERS = 32  # For each token. The rest of a long text is never looked at.

CountTokens = Callable[[List[str]], Sequence[int]]  # Without any special tokens.
EncodeTexts = Callable[[List[str], Optional[List[str]]], Arrays]  # Given texts, and their partners.


class TextSource:
    """Gives batches of texts. Unless they are `padded`, each has at least `length` tokens."""

    def __init__(self, job: ModuleJob, length: int, count: CountTokens, padded: bool) -> None:
        self._seed, self._length = job.seed, length
        lines = cut_to(job.texts, length)
        self._texts = lines if padded or not lines else _joined(lines, count(lines), length)
        self.origin = "English text"
        if lines:
            self.origin = "your texts" + ("" if padded else ", joined or cut to one length")

    def batch(self, number: int, size: int) -> List[str]:
        if self._texts:
            rows = range(number * size, (number + 1) * size)
            return [self._texts[row % len(self._texts)] for row in rows]
        with open(os.path.join(os.path.dirname(__file__), "sample_text.txt")) as file:
            sentences = file.read().splitlines()
        random = np.random.default_rng([self._seed, number])
        count = self._length // 12 + 1  # None has fewer than 12 words.
        return [" ".join(np.resize(random.permutation(sentences), count)) for _ in range(size)]


def own_texts(job: ModuleJob, size: int, most: int, encode: EncodeTexts) -> InputBatches:
    """Gives the user's texts or pairs as they are. Each batch is padded to its own longest."""
    firsts, seconds = cut_to(job.texts, most), cut_to(job.second_texts, most)

    def batch(rows: List[int]) -> Arrays:
        return encode([firsts[n] for n in rows], [seconds[n] for n in rows] if seconds else None)

    return as_they_come(batch, len(firsts), size, "your pairs" if seconds else "your texts")


def usual_length(lengths: Sequence[int], batch_size: int) -> int:
    """Gives one length for all: the longest text's in a batch, and else their mean."""
    return max(lengths) if batch_size > 1 else round(sum(lengths) / len(lengths))


def cut_to(texts: Sequence[str], length: int) -> List[str]:
    return [text[: _MOST_CHARACTERS * length] for text in texts]


def _joined(lines: Sequence[str], counts: Sequence[int], length: int) -> List[str]:
    """Joins lines until they have that many tokens. No line is in two texts."""
    texts: List[str] = []
    parts: List[str] = []
    total = 0
    for line, count in zip(lines, counts):
        parts, total = [*parts, line], total + count
        if total >= length + len(parts):  # A join may merge two tokens.
            texts, parts, total = [*texts, " ".join(parts)], [], 0
    return texts or [" ".join(parts * (length // max(1, total) + 2))]


def without_padding(output: np.ndarray, inputs: Arrays) -> np.ndarray:
    """Puts a text's real positions in the place of its padded ones, whose values mean nothing."""
    mask: Optional[np.ndarray] = inputs.get("attention_mask")
    if mask is None or mask.ndim != 2 or output.shape[:2] != mask.shape or mask.all():
        return output
    places = [np.resize(np.flatnonzero(row), len(row)) for row in mask]
    return np.asarray(output[np.arange(len(mask))[:, None], np.array(places)])
