import sys

import pytest

from dlbench.engine.replication import plan_replication
from dlbench.engine.schedule.group import measure_in_turn
from dlbench.options import Given
from dlbench.results.reader import ResultFile
from dlbench.workloads import registry
from dlbench.workloads.benchmark import Planning
from tests.running import contestant


@pytest.fixture
def plan(dlbench):
    contestant("torch")
    (file := dlbench.folder / "own.py").write_text("def benchmark(case): ...")
    other = dlbench.python_with("", sys.executable)

    def planned(name, **options):
        benchmark = registry.require_benchmark("micro", name.format(file=file))
        given = {key: Given([str(value).format(other=other)]) for key, value in options.items()}
        return plan_replication(benchmark.plan(benchmark.read(given), Planning())[0])

    return planned


@pytest.mark.parametrize(
    ("name", "options", "most", "origins"),
    [
        ("gemm", {"framework": "numpy,torch"}, 6, 3),
        ("gemm", {"framework": "numpy,torch", "margin": 0.5}, 4, None),
        ("gemm", {"framework": "numpy,torch", "replicates": 5}, 5, None),
        ("gemm", {"framework": "a=torch,b=torch@{other}"}, 4, None),
        ("{file}", {"framework": "a=torch,b=torch"}, 12, 4),
        ("{file}", {"framework": "a=torch,b=torch", "start": "fresh"}, 4, None),
        ("{file}", {"framework": "a=torch,b=torch@{other}"}, 4, None),
        ("{file}", {"framework": "a=numpy,b=numpy@{other}"}, 12, None),
    ],
)
def test_replicates_share_a_process_only_where_its_bias_is_harmless(
    plan, name, options, most, origins
):
    replication = plan(name, **options)
    assert (replication.policy.most_replicates, replication.origins) == (most, origins)


@pytest.mark.parametrize(
    ("options", "is_shared"),
    [
        ({"framework": "numpy,torch", "replicates": 3}, True),
        ({"framework": "numpy,torch", "replicates": 5}, False),
        ({"framework": "numpy,torch", "replicates": 3, "margin": 1}, False),
        ({"framework": "numpy,torch", "replicates": 3, "start": "fresh"}, False),
        ({"framework": "a=torch,b=torch@{other}", "replicates": 3}, False),
    ],
)
def test_only_a_few_replicates_of_different_frameworks_share_an_import(plan, options, is_shared):
    assert plan("gemm", **options).shares_import == is_shared


@pytest.mark.slow
def test_a_fork_has_the_memory_of_a_new_process(dlbench):
    contestant("torch")
    words = ["fcn5", "--framework=torch", "--batch-size=4", "--mode=infer"]
    fresh, fork = (
        dlbench.rows_of("macro", *words, f"--start={start}")[0]["peak_resident_bytes"]
        for start in ("fresh", "fork")
    )
    assert fork == pytest.approx(fresh, rel=0.05)


def test_slow_calls_and_slow_set_ups_get_no_extra_replicates(plan):
    replication = plan("{file}", framework="numpy")
    costs = [(1e-3, 0.01), (0.1, 0.01), (1e-3, 5)]
    assert [replication.policy.affordable(1, *cost) for cost in costs] == [12, 4, 4]


def test_neighbouring_groups_take_turns():
    class Run:
        def __init__(self, name):
            self.name = name

        def replicates(self):
            for _ in self.name:
                yield order.append(self.name)

        def record(self):
            return self.name

    order = []
    assert measure_in_turn([Run("aaa"), Run("bb")]) == ["aaa", "bb"]
    assert order == ["aaa", "bb", "aaa", "bb", "aaa"]


def test_a_default_run_reloads_its_cases_in_three_processes(dlbench):
    words = ["--shape=8x8x8,9x9x9", "--framework=numpy", "--threads=1", "--output=r.jsonl"]
    dlbench.run("micro", "gemm", *words)
    groups = list(ResultFile(dlbench.folder / "r.jsonl", pytest.fail).groups())
    assert [(group.origins, group.reloaded, group.rows[0].verified) for group in groups] == [
        (3, True, True)
    ] * 2
