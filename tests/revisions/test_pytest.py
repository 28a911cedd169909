"""Tests that were written for pytest-benchmark, under `dlbench pytest`."""

import importlib.metadata
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest_benchmark.stats import Stats as PeerStats

import dlbench as package
from dlbench.worker.pytests.stats import Stats
from tests.running import QUICK

SETTINGS = """
    [pytest]
    addopts = --benchmark-skip --benchmark-sort mean --benchmark-autosave -n 2 --strict-markers
    required_plugins = pytest-benchmark
    filterwarnings = error
    pythonpath = .
"""
CONFTEST = """
    import os, pathlib, pytest

    @pytest.fixture(scope="session")
    def numbers():
        yield [3, 1, 2]
        pathlib.Path(os.environ["TORN_DOWN"], str(os.getpid())).touch()

    def pytest_benchmark_update_json(config, benchmarks, output_json):
        pass
"""
SOUND = """
    import signal, pytest

    @pytest.mark.benchmark(group="sorts", min_rounds=2)
    @pytest.mark.parametrize("reverse", [False, True])
    def test_sorted(benchmark, numbers, reverse, tmp_path, monkeypatch):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)  # Only the main thread may.
        benchmark.extra_info["group"] = benchmark.group
        assert benchmark(sorted, numbers, reverse=reverse) == ([3, 2, 1] if reverse else [1, 2, 3])
        assert benchmark.stats["min"] <= benchmark.stats.stats.median

    class TestPedantic:
        def test_setup(self, benchmark, numbers):
            events = []

            def setup():
                events.append("setup")
                return (list(numbers),), {}

            def pop(own):
                return own.pop(0)

            counts = {"rounds": 2, "warmup_rounds": 1}
            first = benchmark.pedantic(pop, setup=setup, teardown=events.append, **counts)
            assert (first, events) == (3, ["setup", [1, 2]] * 3)

        def test_once(self, benchmark):
            assert benchmark.pedantic(["only"].pop) == "only"

        def test_iterations(self, benchmark):
            calls = []
            benchmark.pedantic(calls.append, args=(1,), rounds=2, iterations=5)
            assert len(calls) == 11

    def test_decorator(benchmark):
        @benchmark
        def result():
            return 1

    @pytest.mark.skip(reason="no GPU")
    def test_skipped(benchmark):
        pass
"""
FAULTY = """
    import os

    def test_wrong(benchmark):
        assert benchmark(int) == 1

    def test_raises(benchmark):
        benchmark(int, "x")

    def test_dies(benchmark):
        benchmark(os._exit, 3)

    def test_no_fixture(benchmark, absent):
        pass

    def test_lazy(benchmark):
        benchmark(map, int, "12")

    def test_unused(benchmark):
        pass

    def test_after(benchmark):
        assert benchmark(int) == 0

    def test_no_benchmark():
        assert False
"""


@pytest.fixture
def project(dlbench, repository, tmp_path):
    repository.torn_down = tmp_path / "torn down"
    repository.torn_down.mkdir()
    dlbench.variables["TORN_DOWN"] = str(repository.torn_down)
    files = {"pytest.ini": SETTINGS, "Tests/conftest.py": CONFTEST, "Tests/test_sound.py": SOUND}
    repository.write(files)
    return repository


def test_they_run_unchanged(dlbench, project):
    rows = dlbench.rows_of("pytest", "Tests", "--replicates=2")
    assert {row["test"]: (row["status"], row["verified"]) for row in rows} == {
        "test_sorted[False]": ("ok", True),
        "test_sorted[True]": ("ok", True),
        "TestPedantic::test_setup": ("ok", True),
        "TestPedantic::test_once": ("ok", True),
        "TestPedantic::test_iterations": ("ok", True),
        "test_decorator": ("ok", False),
        "test_skipped": ("unsupported", False),
    }
    assert (rows[0]["kind"], rows[0]["replicates"]) == ("pytest", 2)
    assert rows[3]["samples"] >= 4
    assert len(list(project.torn_down.iterdir())) == 2
    assert not list(project.folder.glob(".*[kc][sh]*"))  # Neither .benchmarks nor .pytest_cache.
    assert not list(project.temporary.iterdir())


def test_they_pass_under_pytest_benchmark_itself(project, monkeypatch):
    """Which shows that the tests above expect what it does, and that dlbench stays out of it."""
    monkeypatch.setenv("TORN_DOWN", str(project.torn_down))
    words = ["-n0", "--benchmark-only", "--benchmark-max-time=0.001", "--benchmark-json=own.json"]
    subprocess.run([sys.executable, "-m", "pytest", *words], cwd=project.folder, check=True)
    assert len(json.loads((project.folder / "own.json").read_text())["benchmarks"]) == 6
    assert not importlib.metadata.distribution("dlbench").entry_points.select(group="pytest11")


def test_a_fixture_that_is_asked_for_late(dlbench, repository):
    tests = """
        import pytest

        @pytest.fixture
        def timer(request):
            return request.getfixturevalue("benchmark")

        def test_late(request):
            assert request.getfixturevalue("benchmark")(int) == 0

        def test_through_another(timer):
            assert timer(int) == 0

        def test_no_benchmark(request):
            assert not request.getfixturevalue("tmp_path")
    """
    repository.write({"test_speed.py": tests})
    rows = dlbench.rows_of("pytest", "test_speed.py")
    assert [(row["test"], row["verified"]) for row in rows] == [
        ("test_late", True),
        ("test_through_another", True),
    ]


def test_what_keeps_benchmarks_out_of_usual_runs_lets_them_run(dlbench, repository):
    conftest = """
        import pytest

        def pytest_collection_modifyitems(config, items):
            for item in [] if config.getoption("--benchmark-only") else items:
                item.add_marker(pytest.mark.skip)
    """
    tests = """
        import pytest

        @pytest.mark.benchmark
        def test_marked(benchmark):
            benchmark(int)

        @pytest.mark.gpu
        def test_other(benchmark):
            benchmark(int)
    """
    options = "-m 'not benchmark and not gpu' --benchmark-compare-fail min:5% mean:1%"
    settings = f"[pytest]\nmarkers = gpu\naddopts = {options}"
    repository.write({"conftest.py": conftest, "test_speed.py": tests, "pytest.ini": settings})
    [row] = dlbench.rows_of("pytest", "test_speed.py")
    assert (row["test"], row["status"]) == ("test_marked", "ok")
    assert "not gpu' leaves out 1" in dlbench.stderr
    assert "not gpu' leaves out 1" in dlbench.refusal("pytest", "test_speed.py::test_other")
    assert dlbench.rows_of("pytest", "test_speed.py", "-m", "gpu")[0]["test"] == "test_other"


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=30))
def test_the_statistics_are_pytest_benchmarks(times_s):
    theirs = PeerStats()
    for time_s in times_s:
        theirs.update(time_s)
    ours = Stats(times_s, 1, {"name": "test"})
    assert ours.stats.as_dict() == pytest.approx(theirs.as_dict())
    assert ours["iqr_outliers"] == ours.as_dict()["stats"]["iqr_outliers"] == theirs.iqr_outliers


def test_a_failing_test_costs_no_other(dlbench, project):
    project.write({"test_faulty.py": FAULTY, "test_broken.py": "\nimport absent"})
    rows = dlbench.rows_of(
        "pytest", "test_faulty.py", "test_broken.py", "-k", "not sound", status=1
    )
    expected = [
        ("wrong-result", "test_faulty.py:5: AssertionError: assert 0 == 1"),
        ("crash", "test_faulty.py:8: ValueError"),
        ("crash", "the worker exited with status 3"),
        ("crash", "test_faulty.py: there is no fixture 'absent'"),
        ("unsupported", "the call returns a lazy map"),
        ("unsupported", "the test timed nothing"),
        ("ok", ""),
        ("crash", "test_broken.py:2: ModuleNotFoundError: No module named 'absent'"),
    ]
    for row, (status, reason) in zip(rows, expected, strict=True):
        assert (row["status"], (row["reason"] or "")[: len(reason)]) == (status, reason)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        ({}, ["absent.py"], "absent.py: no such file or folder"),
        ({}, ["Tests", "-k", "nothing"], "no test has the benchmark fixture and matches 'nothing'"),
        ({}, ["Tests", "-k", "a and"], "pytest: Wrong expression passed to '-k'"),
        ({}, ["Tests/test_sound.py::test_absent"], "pytest: not found"),
        ({"test_a.py": "def f(:"}, ["test_a.py"], "test_a.py:1: invalid syntax"),
        ({"conftest.py": "\n1 / 0"}, ["Tests"], "conftest.py:2: ZeroDivisionError"),
        ({"pytest.ini": "[pytest]\naddopts = --what"}, ["Tests"], "unrecognized arguments: --what"),
    ],
)
def test_refusals(dlbench, project, files, words, message):
    project.write(files)
    assert message in dlbench.refusal("pytest", *words)


@pytest.mark.parametrize(
    ("folder", "mode"),
    [
        ("tests", "prepend"),
        pytest.param("tests", "importlib", marks=pytest.mark.slow),
        pytest.param("shop/tests", "prepend", marks=pytest.mark.slow),
        pytest.param("shop/tests", "importlib", marks=pytest.mark.slow),
    ],
)
def test_revisions(repository, monkeypatch, folder, mode):
    """The tests, their conftest.py and a new helper are the working tree's."""
    old = {f"{folder}/{name}.py": "raise SystemExit" for name in ("test_speed", "conftest")}
    settings = f"[pytest]\naddopts = --import-mode={mode}"
    repository.commit({**old, "shop/__init__.py": "price = 1", "pytest.ini": settings})
    tests = """
        import shop
        from .helper import double

        def test_price(benchmark, factor):
            assert benchmark(double, shop.price * factor) > 0

        def test_new(benchmark):
            assert benchmark(shop.new) == 0
    """
    repository.write(
        {
            "shop/__init__.py": "price, new = 2, int",
            f"{folder}/__init__.py": "",
            f"{folder}/helper.py": "def double(x):\n    return 2 * x",
            f"{folder}/conftest.py": "import pytest\n@pytest.fixture\ndef factor():\n    return 10",
            f"{folder}/test_speed.py": tests,
        }
    )
    before = repository.state()
    monkeypatch.chdir(repository.folder)
    quick = {name[2:]: value for name, value in zip(QUICK[::2], QUICK[1::2], strict=True)}
    results = package.run(f"pytest {folder}", revision=["main", "."], verbose=True, **quick)
    assert [row["status"] for row in results.rows] == ["ok", "ok", "crash", "ok"], results
    text = " ".join(str(results).split())
    assert "it returned 40 instead of 20" in text
    assert f"'main' lacks {folder}/helper.py" in text
    assert repository.state() == before
