"""The mistakes that other load generators have made, each against a scripted server.

A scripted wait is a floor under a time, however busy the machine is. No test has a ceiling.
"""

import time

import pytest

from dlbench.workloads.serving import prompts

pytestmark = pytest.mark.xdist_group("serving")
SHORT = "--new-tokens=4"


def prompts_of(scripted, url):
    return [own["messages"][0]["content"] for own in scripted.log(url) if "messages" in own]


def test_a_slow_client_counts_its_own_delay_and_gives_no_verdict(serving, scripted, monkeypatch):
    real = prompts.Prompts.prompt
    monkeypatch.setattr(prompts.Prompts, "prompt", lambda *given: time.sleep(0.02) or real(*given))
    urls = f"a={scripted.url()}", f"b={scripted.url(1)}"
    rows = serving(*urls, "--rate=500", "--replicates=1", SHORT, status=2)
    assert [(row["no_verdict"], row["verdict"]) for row in rows] == [("client", None)] * 2
    assert rows[0]["time_s"] > 0.1  # Each takes 20 ms from when it is sent.


def test_rivals_get_the_same_prompts_and_none_comes_twice(serving, scripted, unhurried):
    one, other = scripted.url(), scripted.url(1)
    serving(f"a={one}", f"b={other}", "--rate=100", SHORT)
    first = prompts_of(scripted, one)
    assert len(set(first) & set(prompts_of(scripted, other))) >= 4 * 16
    serving(one, "--rate=100", SHORT)
    starts = [text.partition("\n")[0] for text in prompts_of(scripted, one)]
    assert len(set(starts)) == len(starts) > len(first)


def test_no_prompt_comes_from_a_cache_unseen(serving, scripted, unhurried):
    urls = [scripted.url(port, caches=1, first=0.002) for port in (0, 0, 1)]
    rows = serving(f"a={urls[0]}", f"b={urls[1]}", SHORT)
    assert [row["no_verdict"] for row in rows] == [None, None]
    assert min(row["ttft_s"] for row in rows) > 0.002
    # Two addresses of one server cannot be told beforehand.
    rows = serving(f"a={urls[0]}", f"b={urls[2]}", SHORT, status=2)
    assert rows[1]["no_verdict"] == "cached"


def test_chunks_are_not_taken_for_tokens(serving, scripted):
    urls = f"a={scripted.url(group=4)}", f"b={scripted.url(1, group=4, silent=1)}"
    for row in serving(*urls, "--new-tokens=16"):
        assert row["output_tokens"] == 16
        assert row["tokens_per_s"] == pytest.approx(16 * row["requests_per_s"])


def test_an_empty_chunk_is_no_first_token(serving, scripted):
    [row] = serving(scripted.url(first=0.02), SHORT, "--replicates=1")
    assert row["ttft_s"] > 0.02


def test_refused_requests_improve_nothing(serving, scripted, unhurried):
    refusing = scripted.url(1, first=0.005, fault=429, after=40, every=2)
    words = [f"a={scripted.url(first=0.005)}", f"b={refusing}", SHORT, "--concurrency=8"]
    _, row = serving(*words, "--replicates=4", status=2)
    assert (row["no_verdict"], row["verdict"], row["p90_s"]) == ("failures", None, None)
    assert row["failed_requests"] > 20
    assert row["time_s"] > 0.005


def test_a_failed_request_counts_against_the_limit(serving, scripted, dlbench, unhurried):
    url = scripted.url(first=0.001, slots=1, fault="error", after=40, every=2)
    [row] = serving(url, "--limit=p80=100s", "--replicates=1", SHORT, status=2)
    assert (row["capacity_per_s"], row["no_verdict"]) == (None, "no capacity")
    assert row["ttft_s"] > 0.001
    report = " ".join(dlbench.run("report", "r.jsonl").stdout.split())
    assert "meets the limit at no rate" in report
    assert "since the stream held an error: out of memory" in report


@pytest.mark.parametrize("settings", [{"tokens": 3}, {"tokens": 3, "silent": 1}])
def test_an_early_end_takes_the_verdict_away(serving, scripted, settings, unhurried):
    _, row = serving(f"a={scripted.url()}", f"b={scripted.url(1, **settings)}", SHORT, status=2)
    assert (row["no_verdict"], row["verdict"]) == ("lengths", None)


def test_a_truncated_prompt_is_not_faster_and_short_replies_are_named(
    serving, scripted, dlbench, unhurried
):
    urls = f"a={scripted.url(tokens=2)}", f"b={scripted.url(1, tokens=2, context=16)}"
    _, row = serving(*urls, SHORT, status=2)
    assert (row["no_verdict"], row["verdict"]) == ("truncated", None)
    assert "a ends its replies early, at 2.0 tokens" in dlbench.run("report", "r.jsonl").stdout
    refusal = dlbench.run("compare", "r.jsonl", "r.jsonl").stdout
    assert "read only a part of a prompt" in " ".join(refusal.split())


def test_a_server_that_gives_way_fails_the_gate(serving, scripted, dlbench, unhurried):
    sound, failing = scripted.url(), scripted.url(1, fault=429, after=12, every=4)
    serving(f"a={sound}", SHORT)
    (dlbench.folder / "r.jsonl").rename(dlbench.folder / "old.jsonl")
    serving(f"a={failing}", SHORT, status=2)
    done = dlbench.run("compare", "old.jsonl", "r.jsonl", "--fail-on-regression=5", status=1)
    assert "took their load in the old run" in " ".join(done.stdout.split())
    slow = scripted.url(1, first=0.02, slots=1)
    serving(f"a={sound}", f"b={slow}", "--rate=300", SHORT, "--fail-on-regression=5", status=1)
    assert "could not take the baseline's load" in " ".join(serving.printed.split())


def test_a_percentile_needs_its_requests(serving, scripted):
    [row] = serving(scripted.url(first=0.002), SHORT, "--concurrency=30", "--budget=0.001")
    assert row["samples"] == 240
    assert [row[f"p{rank}_s"] is None for rank in (90, 95, 99)] == [False, False, True]


def test_a_queue_that_keeps_growing_is_overloaded(serving, scripted, dlbench, unhurried):
    urls = f"a={scripted.url()}", f"b={scripted.url(1, first=0.02, slots=1)}"
    _, row = serving(*urls, "--rate=300", "--replicates=1", SHORT, status=0)
    assert (row["overloaded"], row["ratio"]) == (True, None)
    assert "b (unverified) is overloaded" in " ".join(
        dlbench.run("report", "r.jsonl").stdout.split()
    )


@pytest.mark.slow
def test_a_search_gives_a_capacity_a_page_and_a_comparison(serving, scripted, dlbench, unhurried):
    url = scripted.url(first=0.01, slots=2)
    [row] = serving(url, "--limit", "p50=1s,ttft_p50=1s", SHORT, status=(0, 2))
    assert row["limit"] == "p50=1s,ttft_p50=1s"
    if row["capacity_per_s"]:  # A stall of this machine can leave a search open.
        assert row["capacity_low_per_s"] <= row["capacity_per_s"] <= row["capacity_high_per_s"]
    page = dlbench.run("report", "r.jsonl", "--format=html").stdout
    assert "Latency against throughput" in page
    assert "ttft_p50=1s" in page
    assert "serving" in dlbench.run("compare", "r.jsonl", "r.jsonl", status=(0, 2)).stdout
