"""Finds the first slow commit, given a way to set one commit against another.

Each question may be looked at several times, with twice the samples each time. Its chance of a
wrong answer is divided among the looks beforehand, so looking again cannot raise it.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from dlbench.stats.significance import chance_if_at_least, chance_if_at_most

_LOOKS = (1, 2, 4, 8)  # The runs that each has had.
_WRONG_ANSWER = 0.01  # The most chance of one, for each question.
_MOST_UNCLEAR = 3  # Commits, after which it gives the range.

Logs = list[float]  # Each replicate's log ratio.


class Untestable(Exception):
    """A commit does not build, or the benchmark fails in it."""


class CommitTimer(Protocol):
    def run(self, old: str, new: str, cases: Sequence[str] | None) -> Mapping[str, Logs]:
        """One interleaved run in new processes, of those cases or of all. Raises Untestable."""

    def tell(self, old: str, new: str, logs: Logs, finding: str) -> None: ...


@dataclass(frozen=True)
class Slowdown:
    case: str
    logs: Logs
    others: list[str]  # The cases that are shown to be slower too.


@dataclass(frozen=True)
class NoSlowdown:
    unclear: list[str]  # The cases in which one could not be ruled out.


@dataclass(frozen=True)
class Found:
    commit: str
    parent: str
    logs: Logs


@dataclass(frozen=True)
class Range:
    good: str
    commits: list[str]  # One of them is the first slow one.
    cause: str


def find_slowdown(bench: CommitTimer, good: str, bad: str, limit: float) -> Slowdown | NoSlowdown:
    """The case with the clearest one, by the gate's rule. Raises Untestable."""
    logs = {case: list(ratios) for case, ratios in bench.run(good, bad, None).items()}
    level, most, undecided = _WRONG_ANSWER / len(_LOOKS), math.log1p(limit), list(logs)
    for made, wanted in zip((1, *_LOOKS), _LOOKS, strict=False):
        for _ in range(wanted - made):
            for case, more in bench.run(good, bad, undecided).items():
                logs[case] += more
        chances = {case: chance_if_at_most(logs[case], 0) for case in undecided}
        slower = [
            case
            for case in sorted(undecided, key=chances.__getitem__)
            if chances[case] <= level / len(logs) and statistics.fmean(logs[case]) > most
        ]
        if slower:
            return Slowdown(slower[0], logs[slower[0]], slower[1:])
        undecided = [case for case in undecided if chance_if_at_least(logs[case], most) > level]
        if not undecided:
            break
    return NoSlowdown(undecided)


def _is_above(run: Callable[[], Logs], threshold: float) -> tuple[bool | None, Logs]:
    logs: Logs = []
    for made, wanted in zip((0, *_LOOKS), _LOOKS, strict=False):
        for _ in range(wanted - made):
            logs += run()
        for answer, chance in [(True, chance_if_at_most), (False, chance_if_at_least)]:
            if chance(logs, threshold) <= _WRONG_ANSWER / len(_LOOKS):
                return answer, logs
    return None, logs


class Search:
    """A commit is slow if it is past the limit, or past half of the whole slowdown."""

    def __init__(self, bench: CommitTimer, slowdown: Slowdown, limit: float) -> None:
        self._bench, self._case = bench, slowdown.case
        half = statistics.fmean(slowdown.logs) / 2
        self._threshold = min(half, math.log1p(limit) or half)

    def _ask(
        self, old: str, new: str, threshold: float, words: Sequence[str]
    ) -> tuple[bool | None, Logs]:
        answer, logs = _is_above(
            lambda: self._bench.run(old, new, [self._case])[self._case], threshold
        )
        self._bench.tell(old, new, logs, "unclear" if answer is None else words[answer])
        return answer, logs

    def first_slow(self, line: Sequence[str]) -> Found | Range:
        """Searches a line of commits that runs from a good one to a slow one, parents first."""
        low, high = 0, len(line) - 1
        skipped: set[int] = set()
        unclear: set[int] = set()
        while between := set(range(low + 1, high)):
            if not (left := between - skipped - unclear) or len(unclear) >= _MOST_UNCLEAR:
                causes = ["cannot be built or run"] if between & skipped else []
                if between & unclear:
                    causes.append("are too near the limit for this machine")
                cause = f"commits in between {', or '.join(causes)}"
                return Range(line[low], list(line[low + 1 : high + 1]), cause)
            middle = min(left, key=lambda index: (abs(2 * index - low - high), index))
            try:
                is_slow, _ = self._ask(line[0], line[middle], self._threshold, ("good", "slow"))
            except Untestable as cause_of_skip:
                self._bench.tell(line[0], line[middle], [], f"skipped: {cause_of_skip}")
                skipped.add(middle)
                continue
            if is_slow is None:
                unclear.add(middle)
            else:
                low, high = (low, middle) if is_slow else (middle, high)
                unclear = {index for index in unclear if low < index < high}
        return self._confirm(line, line[low], line[high])

    def _confirm(self, line: Sequence[str], parent: str, commit: str) -> Found | Range:
        """Confirms a commit on new samples. If that fails, no earlier step is relied on."""
        try:
            words = ("not confirmed", "confirmed")
            is_confirmed, logs = self._ask(parent, commit, self._threshold / 2, words)
        except Untestable as cause:
            return Range(line[0], list(line[1:]), str(cause))
        if is_confirmed:
            return Found(commit, parent, logs)
        doubt = f"the steps led to {commit[:10]}, which is not clearly slower than its parent"
        return Range(line[0], list(line[1:]), f"{doubt}; the slowdown may be gradual")
