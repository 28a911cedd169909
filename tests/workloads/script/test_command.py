import json
import re
from pathlib import Path

import psutil
import pytest

from tests.running import ROOT, contestant, wait_until

SOURCE = """
def benchmark(case):
    if case.n == 1:
        raise NotImplementedError("not for 1")
    return lambda: 12 // (case.n - 2)

def expected(case):
    return 12
"""
LOGGING = """
import os
def benchmark(case):
    with open("log", "a") as file:
        print(case.label, os.getpid(), hash("text"), file=file)
    return lambda: None
"""


@pytest.fixture
def own(dlbench):
    def run(source, *words, status=0):
        (dlbench.folder / "own.py").write_text(source)
        return dlbench.rows("own.py", *words, status=status)

    return run


def test_each_case_is_checked_and_fails_alone_with_its_line(own):
    rows = own(SOURCE, "--param=n=1,2,3,4", "--framework=numpy", status=1)
    assert [row["status"] for row in rows] == ["unsupported", "crash", "ok", "wrong-result"]
    assert rows[1]["reason"].startswith("own.py:5: ZeroDivisionError")
    assert (rows[2]["n"], rows[2]["verified"]) == (3, True)


@pytest.mark.parametrize(("start", "imports"), [("fresh", 6), ("fork", 2)])
def test_replicates_are_processes_and_two_sides_never_share_a_parent(dlbench, own, start, imports):
    dlbench.variables["PYTHONHASHSEED"] = "random"
    rows = own(LOGGING, "--framework=a=numpy,b=numpy", f"--start={start}", "--replicates=3")
    assert [(row["status"], row["verified"]) for row in rows] == [("ok", False)] * 2
    _, pids, hashes = zip(*map(str.split, (dlbench.folder / "log").open()), strict=True)
    assert (len(set(pids)), len(set(hashes))) == (6, imports)
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_forked_worker_computes_on_all_of_its_threads(dlbench, framework):
    contestant(framework)
    words = ["--shape=300x300x300", f"--framework={framework}", "--start=fork"]
    [row] = dlbench.rows("gemm", *words, "--threads", str(min(2, psutil.cpu_count())))
    assert row["verified"]


def test_the_files_own_functions_can_be_pickled(own):
    source = "import pickle\ndef benchmark(case):\n    return lambda: pickle.dumps(benchmark)"
    assert own(source, "--framework=numpy", "--replicates=1")[0]["status"] == "ok"


def test_a_forked_worker_that_dies_is_explained_and_replaced(dlbench):
    broken = dlbench.numpy_with("if a.shape[0] == 13: ctypes.string_at(0)")
    words = ["--shape=13x8x8,8x8x8", "--framework", broken, "--start=fork"]
    bad, good = dlbench.rows("gemm", *words, status=1)
    assert ("SIGSEGV" in bad["reason"], good["status"]) == (True, "ok")


def test_forked_workers_die_with_a_killed_coordinator(dlbench):
    (dlbench.folder / "own.py").write_text(LOGGING)
    process = dlbench.start("micro", "own.py", "--framework=numpy", "--start=fork", "--budget=99")
    wait_until((dlbench.folder / "log").exists)
    children = psutil.Process(process.pid).children()
    process.kill()
    assert len(children) == 12  # With the fork server and the guard.
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children)
    )


SWITCHING = """
import fractions
def benchmark(case):
    fractions.seen = [*getattr(fractions, "seen", []), case.n]
    return lambda: fractions.seen
def expected(case):
    return [case.n]
"""


@pytest.mark.parametrize("words", [[], ["--versus=n"], ["--versus=n", "--start=fork"]])
def test_no_row_sees_what_another_did_to_a_library(own, words):
    rows = own(SWITCHING, "--param=n=1,2", "--framework=numpy", *words)
    assert [row["verified"] for row in rows] == [True, True]


def test_threads_are_read_back_after_the_files_set_up(own):
    source = """
import threadpoolctl
def benchmark(case):
    threadpoolctl.threadpool_limits(2)
    return int
"""
    [row] = own(source, "--framework=numpy")
    assert row["threads"] == 2
    assert "own.py changed the threads from 1 to 2" in row["warnings"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pool_runs_the_files_functions_and_leaves_no_semaphore(dlbench, own, method):
    source = """
import multiprocessing
def double(n):
    return 2 * n
def benchmark(case):
    context = multiprocessing.get_context(case.method)
    pool, lock = context.Pool(1), context.Lock()
    open("lock", "w").write(lock._semlock.name[1:])
    return lambda: lock and pool.map(double, [1, 2])
def expected(case):
    return [2, 4]
if __name__ == "__main__":
    raise SystemExit("run as a script")
"""
    [row] = own(source, f"--param=method={method}", "--framework=numpy", "--timeout=100")
    assert row["verified"]
    assert not Path("/dev/shm/sem." + (dlbench.folder / "lock").read_text()).exists()


def test_a_packages_file_may_parse_its_arguments_and_import_its_neighbours(dlbench):
    (folder := dlbench.folder / "outer/inner").mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("SIZE = 3")
    (folder / "__init__.py").touch()
    (folder / "own.py").write_text(
        "import argparse\nfrom .. import SIZE\nargparse.ArgumentParser().parse_args()\n"
        "benchmark = lambda case: lambda: SIZE\nexpected = lambda case: 3"
    )
    assert dlbench.rows("outer/inner/own.py", "--framework=numpy")[0]["verified"]


def test_what_the_file_prints_is_shown_once_and_without_a_traceback(dlbench, own):
    source = """
def benchmark(case):
    print("set up", case.n)
    if case.n == 2:
        raise MemoryError
    return lambda: print("called \\x1b")
"""
    own(source, "--param=n=1,2", "--framework=numpy", "--replicates=2", status=1)
    shown = re.findall(r"own.py \(numpy\): (.*)", dlbench.stderr)
    assert shown == ["set up 1", "called", "set up 2"]


def test_a_setup_gives_each_call_arguments_which_expected_may_take(own):
    source = """
import numpy as np
def benchmark(case):
    random, cache, x = np.random.default_rng(0), {}, np.ones(4)
    return {
        "in_place": (lambda: (random.random(4),), lambda x: np.negative(x, x) is x and None),
        "cached": (lambda: (random.random(4),), lambda x: cache.setdefault(0, -x)),
        "no_tuple": (lambda: x, np.negative),
    }[case.way]
def expected(case, x):
    return -x
"""
    rows = own(source, "--param=way=in_place,cached,no_tuple", "--framework=numpy", status=1)
    assert [row["status"] for row in rows] == ["ok", "wrong-result", "crash"]
    assert rows[0]["verified"]
    assert "its first call was right" in rows[1]["reason"]
    assert "as a tuple" in rows[2]["reason"]


def test_narrow_unreadable_and_lazy_results_are_each_named(own):
    source = """
import numpy as np
def benchmark(case):
    lazy = (n for n in [1])
    narrow = np.linspace(1, 2, 9).astype("f2")
    return lambda: {"narrow": narrow, "lazy": lazy}.get(case.way, object())
def expected(case):
    return object() if case.way == "opaque" else np.linspace(1, 2, 9)
"""
    narrow, opaque, lazy = own(
        source, "--param=way=narrow,opaque,lazy", "--framework=numpy", status=1
    )
    assert (narrow["dtype"], narrow["verified"]) == ("float16", True)
    assert (opaque["status"], opaque["verified"]) == ("ok", False)
    assert "not comparable" in opaque["warnings"]
    assert "own.py: the call returns a lazy generator" in lazy["reason"]


def test_detect_sizes_the_run_from_a_pilot(dlbench):
    (dlbench.folder / "own.py").write_text(
        "import time\nbenchmark = lambda _: lambda: time.sleep(0.01)"
    )
    result = dlbench.run("micro", "own.py", "--framework=numpy", "--detect=50", "--format=jsonl")
    [count] = re.findall(r"to find 50%, taking (\d+) replicates", result.stderr)
    assert json.loads(result.stdout)["replicates"] == int(count) >= 5


def test_the_manuals_own_benchmark_runs(own):
    contestant("torch")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-code.md").read_text(), re.S)
    source, with_setup = (block for block in blocks if "def benchmark" in block)
    assert own(with_setup, "--framework=numpy")[0]["verified"]
    rows = own(source, "--param=size=32", "--framework=numpy,torch", "--replicates=1")
    assert [row["verified"] for row in rows] == [True, True]


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("x = 1", [], "must define benchmark(case)"),
        ("\ndef benchmark(:", [], "own.py:2:"),
        (SOURCE, ["--param=ratio=1"], "ratio is taken"),
        (SOURCE, ["--param=n"], "name=VALUE"),
        (SOURCE, ["--detect=3", "--budget=1"], "--detect: it chooses the budget"),
    ],
)
def test_bad_input_gets_one_line(dlbench, source, words, cause):
    (dlbench.folder / "own.py").write_text(source)
    assert cause in dlbench.refusal("micro", "own.py", *words)


def test_by_default_both_sides_of_a_replicate_are_forks_of_one_import_for_all_cases(dlbench, own):
    dlbench.variables["PYTHONHASHSEED"] = "random"
    own(LOGGING, "--framework=a=numpy,b=numpy", "--replicates=3", "--param=n=1,2")
    _, pids, hashes = zip(*map(str.split, (dlbench.folder / "log").open()), strict=True)
    assert (len(set(pids)), sorted(map(hashes.count, set(hashes)))) == (12, [4, 4, 4])
