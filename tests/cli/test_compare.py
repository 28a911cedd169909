import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.recorded import HEADER, group, timed_alone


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
    assert "5 rows of the old run" in compare(cases(), cases()[:3], "--fail-on-regression=5").stderr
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
    assert "Only in" not in compare([old], [new]).stdout


def test_files_with_nothing_to_compare_get_one_line(compare):
    assert "no row in common" in compare(cases()[:1], cases()[1:], status=2).stderr
    assert "new: has no finished case" in compare(cases(), [], status=2).stderr
