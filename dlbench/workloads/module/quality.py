"""Holds a row's quality to the least that is allowed, as far as its samples can show that."""

import math
from dataclasses import dataclass

from dlbench.checking.quality import COSINE
from dlbench.report import numbers
from dlbench.stats.shares import is_shown, samples_to_show

LEAST_COSINE, LEAST_SHARE = 0.98, 0.95
_LEAST_SAMPLES = 16  # However many choices each makes, since those are not independent.
_MOST_CHOICES = 3000  # That are ever asked of the reference. They show 0.999.


def least_choices(least: float | None) -> int:
    return min(_MOST_CHOICES, samples_to_show(1.0, least or LEAST_SHARE) or 0)


@dataclass(frozen=True)
class Quality:
    measure: str
    value: float
    least: float
    samples: int  # The different ones.
    choices: int  # That they led to: a text has one for each token, and a ranker one for two.

    def doubt(self, calibrating: int) -> str:
        """Says why it is not shown to reach the least. `calibrating` samples were set aside."""
        if self.value < self.least:
            return ""
        needed: int | None = _LEAST_SAMPLES
        if self.measure == COSINE or is_shown(self.value, self.choices, self.least):
            if self.samples >= _LEAST_SAMPLES:
                return ""
        elif needed := samples_to_show(self.value, self.least):
            needed = math.ceil(needed * self.samples / self.choices) if self.choices else 2 * needed
            needed = max(needed, _LEAST_SAMPLES)
        found = f"a quality of {numbers.quality(self.value)} on {self.samples:,} different samples"
        more = f"; that takes about {needed + calibrating:,}" if needed else ""
        return f"{found} cannot show --min-quality {self.least:g}{more}"
