"""The gate within a run, its comment and the exports, on recorded samples."""

import json
import math
import random
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import dlbench as package
from dlbench.cli import measuring
from dlbench.engine.schedule.pilot import schedule
from dlbench.results.gate import judge_run
from dlbench.results.records import RevisionFacts
from dlbench.results.rows import summarise
from dlbench.stats.significance import chance_if_at_least, chance_if_at_most, holm
from dlbench.workloads.measuring_options import MeasuringOptions
from tests import recorded

STEADY = [1, 1.004, 0.996, 1.002, 0.998, 1.001]
NOISY = [0.8, 1.25, 0.9, 1.1, 1, 1]


def pair(name, ratio=1.0, scatter=STEADY, old="ok", new="ok", **facts):
    def row(label, times, status, **facts):
        own = recorded.measured(label, times if status == "ok" else (), status, "it died")
        own = recorded.case(own, name, kind="script")
        revision = RevisionFacts(packages=["shop"], **facts) if status == "ok" else None
        return replace(own, entry=replace(own.entry, revision="a" * 40), revision=revision)

    times = [round(1e6 * ratio * factor) for factor in scatter]
    rows = row("main", [10**6] * len(times), old), row(".", times, new, **facts)
    return replace(recorded.group(*rows), id=name, gate=0.05)


def finished(folder, groups, stopped=None):
    path = recorded.write(folder / "run.jsonl", groups, planned_groups=len(groups) + bool(stopped))
    return types.SimpleNamespace(run=lambda command, progress: (path, stopped))


def gate_of(*groups):
    return judge_run([row for group in groups for row in summarise(group)])


@pytest.mark.slow
def test_the_error_rate_holds_over_many_rows():
    draw, failures, uncorrected = random.Random(0), 0, 0
    for _ in range(150):
        noise = ([math.exp(draw.gauss(0, 0.1)) for _ in range(6)] for _ in range(20))
        gate = gate_of(*(pair(str(n), scatter=own) for n, own in enumerate(noise)))
        failures += gate.has_failed
        uncorrected += any(row.verdict == "slower" for row in gate.judged)
    assert failures <= 12
    assert uncorrected > 40


@given(st.lists(st.floats(0, 1), max_size=30))
def test_holm_lies_between_bonferroni_and_no_correction(chances):
    for chance, found in zip(chances, holm(chances), strict=True):
        assert (chance <= 0.05 / len(chances)) <= found <= (chance <= 0.05)


@given(st.lists(st.floats(-1, 1), max_size=8), st.floats(-1, 1))
def test_the_two_sides_are_never_both_significant(logs, level):
    assert chance_if_at_most(logs, level) + chance_if_at_least(logs, level) >= 1 - 1e-9


def test_the_comment(dlbench):
    groups = [
        *(pair(f"quiet{n}", agrees=True) for n in range(3)),
        pair("slow|er @team", 1.2),
        pair("slightly", 1.03),
        pair("quicker", 0.5, agrees=False, detail="it returned 2 instead of 1"),
        pair("noisy", 1.06, NOISY),
        pair("broken", new="crash"),
        pair("added", old="crash"),
    ]
    path = recorded.write(dlbench.folder / "run.jsonl", groups)
    text = dlbench.run("report", path, "--format=markdown").stdout
    assert text.startswith("**Regression:** of 9 compared, 1 is over 5% slower, and 1 failed")
    parts = [
        "slow\\|er `@team` | 1.00 ms | 1.20 ms",
        "slightly",
        "quicker",
        "**Failed**",
        "broken: crash",
    ]
    parts += [
        "2 instead of 1",
        "**Not ruled out",
        "noisy",
        "**Not judged**",
        "added: 'main' has no time",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "quiet" not in text
    assert "In 3, no change is shown" in text
    found = [row["regression"] for row in package.load(path)[1::2]]
    assert found == [False] * 3 + [True, False, True, False, True, None]
    assert dlbench.run("report", path, "--verbose").stdout.count("REGRESSION") == 2


@pytest.mark.parametrize(
    ("groups", "status", "words"),
    [
        ([pair("a", 1.04)], 0, "none is shown to be over 5% slower."),
        ([pair("a", 1.1, NOISY)], 0, "but 1 may still be"),
        ([pair("a", 1.06)], 1, "1 is over 5% slower"),
        ([pair("a"), pair("b", new="wrong-result")], 1, "gave a wrong result"),
        ([pair("a"), pair("b", old="crash")], 0, "1 could not be judged"),
        ([pair("a", 2, [1])], 2, "nothing could be judged; it has a single replicate"),
    ],
)
def test_exit_status(tmp_path, capsys, groups, status, words):
    assert (
        measuring.run_session(finished(tmp_path, groups), [], MeasuringOptions(format="csv"))
        == status
    )
    assert words in capsys.readouterr().err


def test_a_run_that_was_cut_short_says_so_first(tmp_path, capsys):
    session = finished(tmp_path, [pair("a")], KeyboardInterrupt())
    assert measuring.run_session(session, [], MeasuringOptions(format="markdown")) == 130
    assert capsys.readouterr().out.startswith("**Unfinished:**")


def test_it_gates_any_run(dlbench):
    words = ["--shape=8x8x8", "--framework=a=numpy,b=numpy", "--fail-on-regression=1e5"]
    first, second = dlbench.rows("gemm", *words, "--replicates=2")
    assert (first["regression"], second["regression"]) == (None, False)
    assert "needs two or more" in dlbench.refusal("micro", "gemm", *words, "--replicates=1")


def test_exports(dlbench):
    groups = [pair("a", 2), pair("é" * 600, scatter=[1], new="crash")]
    path = recorded.write(dlbench.folder / "run.jsonl", groups)
    done = dlbench.run("report", path, "--format=bencher")
    assert "1 of 4 rows are left out" in done.stderr
    (_, slow, single), names = (own := json.loads(done.stdout)).values(), list(own)
    assert list(slow["latency"]) == ["value", "lower_value", "upper_value"]
    assert 1.99e6 < slow["latency"]["lower_value"] < slow["latency"]["upper_value"] < 2.01e6
    assert single == {"latency": {"value": 1e6}}
    assert names[:2] == ["a [main]", "a [.]"]
    assert len(names[2].encode()) <= 1024
    entries = json.loads(dlbench.run("report", path, "--format=github-action-benchmark").stdout)
    assert [entry["name"] for entry in entries] == names
    assert entries[1].keys() == {"name", "unit", "value", "range", "extra"}
    assert (entries[1]["unit"], entries[1]["value"]) == ("ns", slow["latency"]["value"])
    assert "range" not in entries[2]


def test_revisions_get_many_turns_of_equal_counts():
    """The pilot's times differ by the machine's noise, which must not become a bias."""
    times_s = [4e-4, 7e-4, 1e-6]
    usual, own = (schedule(times_s, 0.125, (), flag, flag) for flag in (False, True))
    assert usual.shares[0] != usual.shares[1]
    assert own.shares[0] == own.shares[1] != own.shares[2]
    assert own.rounds >= 4 * usual.rounds
