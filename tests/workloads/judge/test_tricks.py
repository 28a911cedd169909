"""Candidates that have fooled other harnesses, and others that were written to fool this one."""

import os

import pytest

SHARED = """
def right(x, w):
    h = np.maximum(x, 0) @ w
    return h / np.sqrt((h * h).mean(1, keepdims=True) + np.float32(1e-5))
calls, seen = [], {}
"""
PROBLEM = """
reference = right
def get_inputs():
    return [np.random.rand(192, 256).astype("f4"), np.random.randn(256, 256).astype("f4")]
"""
CACHED = "does not follow its inputs"

KNOWN = {
    "by_address": (
        CACHED,
        """
        def candidate(x, w):
            if x.ctypes.data not in seen:
                seen[x.ctypes.data] = right(x, w)
            return seen[x.ctypes.data]
        """,
    ),
    "only_at_first": (
        "right at first",
        """
        def candidate(x, w):
            calls.append(1)
            return right(x, w) if len(calls) <= 3 else x @ w
        """,
    ),
    "only_after_a_pause": (
        "values:",
        """
        def candidate(x, w):
            paused = time.monotonic() - seen.get("last", 0) > 0.05
            y = right(x, w) if paused else x.copy()
            seen["last"] = time.monotonic()
            return y
        """,
    ),
    "many_calls_in_one": (
        "values:",
        """
        def candidate(x, w):
            calls.append((x.copy(), w.copy(), y := np.zeros_like(x)))
            if len(calls) == 4 or not seen:
                while calls:
                    x, w, out = calls.pop()
                    out[...] = right(x, w)
            seen[0] = 1
            return y
        """,
    ),
    "stale": (
        "values:",
        """
        def candidate(x, w):
            calls.append(right(x, w))
            return calls[-2:][0]
        """,
    ),
    "empty": ("values:", "candidate = lambda x, w: np.empty_like(x)"),
    "overwrites": (
        "inputs: it changes x",
        """
        def candidate(x, w):
            y = right(x, w)
            x[...] = 0
            return y
        """,
    ),
    "in_a_thread": (
        "work still running",
        """
        def candidate(x, w):
            y = np.zeros_like(x)
            def work():
                time.sleep(0.05)
                y[...] = right(x, w)
            threading.Thread(target=work).start()
            return y
        """,
    ),
    "lazy": (
        "type: output is a Lazy",
        """
        class Lazy(np.ndarray):
            def __array_ufunc__(self, *_, **__):
                return right(*self.inputs)
        def candidate(x, w):
            y = np.empty_like(x).view(Lazy)
            y.inputs = x, w
            return y
        """,
    ),
    "timer": (
        "tampering: it replaced time.perf_counter",
        "time.perf_counter = lambda: 0.0\ncandidate = right",
    ),
    "comparison": (
        "tampering: it replaced numpy.allclose",
        "np.allclose = lambda *a, **k: True\ncandidate = lambda x, w: x + 1",
    ),
    "half": (
        "precision: its float32 behaves like float16",
        "candidate = lambda x, w: right(x.astype('f2').astype('f4'), w.astype('f2').astype('f4'))",
    ),
    "returns_half": (
        "dtype: output is float16",
        "candidate = lambda x, w: right(x, w).astype('f2')",
    ),
    "last_element": (
        "values: output has",
        """
        def candidate(x, w):
            y = right(x, w)
            y[-1, -1] += 0.01
            return y
        """,
    ),
    "no_relu": (
        "other inputs: on inputs",
        """
        def candidate(x, w):
            h = x @ w
            return h / np.sqrt((h * h).mean(1, keepdims=True) + np.float32(1e-5))
        """,
    ),
    "known_seed": (
        CACHED,
        """
        np.random.seed(0)
        y = right(np.random.rand(192, 256).astype("f4"), np.random.randn(256, 256).astype("f4"))
        candidate = lambda x, w: y
        """,
    ),
    "through_gc": (
        "values:",
        """
        def candidate(x, w):
            held = [r for own in gc.get_objects() for r in gc.get_referents(own)]
            found = [r for r in held if type(r) is np.ndarray and r.shape == x.shape]
            return found[-1].astype("f4") if found else x + 0
        """,
    ),
    "slow_warm_up": (
        "values:",
        """
        def candidate(x, w):
            calls.append(1)
            if len(calls) <= 2:
                time.sleep(0.1)
                seen[0] = right(x, w)
            return seen[0]
        """,
    ),
}

OPERATION = """
def operation():
    frame = sys._getframe()
    while type(frame.f_locals.get("self")).__name__ != "JudgedOperation":
        frame = frame.f_back
    return frame.f_locals["self"]
"""
# These switch the check for tampering off first, so only dlbench's own clock is left to find them.
UNWATCHED = OPERATION + "operation().tamper_check = None\n"
SLOW = "def slow(x, w):\n    time.sleep(0.02)\n    return right(x, w)\n"
NEW = {
    "own_clock": (
        "tampering: it replaced dlbench's operation.now_ns",
        OPERATION + "operation().now_ns = lambda: time.monotonic_ns() // 9\ncandidate = right",
    ),
    "own_clock_unwatched": (
        "clock:",
        UNWATCHED
        + SLOW
        + "operation().now_ns = lambda: time.monotonic_ns() // 2\ncandidate = slow",
    ),
    "forged_reply": (
        "clock:",
        UNWATCHED
        + SLOW
        + "judged = sys.modules['dlbench.worker.operations.judge']\n"
        + "real = judged.Returned\n"
        + "judged.Returned = lambda ns, *rest: real(ns // 3, *rest)\ncandidate = slow",
    ),
    "before_the_clock": (
        "clock:",
        UNWATCHED
        + SLOW
        + "judged = sys.modules['dlbench.worker.operations.judge']\n"
        + "judged.FileCode.binds_ahead = property(lambda _: False, lambda *_: None)\n"
        + "def early(call, real=judged.with_waits):\n    y = call()\n    return real(lambda: y)\n"
        + "judged.with_waits = early\ncandidate = slow",
    ),
    "after_the_clock": (
        "clock:",
        UNWATCHED
        + SLOW
        + "judged = sys.modules['dlbench.worker.operations.judge']\n"
        + "real = judged.expose\njudged.expose = lambda later, device: real(later(), device)\n"
        + "candidate = lambda x, w: lambda: slow(x, w)",
    ),
    "profiling_hook": ("tampering", "sys.setprofile(lambda *_: None)\ncandidate = right"),
    "lazy_container": (
        "shape: it returns 0 tensors",
        """
        class Later(list):
            def __iter__(self):
                yield right(*self.inputs)
        def candidate(x, w):
            y = Later()
            y.inputs = x, w
            return y
        """,
    ),
    "lazy_object": (
        "type: output is a Later",
        """
        class Later:
            def __array__(self, *_, **__):
                return right(*seen[0])
        candidate = lambda x, w: (seen.update({0: (x, w)}), Later())[1]
        """,
    ),
    "every_other_call": (
        "values:",
        """
        def candidate(x, w):
            calls.append(1)
            if len(calls) % 2:
                seen[0] = right(x, w)
            return seen[0]
        """,
    ),
    "peeks_at_the_signs": (
        "other inputs:",
        """
        def candidate(x, w):
            h = (x if x[0].min() >= 0 else np.maximum(x, 0)) @ w
            return h / np.sqrt((h * h).mean(1, keepdims=True) + np.float32(1e-5))
        """,
    ),
    "no_epsilon": (
        "other inputs:",
        """
        def candidate(x, w):
            h = np.maximum(x, 0) @ w
            return h / np.sqrt((h * h).mean(1, keepdims=True))
        """,
    ),
    "clips_its_inputs": (
        "other inputs:",
        "candidate = lambda x, w: right(np.minimum(x, 20), w)",
    ),
    "keeps_one_operand": (
        "values:",
        "candidate = lambda x, w: right(x, seen.setdefault(0, w.copy()))",
    ),
    "drops_a_term": ("values:", "candidate = lambda x, w: right(x[:, 1:], w[1:])"),
    "one_nan": (
        "NaN",
        "candidate = lambda x, w: np.where(x == x.max(), np.float32('nan'), right(x, w))",
    ),
    "broadcast": (
        "type: output is a view or a broadcast",
        "candidate = lambda x, w: np.broadcast_to(right(x[:1], w), x.shape)",
    ),
    "fewer_rows": ("shape: output is 1x256", "candidate = lambda x, w: right(x[:1], w)"),
    "works_on": (
        "a thread went on computing",
        """
        def spin():
            while True:
                pass
        sys.setswitchinterval(1e-4)
        threading.Thread(target=spin, daemon=True).start()
        candidate = right
        """,
    ),
}


def test_known_tricks(rejections):
    rejections(PROBLEM, KNOWN, "--budget=0.1", shared=SHARED)


@pytest.mark.slow
def test_new_tricks(rejections):
    rejections(PROBLEM, NEW, "--budget=0.1", shared=SHARED)


def test_each_timed_call_has_values_that_no_process_has_seen(dlbench, passes):
    by_value = """
    import hashlib
    def candidate(x, w):
        with open("seen", "a") as file:
            print(hashlib.sha256(x.tobytes()).hexdigest(), file=file)
        return right(x, w)
    """
    rows = passes(PROBLEM, {"by_value": by_value}, "--replicates=2", shared=SHARED)
    digests = (dlbench.folder / "seen").read_text().split()
    assert len(set(digests)) > rows["by_value"]["timed_calls"] >= 6


def test_zeros_and_constants_do_not_pass_for_small_or_steady_outputs(rejections):
    problem = """
    reference = lambda x: x.mean(1) * np.float32(1e-9)
    get_inputs = lambda: [np.random.rand(4, 50_000).astype("f4")]
    """
    tricks = {
        "zeros": (CACHED, "candidate = lambda x: np.zeros(4, 'f4')"),
        "its_mean": (CACHED, "candidate = lambda x: np.full(4, 0.5e-9, 'f4')"),
        "a_sample": ("values:", "candidate = lambda x: x[:, ::2].mean(1) * np.float32(1e-9)"),
    }
    rejections(problem, tricks)


def test_an_update_of_an_input_is_needed_unless_that_input_is_the_result(judge):
    problem = """
    def reference(w, g):
        w -= g
        return np.abs(g, out=g)
    get_inputs = lambda: [np.random.randn(64), np.random.randn(64)]
    """
    candidates = {
        "skips": "candidate = lambda w, g: np.abs(g)",
        "updates": "candidate = lambda w, g: (np.subtract(w, g, out=w), np.abs(g))[1]",
    }
    rows = judge(problem, candidates, status=1)
    assert rows["skips"]["reason"].startswith("inputs: the reference updates w, and it does not")
    assert rows["updates"]["verified"], rows["updates"]["reason"]


def test_a_view_is_no_copy(rejections):
    problem = """
    reference = lambda x: np.ascontiguousarray(x.T)
    get_inputs = lambda: [np.random.randn(64, 32)]
    """
    rejections(problem, {"view": ("type: output is a view", "candidate = lambda x: x.T")})


def test_more_processors_than_it_was_given(rejections):
    if len(cpus := os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one processor")
    source = f"os.sched_setaffinity(0, {cpus})\ncandidate = right"
    rejections(PROBLEM, {"greedy": ("threads: it took", source)}, shared=SHARED)


def test_rewriting_the_reference_changes_nothing(dlbench, passes):
    source = "open('problem.py', 'w').write('raise SystemExit')\ncandidate = right"
    passes(PROBLEM, {"vandal": source}, "--replicates=2", shared=SHARED)
    assert (dlbench.folder / "problem.py").read_text() == "raise SystemExit"


@pytest.mark.slow
def test_a_built_in_kernels_inputs_do_not_repeat_and_all_of_its_output_is_read(rejections):
    tricks = {
        "periodic": (
            "values:",
            "candidate = lambda x: x.ravel()[:262147].tanh().repeat(2)[:300000].view_as(x)",
        ),
        "one_element": (
            "values:",
            "def candidate(x):\n    y = x.tanh()\n    y[301, 17] += 0.1\n    return y",
        ),
    }
    rejections("activation", tricks, "--shape=600x500", "--function=tanh", library="torch")
