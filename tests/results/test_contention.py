"""Verdicts from recorded turns, some of which waited for a processor."""

import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dlbench.report.charts.times import times_and_ratios
from dlbench.report.flat import flatten
from dlbench.report.formats import render
from dlbench.report.page.findings import cautions
from dlbench.results.records import Load, Turn
from dlbench.results.rows import summarise
from tests.recorded import HEADER, group, measured

pytestmark = pytest.mark.contention

TURN_NS = 20_000_000
LOADS = {
    ".": Load(elapsed_ns=TURN_NS, waited_ns=60_000),
    "r": Load(elapsed_ns=TURN_NS, waited_ns=13_000_000, rivals_ns=13_000_000),
    "q": Load(elapsed_ns=TURN_NS, throttled_ns=10_000_000),
    # Its own threads queue: on a machine that is otherwise idle, and on one with room to spare.
    "o": Load(elapsed_ns=TURN_NS, waited_ns=TURN_NS, rivals_ns=200_000),
    "s": Load(elapsed_ns=TURN_NS, waited_ns=TURN_NS, rivals_ns=TURN_NS, idle_ns=30 * TURN_NS),
    # The same on an idle machine, where the kernel's count of idle time lags and then catches up.
    "+": Load(elapsed_ns=TURN_NS, waited_ns=TURN_NS // 4, rivals_ns=TURN_NS // 2),
    "-": Load(elapsed_ns=TURN_NS, waited_ns=TURN_NS // 4, rivals_ns=-TURN_NS // 2),
    "?": None,
}


def row(label, time_ns, contended_ns, pattern):
    """`pattern` has a word for each replicate, and in it a letter for each turn."""
    words = pattern.split()
    whole = measured(label, [1] * len(words))
    replicates = [
        replace(
            replicate,
            turns=[
                Turn(
                    start_s=0,
                    wall_ns=[(contended_ns if letter in "rq" else time_ns) + number],
                    cpu_ns=1,
                    load=LOADS[letter],
                )
                for letter in word
            ],
        )
        for number, (replicate, word) in enumerate(zip(whole.replicates, words, strict=True))
    ]
    return replace(whole, replicates=replicates)


def race(first, second=None):
    """b is twice as slow as a, but looks faster when both are contended."""
    return summarise(group(row("a", 1000, 9000, first), row("b", 2000, 6000, second or first)))


@pytest.mark.parametrize(("letter", "cause"), [("r", "other programs"), ("q", "CPU quota")])
def test_contended_rows_get_no_verdict_and_every_format_says_why(letter, cause):
    rows = race(" ".join([letter * 6] * 3))
    flat = flatten(rows[1])
    assert (flat["verdict"], flat["settle_budget_s"]) == ("unclear", None)
    assert (flat["ratio_low"], flat["ratio_high"]) == (None, None)
    assert flat["contended"] == pytest.approx(0.65 if letter == "r" else 0.5)
    for form in ("table", "markdown", "csv", "jsonl"):
        text = " ".join(" ".join(render([(HEADER, rows)], form)).split())
        assert all(words in text for words in (cause, "contended", "--threads")), form
        assert "--replicates" not in text
    assert any(cause in caution for caution in cautions(rows))


@pytest.mark.parametrize(
    "pattern", ["rrrr.. ..rrrr r.rr.r", "rrrrrr ...... ...... ......", "ooo ooo ooo", "sss sss sss"]
)
def test_a_verdict_rests_on_the_uncontended_turns(pattern):
    a, b = race(pattern)
    assert (b.verdict, b.spoiled_by) == ("slower", None)
    assert (a.timing.time_s.value, b.ratio.value) == pytest.approx((1e-6, 2), rel=0.01)


@pytest.mark.parametrize("pattern", ["rrrrr. rrrrr. rrrrr.", "rrr rrr ... ..."])
def test_too_few_uncontended_turns_or_replicates_give_none(pattern):
    assert race(pattern)[1].verdict == "unclear"


def test_the_steps_of_the_kernels_idle_count_do_not_pass_for_a_rival():
    rows = race("++-++- +--+-- +-+-+- -+-+-+")
    assert [(row.contention, row.timing.replicates) for row in rows] == [(None, 4)] * 2


def test_a_contended_baseline_spoils_its_rivals_ratio_and_a_contended_rival_only_its_own():
    quiet, busy = "... ... ...", "rrr rrr rrr"
    _, b = race(busy, quiet)
    assert (b.verdict, b.spoiled_by, b.contention) == ("unclear", "rivals", None)
    rows = [row("a", 1000, 1, quiet), row("b", 2000, 1, quiet), row("c", 1, 500, busy)]
    assert [own.verdict for own in summarise(group(*rows))] == [None, "slower", "unclear"]


def test_a_chart_draws_no_contended_ratio():
    def panels(pattern):
        [chart] = times_and_ratios(race(pattern), lambda row: "one call")
        return len(chart.panels)

    assert (panels("... ... ..."), panels("rrr rrr rrr")) == (2, 1)


def test_an_older_file_has_no_share():
    [*_, flat] = csv.DictReader(render([(HEADER, race("??? ??? ???"))], "csv"))
    assert (flat["contended"], flat["verdict"]) == ("", "slower")


@given(st.data(), st.integers(1, 5), st.integers(1, 8), st.sampled_from("rq"))
def test_no_pattern_of_contention_reverses_a_verdict(data, replicates, rounds, letter):
    word = st.text("." + letter, min_size=rounds, max_size=rounds)
    patterns = st.lists(word, min_size=replicates, max_size=replicates).map(" ".join)
    a, b = race(data.draw(patterns), data.draw(patterns))
    assert b.verdict in ("slower", "unclear")
    assert math.isclose(b.ratio.value, b.timing.time_s.value / a.timing.time_s.value)
