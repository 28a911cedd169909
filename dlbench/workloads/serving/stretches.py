"""From a turn's requests to its record, and whether they keep within a limit. Pure."""

import statistics
from collections import Counter
from collections.abc import Sequence

from dlbench.engine.workload import Samples
from dlbench.results.records import Stretch
from dlbench.specs.serving import Bound
from dlbench.stats.queues import growth, keeps_growing
from dlbench.workloads.serving.generator import Outcome, Request
from dlbench.workloads.serving.lengths import Counts

_BUSIEST_CLIENT = 0.85  # Of one core.
_LEAST_LATENESS_S, _MOST_LATENESS = 1e-3, 0.05
_LEAST_TOKENS_A_WORD = 0.9
_LEAST_UNCACHED = 4  # Tokens of a prompt. Each begins with more random words than that.


class Misses:
    """Counts the measured requests that miss each bound. One that failed misses all."""

    def __init__(self, bounds: Sequence[Bound], counts: Counts) -> None:
        self._bounds, self._counts, self._missed = bounds, counts, Counter[Bound]()
        self.are_too_many = False

    def add(self, request: Request) -> bool:
        """Tells whether the limit is now missed, whatever the other requests do."""
        lead_in, measured, _ = self._counts
        for bound in self._bounds if lead_in <= request.number < lead_in + measured else ():
            self._missed[bound] += time_of(request, bound.measure) > bound.most_s
            self.are_too_many |= 100 * self._missed[bound] >= round(
                measured * (100 - bound.rank), 6
            )
        return self.are_too_many


def time_of(request: Request, measure: str) -> float:
    """A reply that does not tell its later tokens' time is taken to be as slow as it could be."""
    if request.failure:
        return float("inf")
    if measure == "ttft":
        return request.first_token_s - request.due_s
    return (request.later_token_s if measure == "tpot" else 0) or request.latency_s


def measured_part(outcome: Outcome, counts: Counts) -> tuple[int, list[Request]]:
    """Gives the length of the lead-in and the requests after it. A cut turn may have had none."""
    lead_in = counts.lead_in if len(outcome.requests) > counts.lead_in + 2 else 0
    return lead_in, outcome.requests[lead_in : lead_in + counts.measured]


def _ns(time_s: float) -> int:
    return max(0, round(1e9 * time_s))


def record(
    outcome: Outcome, counts: Counts, rate: float, throughput: float, misses: Misses | None
) -> Samples:
    lead_in, requests = measured_part(outcome, counts)
    ends_s = [outcome.began_s, *sorted(request.ended_s for request in outcome.requests)]
    answered = [request for request in requests if not request.failure]
    gain = growth([own.due_s for own in answered], [own.latency_s for own in answered])
    is_overloaded = bool(rate) and (outcome.is_backed_up or keeps_growing(gain, rate / throughput))
    late_s = statistics.fmean(request.sent_s - request.due_s for request in requests)
    waits_s = [(own.first_token_s or own.ended_s) - own.due_s for own in requests]
    is_late = late_s > max(_LEAST_LATENESS_S, _MOST_LATENESS * statistics.fmean(waits_s))
    streams = any(request.pieces for request in requests)
    cached = [own.cached_tokens > max(0, own.prompt_tokens - _LEAST_UNCACHED) for own in requests]
    is_cut = any(
        0 < own.prompt_tokens < _LEAST_TOKENS_A_WORD * own.prompt_words for own in answered
    )
    is_whole = len(outcome.requests) >= counts.lead_in + counts.measured
    stretch = Stretch(
        rate_per_s=rate,
        elapsed_ns=max(1, _ns(ends_s[lead_in + len(requests)] - ends_s[lead_in])),
        due_ns=[_ns(request.due_s - outcome.began_s) for request in requests],
        failures=[own.failure.reason if own.failure else "" for own in requests]
        if answered != requests
        else [],
        first_token_ns=[_ns(own.first_token_s - own.due_s) for own in requests if streams],
        later_token_ns=[_ns(request.later_token_s) for request in requests if streams],
        tokens=[request.tokens for request in requests if streams],
        prompt_tokens=statistics.fmean([own.prompt_tokens for own in answered] or [0]),
        late_ns=_ns(late_s),
        is_client_behind=is_late or outcome.cpu_s > _BUSIEST_CLIENT * (ends_s[-1] - ends_s[0]),
        is_overloaded=is_overloaded,
        is_cached=statistics.fmean(cached) > 0.5,
        is_truncated=is_cut,
        meets_limit=is_whole and not (misses.are_too_many or is_overloaded) if misses else None,
    )
    latencies_ns = [max(1, _ns(request.latency_s)) for request in requests]
    return Samples(latencies_ns, 0, stretch=stretch)
