"""`judge` on a folder of problems."""

import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlbench as package
from dlbench.errors import InputError
from dlbench.stats.intervals import Estimate, mean_of_ratios
from dlbench.workloads.judge import folders

PROBLEM = """
import numpy as np
size = 50
reference = lambda x: x * {factor}
get_inputs = lambda: [np.random.randn(size)]
"""
QUICK = {"budget": 0.01, "replicates": 2, "threads": 1}
WORDS = [f"--{name}={value}" for name, value in QUICK.items()]


def write(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.fixture
def problems(dlbench, monkeypatch):
    monkeypatch.chdir(dlbench.folder)
    files = {
        "Set/level1/2_double.py": PROBLEM.format(factor=2),
        "Set/level1/10_triple.py": PROBLEM.format(factor=3).replace("size", "length"),
        "Set/level2/2_halve.py": PROBLEM.format(factor=0.5),
        "Set/level2/3_broken.py": "def get_inputs(:",
        "Set/level1/__init__.py": "",
        "Set/level2/helper.py": "size = 1",
        "mine/level1/2_double.py": "candidate = lambda x: x + x",
        "mine/level1/10_triple.py": "candidate = lambda x: x + x",
        "mine/level2/3_broken.py": "candidate = abs",
        "mine/notes.py": "",
        "run/level_1_problem_2_sample_0_kernel.py": "import os\nos.abort()",
        "run/level_1_problem_10_sample_0_kernel.py": "candidate = lambda x: 3 * x",
        "run/level_2_problem_2_sample_0_kernel.py": "candidate = lambda x: x / 2",
    }
    write(dlbench.folder, files)


def test_each_failure_costs_one_row_and_the_summary_counts_all_problems(dlbench, problems):
    results = package.run("judge Set mine run", param={"size": 7}, **QUICK)
    assert [(row["problem"], row.get("size")) for row in results.rows[::3]] == [
        ("level1/2_double.py", 7),
        ("level1/10_triple.py", None),
        ("level2/2_halve.py", 7),
        ("level2/3_broken.py", None),
    ]
    assert [row["status"] for row in results.rows[1::3]] == [
        "ok",
        "wrong-result",
        "unavailable",
        "crash",
    ]
    assert [row["status"] for row in results.rows[2::3]][:3] == ["crash", "ok", "ok"]
    mine, run = results.summary
    assert list(mine) == [
        "label",
        "problems",
        "right",
        "fast_1",
        "fast_2",
        "ratio",
        "ratio_low",
        "ratio_high",
    ]
    assert [(one["label"], one["problems"], one["right"]) for one in (mine, run)] == [
        ("mine", 4, 0.25),
        ("run", 4, 0.5),
    ]
    ratios = [row["ratio"] for row in results.rows[2::3] if row["ratio"]]
    assert run["ratio"] == pytest.approx(math.sqrt(math.prod(ratios)))
    assert run["ratio_low"] < run["ratio"] < run["ratio_high"]
    assert "run is right in 2 of 4 problems" in " ".join(str(results).split())
    page = dlbench.run("report", results.path, "--format=html").stdout
    assert "Over all problems" in page
    assert "fast_2" in page


def test_it_resumes_and_a_suite_finds_its_folders(dlbench, problems):
    (dlbench.folder / "suite.toml").write_text('[[benchmark]]\njudge = "Set"\ncandidate = ["mine"]')
    words = ["run", "suite.toml", *WORDS, "--output=a.jsonl"]
    assert "no problem has 1 of its files, such as notes.py" in dlbench.run(*words, status=1).stderr
    lines = Path("a.jsonl").read_text().splitlines(keepends=True)
    Path("a.jsonl").write_text("".join(lines[:2]))
    assert "has 1 of 4 groups" in dlbench.run(*words, "--resume", status=1).stderr
    again = Path("a.jsonl").read_text().splitlines(keepends=True)
    assert again[:2] == lines[:2]
    assert [json.loads(line)["id"] for line in again[1:]] == [
        json.loads(line)["id"] for line in lines[1:]
    ]


def test_an_edited_candidate_is_named_on_resuming(dlbench, problems):
    words = ["judge", "Set/level1", "mine/level1", *WORDS, "--output=a.jsonl", "--resume"]
    dlbench.run(*words, status=1)
    Path("mine/level1/10_triple.py").write_text("candidate = lambda x: 3 * x")
    assert "the file of level1 for level1/problem=10_triple.py/" in dlbench.refusal(*words)


def test_a_ratio_without_an_interval_leaves_the_mean_without_one():
    parts = [Estimate(0.5, 0.4, 0.625), Estimate(0.5, None, None)]
    assert mean_of_ratios(parts) == Estimate(pytest.approx(0.5), None, None)


def test_bad_folders_are_refused(dlbench, problems):
    write(dlbench.folder, {"other/a.py": "", "empty/a.txt": ""})
    for words, cause in [
        (["Set"], "name at least one folder"),
        (["Set", "nowhere"], "nowhere: No such file"),
        (["Set", "empty"], "empty: it has no Python file"),
        (["Set", "other"], "none of its files belongs to a problem"),
        (["Set", "other/a.py"], "takes folders of candidates"),
        (["Set", "mine", "mine"], "mine comes twice"),
        (["Set", "mine", "--param=sise=3"], "did you mean size"),
        (["other", "mine"], "it must define"),
    ]:
        assert cause in dlbench.refusal("judge", *words)


def test_samples_are_contestants_and_a_level_may_be_the_folder(dlbench, problems):
    write(dlbench.folder, {"run/level_1_problem_2_sample_1_kernel.py": ""})
    os.symlink("..", "Set/level1/loop")
    assert len(folders.python_files(Path("Set"))) == 5
    os.unlink("Set/level1/loop")
    level = folders.python_files(Path("Set/level1"))
    found = folders.contestants_in([Path("run")], level, [], lambda note: None)
    assert {label: list(files) for label, files in found.items()} == {
        "run sample 0": ["2_double.py", "10_triple.py"],
        "run sample 1": ["2_double.py"],
    }
    write(dlbench.folder, {"run/2_double.py": ""})
    with pytest.raises(InputError, match=r"are both for 2_double\.py"):
        folders.contestants_in([Path("run")], level, [], print)


@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(1, 3)), min_size=1, max_size=9))
def test_a_mean_of_ratios_is_no_wider_than_its_widest_part(parts):
    mean = mean_of_ratios([Estimate(value, value / width, value * width) for value, width in parts])
    assert mean.value == pytest.approx(math.prod(value for value, _ in parts) ** (1 / len(parts)))
    widest = max(width for _, width in parts)
    assert widest ** (1 / len(parts)) * 0.999 < mean.high / mean.value < widest * 1.001


BUILDS = """
import os, pathlib, time  # It stands for a user of cpp_extension.
built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "mine")
assert not (built / "lock").exists()
if not built.exists():
    built.mkdir(parents=True)
    (built / "lock").touch()
    print("{name}", file=open("log", "a"), flush=True)
    deadline = time.monotonic() + 20
    while len(open("log").readlines()) < 2:
        assert time.monotonic() < deadline, "the other build has not begun"
    (built / "lock").unlink()
candidate = lambda x: x * {factor}
"""


def test_builds_run_ahead_together_and_are_kept_between_runs(dlbench, problems, monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one processor")
    monkeypatch.setenv("DLBENCH_CACHE", str(cache := dlbench.folder / "cache"))
    names = {"2_double.py": 2, "10_triple.py": 3}
    write(Path("built"), {name: BUILDS.format(name=name, factor=n) for name, n in names.items()})
    for _ in range(2):
        dlbench.run("judge", "Set/level1", "built", *WORDS)
        assert sorted(Path("log").read_text().split()) == sorted(names)
        for folder in cache.glob("entry-*/mine"):
            (folder / "lock").touch()
