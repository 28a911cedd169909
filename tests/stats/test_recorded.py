"""The statistics on real samples: some of the calibration's trials, whose truth is known."""

import json
import zipfile
from pathlib import Path

import pytest

import dlbench as api

TRUE = {"same": 1, "plus3": 33 / 32, "plus10": 35 / 32}


@pytest.fixture
def trials(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("recorded.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("machine", ["idle", "load"])
def test_intervals_hold_the_truth_and_verdicts_find_it(trials, machine):
    rows = [row for path in trials.glob(f"{machine}-*") for row in api.load(path)[1:]]
    assert len(rows) == 6
    assert sum(row["ratio_low"] <= TRUE[row["label"]] <= row["ratio_high"] for row in rows) >= 5
    called = [(row["label"], row["verdict"]) for row in rows]
    assert not {("same", "faster"), ("same", "slower")} & set(called)
    assert sum(verdict == "slower" for _, verdict in called) >= 2


def test_the_gate_passes_the_same_code_and_fails_a_planted_slowdown(trials, dlbench):
    dlbench.run("compare", "gate-old-0.jsonl", "gate-same-0.jsonl", "--fail-on-regression=5")
    words = ["gate-old-2.jsonl", "gate-slowed-2.jsonl", "--fail-on-regression=5", "--format=jsonl"]
    lines = dlbench.run("compare", *words, status=1).stdout.splitlines()
    assert [n for n, line in enumerate(lines) if json.loads(line)["regression"]] == [2]
