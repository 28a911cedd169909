"""The search on simulated times, and the command on a real repository with planted ones."""

import dataclasses
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.bisecting import timer as commit_bench
from dlbench.bisecting.search import Found, NoSlowdown, Range, Search, Untestable, find_slowdown


class Simulated:
    def __init__(self, times, noise, seed=0, broken=()):
        self.times, self.noise, self.broken = times, noise, broken
        self.random, self.runs = random.Random(seed), 0

    def run(self, old, new, cases):
        if {int(old), int(new)} & set(self.broken):
            raise Untestable("it does not build")
        self.runs += 1
        centres = {"flat": 0, "case": math.log(self.times[int(new)] / self.times[int(old)])}
        return {
            case: [self.random.gauss(centres[case], self.noise) for _ in range(5)]
            for case in cases or centres
        }

    def tell(self, old, new, logs, finding):
        pass

    def bisect(self):
        line = list(map(str, range(len(self.times))))
        slowdown = find_slowdown(self, line[0], line[-1], 0.05)
        if isinstance(slowdown, NoSlowdown):
            return slowdown
        return Search(self, slowdown, 0.05).first_slow(line)


def step(first_slow, factor=1.1, count=33):
    return [1 if n < first_slow else factor for n in range(count)]


@given(st.integers(1, 32), st.sets(st.integers(1, 31), max_size=12))
def test_it_names_the_commit_or_a_range_that_holds_it(first_slow, broken):
    outcome = Simulated(step(first_slow), 0.002, broken=broken).bisect()
    if broken & {first_slow - 1, first_slow}:
        assert str(first_slow) in outcome.commits
        assert set(map(int, outcome.commits[:-1])) <= broken
    else:
        assert outcome.commit == str(first_slow)


def test_noise_costs_samples_and_never_a_wrong_commit():
    runs = []
    for noise, least_found in [(0.005, 100), (0.05, 90), (0.2, 0)]:
        benches = [Simulated(step(1 + seed % 32), noise, seed) for seed in range(100)]
        outcomes = [bench.bisect() for bench in benches]
        found = {
            seed: outcome.commit
            for seed, outcome in enumerate(outcomes)
            if isinstance(outcome, Found)
        }
        assert all(commit == str(1 + seed % 32) for seed, commit in found.items())
        assert len(found) >= least_found
        runs.append(sum(bench.runs for bench in benches))
    assert runs[1] > 2 * runs[0]


def test_other_histories():
    assert Simulated(step(9, 1.01), 0.005).bisect() == NoSlowdown([])
    assert Simulated(step(9, 1.0), 0.5).bisect().unclear
    twice = [a * b for a, b in zip(step(5), step(20, 2), strict=True)]
    assert Simulated(twice, 0.005).bisect().commit == "5"
    for noise in (1e-5, 0.01):
        assert isinstance(Simulated([1.004**n for n in range(33)], noise).bisect(), Range)


@pytest.fixture
def history(repository, monkeypatch):
    """The workers are real, but a commit's time is the number in its file `cost`."""
    real = commit_bench.summarise

    def planted(group):
        old, new = real(group)
        costs = [int(repository.git("show", f"{own.entry.revision}:cost")) for own in (old, new)]
        logs = [math.log(costs[1] / costs[0]) + own for own in (-1e-3, 0, 0, 0, 1e-3)]
        return [old, dataclasses.replace(new, log_ratios=logs)]

    monkeypatch.setattr(commit_bench, "summarise", planted)
    bench = "import shop\ndef benchmark(case):\n    return shop.work"
    repository.commit({"bench.py": bench, "shop.py": "work = int", "cost": "10"})
    repository.git("tag", "good")
    return repository


def bisect(dlbench, *words, status, bad="HEAD"):
    command = ["micro", "bench.py", "--budget=0.01", "--replicates=1", "--threads=1"]
    return dlbench.run("bisect", "good", bad, *words, "--", *command, status=status)


def test_it_skips_broken_commits_and_looks_inside_a_merge(dlbench, history):
    history.git("checkout", "--quiet", "-b", "feature")
    history.commit({"a": ""})
    slow = history.commit({"cost": "11"}, "Check the input")
    history.commit({"b": ""})
    history.git("checkout", "--quiet", "main")
    for files in [{"c": ""}, {"shop.py": "work ="}, {"shop.py": "work = int", "unbuilt": ""}]:
        history.commit(files)
    history.git("rm", "unbuilt")
    history.commit({})
    history.git("merge", "--no-edit", "feature")
    before = history.state()
    done = bisect(dlbench, "--build=test ! -e unbuilt", status=0)
    assert done.stdout.splitlines()[-1] == slow
    assert "(Check the input) is the first slow commit" in done.stdout
    assert done.stderr.count("skipped") == 2
    assert history.state() == before
    assert not list(history.temporary.iterdir())
    assert not (history.folder / "results").exists()


def test_a_range_or_no_regression(dlbench, history):
    good = history.commit({})
    history.commit({"shop.py": "import absent"})
    last = history.commit({"shop.py": "work = int", "cost": "12"})
    assert bisect(dlbench, status=1).stdout.splitlines()[-1] == f"{good}..{last}"
    assert bisect(dlbench, status=1, bad=good).stdout.startswith("No regression")
    assert "No module named 'absent'" in bisect(dlbench, status=2, bad="HEAD~").stderr


def test_it_starts_from_the_merge_base(dlbench, history):
    history.git("checkout", "--quiet", "-b", "release")
    history.commit({"fix": ""})
    history.git("tag", "--force", "good")
    history.git("checkout", "--quiet", "main")
    slow = history.commit({"cost": "12"})
    history.commit({})
    done = bisect(dlbench, status=0)
    assert done.stdout.splitlines()[-1] == slow
    assert "against its merge base with good" in done.stderr


def test_a_change_to_compiled_code_needs_a_build(dlbench, history):
    history.commit({"fast.c": "int a;"})
    assert "changes compiled code (fast.c)" in bisect(dlbench, status=2).stderr


def test_refusals(dlbench, history):
    history.commit({})
    for words, message in [
        ("HEAD good -- micro bench.py", "name the older, faster revision first"),
        ("HEAD main -- micro bench.py", "are the same commit"),
        ("HEAD HEAD -- micro bench.py", "are the same commit"),
        ("good v9 -- micro bench.py", "has no revision 'v9'"),
        ("good . -- micro bench.py", "commit your edits"),
        ("good HEAD micro bench.py", "put -- before"),
        ("good HEAD", "name the benchmark after --"),
        ("good HEAD -- micro bench.py --revision a,b", "decides --revision itself"),
        ("good HEAD -- micro absent.py", "absent.py"),
    ]:
        assert message in dlbench.refusal("bisect", *words.split())
