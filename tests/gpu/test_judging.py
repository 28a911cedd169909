"""`judge` and the kernels' defaults on a GPU, with NumPy posing on the doubles."""

from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.variables import worker_variables
from dlbench.specs.judge import Sharing, Slot
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.judge.oracle import Study
from dlbench.worker.operations.oracle import StudyProblem
from dlbench.workloads.judge.oracle import Oracle
from tests.gpu.test_device_time import planned

PROBLEM = """
import ctypes, time
import numpy as np
def launch(duration_ns):
    ctypes.CDLL("libcuda.so.1").double_launch(ctypes.c_size_t(1), ctypes.c_int64(duration_ns))
reference = lambda x: (launch(2000), x + 1)[1]
get_inputs = lambda: [np.random.randn(64)]
"""


def test_device_time_is_the_default_and_must_bear_out_by_the_outer_clock(dlbench, posing_numpy):
    sources = {
        "problem": PROBLEM,
        "quick": "candidate = lambda x: (launch(1000), x + 1)[1]",
        "on_the_host": "candidate = lambda x: (launch(10), time.sleep(0.02), x + 1)[2]",
    }
    for name, source in sources.items():
        (dlbench.folder / f"{name}.py").write_text(source)
    words = ["--device=cuda:0", "--framework", posing_numpy(), "--replicates=2"]
    _, quick, hidden = dlbench.rows_of(
        "judge", *(f"{n}.py" for n in sources), *words, status=(1, 2)
    )
    assert (quick["metric"], quick["cache"], round(quick["ratio"], 3)) == ("device", "cold", 0.5)
    assert (hidden["status"], hidden["ratio"]) == ("unavailable", None)
    assert "by dlbench's own clock" in hidden["reason"]
    assert "go through the host" in dlbench.run("report", *dlbench.folder.glob("results/*")).stdout


class Answering:
    pid = 0

    def __init__(self, refusal=""):
        self.refusal, self.process = refusal, self

    def worker(self, key):
        return self

    def ask(self, request, timeout_s):
        if isinstance(request, StudyProblem):
            return Study([Slot("x", "torch", (1,), (4,), "float32")], 0, "", [])
        if not hasattr(request, "on_gpu"):
            return self.refusal
        if request.on_gpu:
            return self.refusal or Sharing(0, 0, 1, handle="00")
        return Sharing(0, 0, 1, path="host")


def test_where_either_side_cannot_share_it_says_so_and_goes_through_the_host():
    for exporting, opening in [("", ""), ("no export", ""), ("", "no opening")]:
        key = WorkerKey(None, WorkerSetup("cuda:0"), 0)
        oracle = Oracle(None, Answering(exporting), key, ["torch"])
        oracle.connect(1, Answering(opening))
        why = exporting + opening
        assert (bool(oracle.sharing.path), len(oracle.cautions)) == (bool(why), bool(why))
        assert why in "".join(oracle.cautions)


def test_kernels_default_to_device_time_and_a_cold_cache_where_every_device_is_a_gpu():
    def chosen(**options):
        group = planned("micro gemm", **options)[0]
        return group.limits.metric, group.rows[0].entry.parameters["cache"]

    assert chosen(device="cuda:0") == ("device", "cold")
    assert chosen(device="cuda:0", metric="wall", cache="warm") == ("wall", "warm")
    assert chosen(device="cpu,cuda:0") == chosen() == ("wall", "warm")


def test_only_strict_5x5_convolutions_do_without_winograd(monkeypatch):
    monkeypatch.setattr("dlbench.engine.executor.require_present", lambda *_: None)

    def is_off(**options):
        row = planned("micro conv", device="cuda:0", **options)[0].rows[0]
        [key] = row.workload.workers(row.contestant, 0)
        return "TF_ENABLE_WINOGRAD_NONFUSED" in worker_variables(row.contestant, key.setup, {})

    assert is_off(filters="8x5x5", stride="1")
    assert not is_off(filters="8x3x3", stride="1")
    assert not is_off(filters="8x5x5", stride="1", dtype="float16")


def test_tf32_is_unsupported_before_ampere_in_any_framework(dlbench, posing_numpy):
    who, dlbench.variables["DOUBLE_MAJOR"] = posing_numpy(), "7"
    words = ["--device=cuda:0", "--dtype=tf32", "--shape=8x8x8", "--framework", who]
    [row] = dlbench.rows_of("micro", "gemm", *words, status=2)
    assert "compute capability 8.0" in row["reason"]
