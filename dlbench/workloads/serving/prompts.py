"""The prompts of a turn. Each begins with words of its own, so that no prefix cache holds it."""

import functools
import random
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dlbench.worker.modules

_OWN_WORDS, _WORDS_A_TOKEN = 5, 0.85
_REQUEST = "Continue this text at length:"


@functools.cache
def _sentences() -> list[str]:
    path = Path(dlbench.worker.modules.__file__).with_name("sample_text.txt")
    return path.read_text().splitlines()


@functools.cache
def _words() -> list[str]:
    found = {word for sentence in _sentences() for word in sentence.split()}
    return sorted(word for word in found if word.isalpha() and word.islower())


@dataclass(frozen=True)
class Prompts:
    length: int | None  # In tokens, roughly. None leaves the user's texts as they are.
    texts: Sequence[str] = field(default=(), compare=False)
    # A server's cache outlasts a run, so that a seed alone would not do.
    salt: str = field(default_factory=secrets.token_hex)

    def prompt(self, turn: str, number: int, apart: str = "") -> str:
        """Rows that may share a server are told `apart`, in those first words alone."""
        own = random.Random(f"{self.salt} {apart} {turn} {number}")
        start = " ".join(own.choices(_words(), k=_OWN_WORDS))
        draw, texts = random.Random(f"{turn} {number}"), self.texts or _sentences()
        if self.length is None:
            return f"{start}\n{draw.choice(texts)}"
        words = [] if self.texts else _REQUEST.split()
        wanted = max(1, round(_WORDS_A_TOKEN * self.length) - _OWN_WORDS)
        while len(words) < wanted:
            words += draw.choice(texts).split()
        return f"{start}\n{' '.join(words[:wanted])}"
