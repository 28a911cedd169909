"""A row's stretches of load, summarised into its latencies, its throughput and its capacity."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dlbench.results.records import Measured, Replicate, Stretch
from dlbench.stats.intervals import Estimate, geometric_mean
from dlbench.stats.queues import percentile

RANKS = (50, 90, 95, 99)
MEASURES = ("latency", "ttft", "tpot")
_SAME_LENGTH_WITHIN = 0.02

# Why a row's time says nothing about its speed, or why two rows did not do the same work.
Flaw = Literal[
    "client", "overloaded", "failures", "cached", "truncated", "no capacity", "lengths", "endpoints"
]


class Loaded(NamedTuple):
    """One turn."""

    stretch: Stretch
    latencies_ns: Sequence[int]

    def times_s(self, measure: str) -> list[float]:
        """Gives each request's time, where it is known. One that failed never ended."""
        own = {"ttft": self.stretch.first_token_ns, "tpot": self.stretch.later_token_ns}
        times_ns = own.get(measure, self.latencies_ns)
        pairs = zip(times_ns, self.stretch.failures or [""] * len(times_ns), strict=False)
        return [math.inf if cause else time / 1e9 for time, cause in pairs if cause or time]

    @property
    def answered(self) -> int:
        return len(self.latencies_ns) - sum(map(bool, self.stretch.failures))


@dataclass(frozen=True, slots=True)
class Served:
    turns: list[Loaded]  # All of them, whatever their rate.
    latencies_s: list[float]  # Each replicate's mean.
    means_s: dict[str, float]  # By measure.
    percentiles_s: dict[tuple[str, int], float]  # Those that the requests support.
    requests: int
    requests_per_s: float
    tokens: float | None  # In a reply, on average.
    prompt_tokens: float | None
    failures: Counter[str]  # By their cause.
    capacities_per_s: list[float]  # Each replicate's, if all have one.
    flaw: Flaw | None

    @property
    def is_search(self) -> bool:
        return self.turns[0].stretch.meets_limit is not None

    @property
    def capacity_per_s(self) -> Estimate | None:
        return geometric_mean(self.capacities_per_s) if self.capacities_per_s else None

    @property
    def costs_s(self) -> list[float]:
        """Each replicate's seconds a request, which ratios rest on."""
        return [1 / capacity for capacity in self.capacities_per_s] or self.latencies_s


def _turns(replicate: Replicate) -> list[Loaded]:
    return [Loaded(turn.stretch, turn.wall_ns) for turn in replicate.turns if turn.stretch]


def _at_capacity(turns: list[Loaded]) -> list[Loaded]:
    """Of a search, keeps the highest rate that met the limit, or else the lowest that was tried."""
    if turns[0].stretch.meets_limit is None:
        return turns
    ordered = sorted(turns, key=lambda turn: turn.stretch.rate_per_s)
    return [turn for turn in ordered if turn.stretch.meets_limit][-1:] or ordered[:1]


def _capacity_per_s(turns: list[Loaded]) -> float | None:
    """Gives the middle of the two rates that the search has ended between."""
    met, missed = (
        [turn.stretch.rate_per_s for turn in turns if turn.stretch.meets_limit is outcome]
        for outcome in (True, False)
    )
    return math.sqrt(max(met) * min(missed)) if met and missed else None


def _mean(times_s: Sequence[float]) -> float | None:
    ended = [time for time in times_s if math.isfinite(time)]
    return statistics.fmean(ended) if ended else None


def _flaw(turns: list[Loaded], has_capacity: bool) -> Flaw | None:
    def share(name: str, among: Sequence[Loaded] = turns) -> float:
        return statistics.fmean(getattr(turn.stretch, name) for turn in among) if among else 0.0

    is_search = turns[0].stretch.meets_limit is not None
    missed = [turn for turn in turns if turn.stretch.meets_limit is False]
    found: dict[Flaw, object] = {
        "client": max(share("is_client_behind"), share("is_client_behind", missed)) >= 0.5,
        "cached": share("is_cached") >= 0.5,
        "truncated": share("is_truncated") > 0,
        "no capacity": is_search and not has_capacity,
        "overloaded": not is_search and share("is_overloaded") >= 0.5,
        "failures": not is_search and any(turn.stretch.failures for turn in turns),
    }
    return next((flaw for flaw, is_so in found.items() if is_so), None)


def summarise_served(measured: Measured, numbers: Sequence[int]) -> Served | None:
    """Summarises those of its replicates, or gives None for a row of another kind."""
    by_replicate = [_turns(measured.replicates[n]) for n in numbers] if measured.sampled else []
    if not (by_replicate and all(by_replicate)):
        return None
    shown = list(map(_at_capacity, by_replicate))
    turns, every = ([turn for own in part for turn in own] for part in (shown, by_replicate))
    times_s = {name: sorted(t for turn in turns for t in turn.times_s(name)) for name in MEASURES}
    capacities = list(filter(None, map(_capacity_per_s, by_replicate)))
    flaw = _flaw(every, len(capacities) == len(by_replicate))
    elapsed_s = sum(turn.stretch.elapsed_ns for turn in turns) / 1e9
    lengths = [
        length
        for turn in turns
        for length, cause in zip(
            turn.stretch.tokens,
            turn.stretch.failures or [""] * len(turn.latencies_ns),
            strict=False,
        )
        if not cause
    ]
    return Served(
        turns=every,
        latencies_s=[
            _mean([time for turn in own for time in turn.times_s("latency")])
            or statistics.fmean(own[0].latencies_ns) / 1e9
            for own in shown
        ],
        means_s={name: mean for name in MEASURES if (mean := _mean(times_s[name]))},
        percentiles_s={
            (name, rank): value
            for name in MEASURES
            for rank in RANKS
            if (value := percentile(times_s[name], rank))
        },
        requests=len(times_s["latency"]),
        requests_per_s=sum(turn.answered for turn in turns) / elapsed_s,
        tokens=statistics.fmean(lengths) if lengths and all(lengths) else None,
        prompt_tokens=statistics.fmean(turn.stretch.prompt_tokens for turn in turns) or None,
        failures=Counter(cause for turn in turns for cause in turn.stretch.failures if cause),
        capacities_per_s=[] if flaw else capacities,
        flaw=flaw,
    )


def gave_way(before: Served | None, after: Served | None) -> bool:
    """Tells whether a load that was taken well now overloads a server, or makes requests fail."""
    return bool(before and after and not before.flaw and after.flaw in ("overloaded", "failures"))


def unlike(ours: Served, theirs: Served, routes: Sequence[str | None]) -> Flaw | None:
    """Says why two servers cannot be shown to have done the same work, if so."""
    if not any(turn.stretch.tokens for turn in ours.turns):
        return None
    if len({str(route).partition(",")[0] for route in routes}) > 1:
        return "endpoints"
    if not (ours.tokens and theirs.tokens):
        return "lengths"
    return "lengths" if abs(ours.tokens / theirs.tokens - 1) > _SAME_LENGTH_WITHIN else None
