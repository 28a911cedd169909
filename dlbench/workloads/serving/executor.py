"""What a server's and a pool's replicates share: probing, the turns of load, and the search."""

import itertools
import math
import random
import statistics
from dataclasses import dataclass, field

from dlbench.engine.failure import Failure
from dlbench.engine.workload import Executor, Kind, Samples, Sampling, Workload
from dlbench.stats.queues import poisson_arrivals
from dlbench.workloads.serving import stretches
from dlbench.workloads.serving.generator import Load, Outcome, Request, Target, generate
from dlbench.workloads.serving.lengths import (
    SEARCH_ROUNDS,
    USUAL_ROUNDS,
    Ability,
    Counts,
    Demand,
    Lengths,
    Search,
)

_PROBE_S, _LEAST_GAIN, _MOST_CONCURRENCY = 0.2, 1.1, 1024
_LEAST_QUEUE_S, _LEAST_WAITING, _MOST_WAITING = 2.0, 16, 10_000
_MOST_FAILED = 3  # In a row, with no load.
_untimed = itertools.count()


@dataclass(eq=False)
class RowState:
    """What lasts from one of a row's replicates to the next."""

    replicates: int = 0
    ability: Ability | None = None


@dataclass(frozen=True, kw_only=True)
class LoadCase(Workload):
    kind = Kind("serving", is_slow_to_prepare=True, replays=True)

    demand: Demand
    lengths: Lengths = field(default_factory=lambda: Lengths(0.0), compare=False)
    state: RowState = field(default_factory=RowState, compare=False)

    @property
    def sampling(self) -> Sampling:
        return Sampling(stretches=SEARCH_ROUNDS if self.demand.bounds else USUAL_ROUNDS)


class LoadExecutor(Executor, Target):
    def __init__(self, case: LoadCase, seed: int) -> None:
        self._demand, self._lengths, self._state = case.demand, case.lengths, case.state
        self._replicate, self._seed = case.state.replicates, seed
        case.state.replicates += 1
        self._search: Search | None = None

    def note_turn(self, requests: list[Request], timeout_s: float) -> None:
        """Checks what a turn's measured requests gave, or keeps it for that. Raises Failure."""

    def _untimed(
        self, count: int, concurrency: int, timeout_s: float, wait_s: float = 0
    ) -> Outcome:
        load = Load(f"untimed {next(_untimed)}", count, concurrency, longest_wait_s=wait_s)
        return generate(self, load, timeout_s)

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        """Sends one request at a time. With no load to excuse them, failures end the row."""
        each_ns, failed = list[int](), 0
        while left := calls * blocks - len(each_ns):
            load = Load(f"untimed {next(_untimed)}", left, is_settled=_has_failed)
            for request in generate(self, load, timeout_s).requests:
                failed = failed + 1 if (failure := request.failure) else 0
                if failure and (failed == _MOST_FAILED or failure.status == "timeout"):
                    raise Failure(failure.status, failure.reason)
                each_ns += [] if failure else [round(1e9 * request.latency_s)]
        return Samples([sum(each_ns[at : at + calls]) for at in range(0, len(each_ns), calls)], 0)

    def probe_load(self, timeout_s: float) -> None:
        """Doubles the concurrency while that raises the throughput, and no further than needed."""
        demand = self._demand
        latency_s = min(self.sample(1, 2, timeout_s).wall_ns) / 1e9
        best, concurrency, flat = Ability(latency_s, 1 / latency_s, 1), 1, 0
        while concurrency < (demand.concurrency or _MOST_CONCURRENCY) and flat < 2:
            if demand.rate and best.throughput > 2 * demand.rate:
                break
            concurrency = demand.concurrency or 2 * concurrency
            count = concurrency * max(2, math.ceil(_PROBE_S * best.throughput / concurrency))
            outcome = self._untimed(count, concurrency, timeout_s, concurrency * latency_s)
            answered = [request for request in outcome.requests if not request.failure]
            elapsed_s = max(request.ended_s for request in outcome.requests) - outcome.began_s
            reached = len(answered) / elapsed_s
            flat = 0 if reached > _LEAST_GAIN * best.throughput else flat + 1
            best = best._replace(
                throughput=max(reached, best.throughput),
                concurrency=best.concurrency if flat else concurrency,
            )
            if len(answered) < count or self._is_far_beyond_limit(answered):
                break
        self._state.ability = best
        self._lengths.abilities.append(best)

    def _is_far_beyond_limit(self, requests: list[Request]) -> bool:
        return any(
            statistics.median(stretches.time_of(own, bound.measure) for own in requests)
            > bound.most_s
            for bound in self._demand.bounds
        )

    @property
    def _ability(self) -> Ability:
        assert self._state.ability is not None
        return self._state.ability

    def _next_turn(self) -> tuple[float, Counts]:
        """Gives its rate, which is 0 at a fixed concurrency."""
        demand, lengths = self._demand, self._lengths
        if demand.concurrency:
            return 0.0, lengths.at_concurrency(demand.concurrency)
        if demand.rate:
            return demand.rate, lengths.at_rate(demand.rate)
        self._search = self._search or Search(self._ability.throughput, random.Random())
        rate = self._search.rate
        return rate, lengths.in_search(rate, self._ability, demand.bounds)

    def stretch_s(self) -> float:
        rate, counts = self._next_turn()
        return sum(counts) / (rate or self._ability.throughput)

    def take_stretch(self, number: int, timeout_s: float) -> Samples:
        (rate, counts), ability = self._next_turn(), self._ability
        turn = f"{self._seed} {self._replicate} {number}"
        misses = stretches.Misses(self._demand.bounds, counts) if self._search else None
        queue_s = max(_LEAST_QUEUE_S, self._lengths.turn_s, 10 * ability.latency_s)
        most = self._demand.concurrency or min(
            _MOST_WAITING,
            _LEAST_WAITING + 2 * ability.concurrency + round(queue_s * ability.throughput),
        )
        load = Load(
            turn,
            sum(counts),
            self._demand.concurrency,
            poisson_arrivals(sum(counts), rate, random.Random(turn)) if rate else (),
            most / ability.throughput,
            most,
            misses.add if misses else lambda request: False,
        )
        outcome = generate(self, load, timeout_s)
        requests = stretches.measured_part(outcome, counts)[1]
        samples = stretches.record(outcome, counts, rate, ability.throughput, misses)
        failures = [request.failure for request in outcome.requests if request.failure]
        fatal = [failure for failure in failures if failure.status == "timeout"]
        if not misses and (fatal or all(map(_has_failed, requests))):
            failure = (fatal or failures)[-1]
            raise Failure(failure.status, f"under load, {failure.reason}")
        if self._search and samples.stretch:
            self._search.note(bool(samples.stretch.meets_limit))
        self.note_turn([request for request in requests if not request.failure], timeout_s)
        return samples


def _has_failed(request: Request) -> bool:
    return request.failure is not None
