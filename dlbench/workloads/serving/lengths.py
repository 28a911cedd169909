"""How many requests a turn has, and the rates that a search tries. Pure."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dlbench.specs.serving import Bound
from dlbench.stats.queues import settling_requests

MISSES = 5  # A turn of a search has requests enough for so many to miss a bound that just holds.
SEARCH_ROUNDS, USUAL_ROUNDS = 6, 2
_LEAST_REQUESTS, _LEAST_IN_TURN, _MOST_REQUESTS = 16, 5, 200_000
_FIRST_SHARES, _UP, _DOWN = (0.65, 0.85), 1.25, 0.55


@dataclass(frozen=True)
class Demand:
    """What a case asks for: a rate, a concurrency, or the highest rate within some bounds."""

    rate: float = 0.0
    concurrency: int = 0
    bounds: tuple[Bound, ...] = ()


class Ability(NamedTuple):
    """What a row has shown in its warm-up."""

    latency_s: float  # Of one request alone.
    throughput: float  # The most that it was seen to reach,
    concurrency: int  # with so many requests at once.


class Counts(NamedTuple):
    """A turn's requests. Those before and after the measured ones keep the load steady."""

    lead_in: int
    measured: int
    lead_out: int


@dataclass(eq=False)
class Lengths:
    """Is shared by a group's rows, so that all get the same arrivals."""

    turn_s: float  # That the budget allows.
    abilities: list[Ability] = field(default_factory=list)

    def at_concurrency(self, concurrency: int) -> Counts:
        affordable = self.turn_s * min(own.throughput for own in self.abilities)
        waves = math.ceil(min(_MOST_REQUESTS, max(_LEAST_IN_TURN, affordable)) / concurrency)
        return Counts(concurrency, concurrency * max(2, waves), concurrency - 1)

    def at_rate(self, rate: float, abilities: Sequence[Ability] = (), least: int = 0) -> Counts:
        abilities = abilities or self.abilities
        in_service = math.ceil(rate * max(own.latency_s for own in abilities))
        in_service = min(in_service, max(own.concurrency for own in abilities))
        settling = max(settling_requests(rate / own.throughput) for own in abilities)
        measured = max(_LEAST_REQUESTS, least, 3 * (settling + in_service), rate * self.turn_s)
        return Counts(settling + in_service, min(_MOST_REQUESTS, round(measured)), in_service)

    def in_search(self, rate: float, ability: Ability, bounds: Sequence[Bound]) -> Counts:
        least = max(math.ceil(round(100 * MISSES / (100 - bound.rank), 6)) for bound in bounds)
        return self.at_rate(rate, [ability], least)


class Search:
    """Brackets the highest rate that meets a limit, and then halves the bracket.

    It begins at a random rate, so that replicates do not share the error of one grid.
    """

    def __init__(self, throughput: float, draw: random.Random) -> None:
        self.rate = throughput * draw.uniform(*_FIRST_SHARES)
        self._met, self._missed = 0.0, math.inf

    def note(self, is_met: bool) -> None:
        if is_met:
            self._met = self.rate
        else:
            self._missed = self.rate
        if self._met and self._missed < math.inf:
            self.rate = math.sqrt(self._met * self._missed)
        else:
            self.rate *= _UP if is_met else _DOWN
