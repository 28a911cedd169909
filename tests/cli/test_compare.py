import itertools
import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.recorded import HEADER, case, group, timed_alone
from tests.results.test_contention import LOADS


@pytest.fixture
def compare(dlbench):
    def run(old, new, *words, status=0, header=HEADER):
        for name, records in {"old": [HEADER, *old], "new": [header, *new]}.items():
            (dlbench.folder / name).write_bytes(msgspec.json.Encoder().encode_lines(records))
        return dlbench.run("compare", "old", "new", *words, status=status)

    return run


def cases(**changed):
    return [timed_alone(name, **{"time_ns": 1e6, **changed.get(name, {})}) for name in "abcdefgh"]


def test_the_gate_fails_on_a_slowdown_past_its_limit_and_on_nothing_else(compare):
    new = cases(
        a={"time_ns": 1.15e6},
        b={"time_ns": 1.5e6, "sharing": 1.8},
        c={"time_ns": 1.1e6, "clock": 1.1},
        d={"time_ns": 0.5e6},
        e={"time_ns": 1.2e6, "sharing": None},
    )
    result = compare(cases(), new, "--fail-on-regression=5", "--format=jsonl", status=1)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["regression"] for row in rows] == [True] + [False] * 7
    assert [row["verdict"] for row in rows[:5]] == ["slower", *["unclear"] * 2, "faster", "unclear"]
    assert rows[2]["ratio"] == pytest.approx(1)
    assert "cannot rule it out" in compare(cases(), new, "--fail-on-regression=20%").stderr
    assert "slower" in compare(cases(), new).stdout


def test_a_slowdown_in_half_of_the_cases_is_not_taken_for_drift(compare):
    new = cases(**{name: {"time_ns": 2e6} for name in "abcd"})
    assert "4 of 8 rows" in compare(cases(), new, "--fail-on-regression=5", status=1).stderr


def test_the_gate_says_what_it_could_not_judge(compare):
    fewer = compare(cases(), cases()[:3], "--fail-on-regression=5", status=2)
    assert "no verdict: 5 of the old run's rows" in fewer.stderr
    once = [timed_alone("a", 1e6, scatter=[1])]
    assert "judged nothing" in compare(once, once, "--fail-on-regression=5", status=2).stderr


def test_a_row_that_broke_fails_the_gate(compare):
    new = cases()
    new[0] = group(replace(new[0].rows[0], status="crash", reason="it died", replicates=[]))
    result = compare(cases(), new, "--fail-on-regression=5", status=1)
    assert "crash: in the new run: it died" in result.stdout


def test_it_lists_what_only_one_run_has_and_what_differs(compare):
    machine = replace(HEADER.machine, cpu="Other | CPU", variables={"OMP_PLACES": "cores"})
    header = replace(HEADER, machine=machine)
    text = compare(cases()[:7], cases()[1:], "--format=markdown", header=header).stdout
    assert "Only in the old run: gemm/shape=a" in text
    assert "Only in the new run: gemm/shape=h" in text
    assert r"processor was Test CPU, and is Other \| CPU" in text
    assert "OMP_PLACES was unset, and is cores" in text
    assert "6 of 6 intervals are wide" in text


def test_rows_with_other_labels_match_by_framework(compare):
    [old] = cases()[:1]
    new = group(replace(old.rows[0], entry=replace(old.rows[0].entry, label="numpy@2")))
    text = compare([old], [new]).stdout
    assert "Only in" not in text
    assert "label was numpy, and is numpy@2" in text


def test_files_with_nothing_to_compare_get_one_line(compare):
    assert "no row in common" in compare(cases()[:1], cases()[1:], status=2).stderr
    assert "new: has no finished case" in compare(cases(), [], status=2).stderr


def with_entry(own, **changes):
    return replace(own, rows=[replace(r, entry=replace(r.entry, **changes)) for r in own.rows])


@pytest.mark.parametrize("between", [[HEADER], []], ids=["cat", "no second header"])
def test_the_gate_never_passes_on_two_runs_in_one_file(compare, dlbench, between):
    both = [*cases(a={"time_ns": 2e6}), *between, *cases()]
    result = compare(cases(), both, "--fail-on-regression=5", status=2)
    assert "new:10: the file holds two runs" in result.stderr
    result = dlbench.run("report", "new", "--format=jsonl")
    assert (len(result.stdout.splitlines()), result.stderr.count("two runs")) == (16, 1)
    assert "two runs" in dlbench.refusal("report", "new", "--format=html")


def test_a_case_that_two_groups_share_is_judged_in_each(compare):
    def run(first_ns):
        return [replace(timed_alone("a", first_ns), id="one"), *cases()]

    result = compare(run(1e6), run(2e6)[::-1], "--fail-on-regression=5", status=1)
    assert "1 of 9 rows" in result.stderr


def test_rows_that_cannot_be_told_apart_are_listed_and_not_guessed(compare):
    twice = [replace(timed_alone("a", 1e6), id=name) for name in "xy"]
    assert compare(twice + cases()[1:], cases()).stdout.count("Only in the") == 3


def test_an_edit_of_the_users_file_is_named_in_every_format(compare):
    old, new = ([with_entry(cases()[0], source_digest=digest)] for digest in ("aa", "bb"))
    told = "the file of gemm was edited: its source_digest was aa, and is bb"
    assert told in compare(old, new).stdout
    assert told in compare(old, new, "--format=csv").stderr
    assert "edited" not in compare(old, old).stdout + compare(cases(), new).stdout
    old, new = ([group(case(cases()[0].rows[0], "net", kind="model", spec=s))] for s in "ab")
    assert "the file of net was edited" in compare(old, new, status=2).stderr


def contended(own, pattern):
    """A letter for each turn of a replicate. One that waited takes three times as long."""
    [row] = own.rows
    replicates = [
        replace(
            replicate,
            turns=[
                replace(turn, wall_ns=[turn.wall_ns[0] * (1 + 2 * (c in "rq"))], load=LOADS[c])
                for turn, c in zip(replicate.turns, word, strict=True)
            ],
        )
        for replicate, word in zip(row.replicates, itertools.cycle(pattern.split()))
    ]
    return replace(own, rows=[replace(row, replicates=replicates)])


@pytest.mark.contention
@pytest.mark.parametrize("pattern", ["rrr..", "qq.q.", "rrrrr ..... ..... .....", "ooooo"])
def test_contended_turns_neither_make_a_regression_nor_hide_one(compare, pattern):
    def run(time_ns, pattern):
        own = timed_alone("a", time_ns, sharing=None, scatter=(1, 1.004, 0.996, 1))
        return [contended(own, pattern)]

    for old, new, ratio in [(".....", pattern, 1), (pattern, ".....", 2)]:
        gate = ["--fail-on-regression=5", "--format=jsonl"]
        result = compare(run(1e6, old), run(ratio * 1e6, new), *gate, status=ratio - 1)
        row = json.loads(result.stdout)
        assert (row["ratio"], row["warnings"]) == (pytest.approx(ratio, rel=0.01), None)
    assert ("are left out" in compare(run(1e6, pattern), run(1e6, ".....")).stdout) == (
        pattern != "ooooo"
    )


@pytest.mark.contention
@pytest.mark.parametrize(
    ("which", "pattern", "cause"),
    [("new", "rrrr.", "other programs"), ("old", "qqqqq", "a cgroup")],
)
def test_a_row_with_too_few_uncontended_turns_is_unclear_and_named(compare, which, pattern, cause):
    def runs(count):
        busy = [contended(cases()[0], pattern), *cases()[1:count]]
        return (cases()[:count], busy) if which == "new" else (busy, cases()[:count])

    told = f"because in the {which} run {cause}"
    result = compare(*runs(8), "--fail-on-regression=5", "--format=jsonl", status=2)
    row = json.loads(result.stdout.splitlines()[0])
    assert (row["verdict"], row["ratio_low"], row["ratio_high"]) == ("unclear", None, None)
    assert told in row["warnings"]
    assert f"1 of 8 rows were not judged, {told}" in result.stderr
    result = compare(*runs(1), "--fail-on-regression=5", "--format=markdown", status=2)
    assert all(words in result.stdout for words in (told, "unclear (contended)"))
    assert "judged nothing: 1 of 1 rows" in result.stderr
    assert "replicate" not in result.stdout + result.stderr


@pytest.mark.contention
def test_a_contended_baseline_does_not_shield_its_rivals_regression(compare):
    def run(pattern, time_ns):
        rival = with_entry(timed_alone("a", time_ns), label="b", name="b")
        return [group(*contended(cases()[0], pattern).rows, *rival.rows)]

    result = compare(run(".....", 1e6), run("rrrrr", 2e6), "--fail-on-regression=5", status=1)
    assert all(f"1 of 2 rows {end}" in result.stderr for end in ("broke", "were not judged"))
