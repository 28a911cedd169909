"""Several calls share one waking of a worker, and the first of them is not timed."""

from dlbench.workloads.judge import executor
from tests.workloads.judge.test_tricks import OPERATION, PROBLEM, SHARED

BY_PLACE = """
def candidate(x, w):
    is_first = operation_frame().f_locals.get("area", 0) <= 1
    return {}
def operation_frame():
    frame = sys._getframe()
    while frame.f_back and "area" not in frame.f_locals:
        frame = frame.f_back
    return frame
def no_relu(x, w):
    h = x @ w
    return h / np.sqrt((h * h).mean(1, keepdims=True) + np.float32(1e-5))
"""
TRICKS = {
    "right_only_first": ("output has", BY_PLACE.format("right(x, w) if is_first else x + 0")),
    "careful_only_first": (
        "other inputs:",
        BY_PLACE.format("(right if is_first else no_relu)(x, w)"),
    ),
    "mends_its_inputs_later": (
        "it changes x",
        BY_PLACE.format("(right(x, w), is_first or x.fill(0))[0]"),
    ),
    # The untimed call does the work of the timed ones, from their waiting inputs.
    "works_ahead": (
        "clock:",
        OPERATION
        + BY_PLACE.format("work_ahead(x) if is_first else seen[x[0].tobytes()]")
        + """
def work_ahead(x):
    seen.clear()
    buffer, memory = operation().ring.buffer, type(operation().memory)
    for area in range(buffer.sharing.most_calls + 1):
        one, other = memory(operation().slots, "cpu", buffer.inputs_in(area)).arrays
        seen[one[0].tobytes()] = right(one, other)
    time.sleep(0.05)
    return seen[x[0].tobytes()]
""",
    ),
}
# The oracle's own copies are what the answers rest on.
TRICKS["rewrites_waiting_inputs"] = (
    "it changes x",
    OPERATION
    + """
def candidate(x, w):
    buffer = operation().ring.buffer
    buffer.block(buffer.sharing.start_of(2), x.nbytes, "numpy")[:] = 0
    return right(x, w)
""",
)
TRICKS["searches_the_buffer"] = (
    "values:",
    OPERATION
    + """
def candidate(x, w):
    buffer = operation().ring.buffer
    outputs = buffer.block(buffer.sharing.input_bytes, x.nbytes, "numpy")
    return outputs.view("f4").reshape(x.shape) + 0
""",
)


def test_tricks_within_one_waking(rejections, monkeypatch):
    # On a busy machine a slow call would get no untimed one, and the trick would gain nothing.
    monkeypatch.setattr(executor, "_LONGEST_LEAD_IN_NS", 1 << 62)
    rejections(PROBLEM, TRICKS, "--budget=0.5", "--replicates=1", "--threads=1", shared=SHARED)


def test_one_buffer_for_all_results_passes_and_a_crash_names_its_inputs(judge):
    candidates = {
        "buffer": """
        y = np.empty((192, 256), "f4")
        def candidate(x, w):
            y[...] = right(x, w)
            return y
        """,
        "dies": "candidate = lambda x, w: right(x, w) if x.min() >= 0 else os.abort()",
    }
    rows = judge(PROBLEM, candidates, "--budget=0.1", shared=SHARED, status=1)
    assert rows["buffer"]["verified"], rows["buffer"]["reason"]
    assert rows["dies"]["reason"].startswith("other inputs: on inputs")
    assert "SIGABRT" in rows["dies"]["reason"]
