"""The pure parts: the reader of streams, the bounds, the search and the queues."""

import itertools
import json
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.specs.serving import parse_bound
from dlbench.stats.queues import growth, keeps_growing, percentile, poisson_arrivals
from dlbench.workloads.serving.generator import Request, RequestFailed
from dlbench.workloads.serving.lengths import SEARCH_ROUNDS, Ability, Lengths, Search
from dlbench.workloads.serving.replies import Reply


def event(finish=None, **delta):
    return json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, ensure_ascii=False)


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.integers(0, 900)),
)
def test_a_stream_reads_the_same_however_it_is_cut(pieces, end, cuts):
    events = [event(role="assistant"), *(event(content=own) for own in pieces), event("stop")]
    data = f": ping{end}{end}" + "".join(f"data: {own}{end}{end}" for own in [*events, "[DONE]"])
    reply = Reply(request := Request(0, 0.0, 0.0), 8)
    for start, stop in itertools.pairwise([0, *sorted(cuts), None]):
        reply.add(data.encode()[start:stop], 1.0)
    reply.end()
    assert request.pieces == pieces


@given(
    st.binary()
    | st.text().map(str.encode)
    | st.from_type(dict[str, int]).map(json.dumps).map(str.encode)
)
def test_anything_else_fails_only_its_request(payload):
    def read():
        reply = Reply(Request(0, 0.0, 0.0), 8)
        reply.add(b"data: %s\n" % payload, 1.0)
        reply.end()

    with pytest.raises(RequestFailed):
        read()


@pytest.mark.parametrize("first", [1, 4])
def test_reasoning_is_a_token_and_a_chunk_may_hold_several(first):
    reply = Reply(request := Request(0, 0.0, 0.0), first + 12)
    events = [event(content=""), event(reasoning_content=" one" * first)]
    events += [*[event(content=" one" * 4)] * 3, event("length")]
    for time_s, own in enumerate(events, 1):
        reply.add(f"data: {own}\n\n".encode(), min(time_s, 5))
    reply.end()
    assert (request.first_token_s, request.later_token_s) == (2, 3 / 12)


def test_tokens_with_no_text_take_their_time():
    reply = Reply(request := Request(0, 0.0, 0.0), 10)
    events = [*[event(content=" one")] * 2, *[event(content="")] * 7, event("length")]
    for time_s, own in enumerate(events, 1):
        reply.add(f"data: {own}\n\n".encode(), time_s)
    reply.end()
    assert request.later_token_s == 1


@given(st.text() | st.from_regex(r"(ttft_)?p[0-9.]{1,4}=[0-9.]{1,5}(ms|s|)", fullmatch=True))
def test_a_bound_reads_back_or_is_refused(text):
    try:
        bound = parse_bound(text)
    except ValueError:
        return
    assert parse_bound(bound.text) == bound
    assert (bound.most_s > 0, 0 < bound.rank < 100) == (True, True)


@given(st.floats(0.2, 1.1), st.integers())
def test_a_search_closes_in_on_the_capacity(share, seed):
    search = Search(100.0, random.Random(seed))
    for _ in range(SEARCH_ROUNDS):
        search.note(search.rate <= 100 * share)
    assert search.rate == pytest.approx(100 * share, rel=0.03 if share > 0.5 else 0.08)


def latencies_in_a_queue(utilisation, seed):
    """Simulates a turn of a server that takes one second for each request."""
    counts = Lengths(0.0, [Ability(1.0, 1.0, 1)]).at_rate(utilisation)
    due_s, free_s, latencies_s = (
        poisson_arrivals(sum(counts), utilisation, random.Random(seed)),
        0,
        [],
    )
    for time_s in due_s:
        free_s = max(free_s, time_s) + 1
        latencies_s.append(free_s - time_s)
    part = slice(counts.lead_in, counts.lead_in + counts.measured)
    return due_s[part], latencies_s[part]


@pytest.mark.parametrize("utilisation", [0.3, 0.6, 0.8])
def test_a_turn_is_long_enough_for_the_textbooks_mean(utilisation):
    turns = [latencies_in_a_queue(utilisation, seed) for seed in range(400)]
    mean_s = statistics.fmean(statistics.fmean(latencies_s) for _, latencies_s in turns)
    assert mean_s == pytest.approx(1 + utilisation / (1 - utilisation) / 2, rel=0.1)
    assert not any(keeps_growing(growth(*turn), utilisation) for turn in turns)


@pytest.mark.parametrize("utilisation", [1.1, 1.5, 4])
def test_most_turns_past_the_throughput_are_overloaded(utilisation):
    turns = [latencies_in_a_queue(utilisation, seed) for seed in range(200)]
    assert statistics.fmean(keeps_growing(growth(*turn), utilisation) for turn in turns) > 0.8


def test_a_percentile_has_ten_values_beyond_it():
    assert [percentile(range(1, count + 1), 99) for count in (999, 1000)] == [None, 990]
    assert percentile([*range(89), *[float("inf")] * 11], 90) is None
