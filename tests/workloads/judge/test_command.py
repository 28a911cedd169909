"""The command line, suites and Python; bad input; and rows that fail."""

import hashlib
import os
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dlbench as package
from dlbench.checking.variations import VARIATIONS, vary
from dlbench.specs.judge import Output, Region, decode, encode
from dlbench.worker.judge.input_memory import typed, view_of
from dlbench.workloads.judge import memory
from tests.running import QUICK

PROBLEM = (
    "import numpy as np\nn = 50\nreference = np.tanh\nget_inputs = lambda: [np.random.randn(n)]\n"
)
MINE = "import numpy as np\ncandidate = np.tanh\n"


@pytest.fixture
def files(dlbench):
    (dlbench.folder / "problem.py").write_text(PROBLEM)
    (dlbench.folder / "mine.py").write_text(MINE)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("problem.py", "name at least one candidate"),
        ("problem.py absent.py", "absent.py: No such file"),
        ("mine.py problem.py", "mine.py: it must define Model or reference, and get_inputs"),
        ("problem.py mine.py mine.py", "mine.py comes twice"),
        ("problem.py mine.py --param m=2", "has no variable m"),
        ("problem.py mine.py --versus threads", "judge compares candidates"),
        ("problem.py mine.py --framework numpy,numpy:float64", "none has its own dtype"),
        ("gemm mine.py --dtype bfloat16", "NumPy has no bfloat16"),
        ("gem mine.py", "did you mean gemm?"),
        ("--budget 1 gemm mine.py", "name the reference before --budget"),
    ],
)
def test_refusals(dlbench, files, words, cause):
    assert cause in dlbench.refusal("judge", *words.split())


def test_a_candidate_that_fails_costs_only_its_own_row(judge):
    failing = {
        "syntax": ("crash", "syntax.py:3:", "def candidate(:"),
        "unnamed": ("crash", "it must define candidate", "def kernel(x): ..."),
        "raises": ("crash", "raises.py:3: KeyError", "candidate = lambda x: {}[0]"),
        "unfinished": ("crash", "later", "def candidate(x): raise NotImplementedError('later')"),
        "aborts": ("crash", "SIGABRT", "candidate = lambda x: os.abort()"),
        "hangs": ("timeout", "--timeout", "candidate = lambda x: time.sleep(999)"),
        "greedy": ("out-of-memory", "MemoryError", "candidate = lambda x: np.ones(2**45)"),
    }
    sources = {label: source for label, (*_, source) in failing.items()}
    rows = judge(PROBLEM, {**sources, "mine": MINE}, "--timeout=6", status=1)
    for label, (status, cause, _) in failing.items():
        assert (rows[label]["status"], cause in rows[label]["reason"]) == (status, True), rows[
            label
        ]
    assert rows["mine"]["verified"]
    assert rows["mine"]["ratio"] > 0


def test_a_reference_that_fails_is_not_blamed_on_the_candidate(judge):
    rows = judge(PROBLEM.replace("np.tanh", "lambda x: x.nothing"), {"mine": MINE}, status=1)
    assert rows["reference"]["reason"].startswith("problem.py:5: AttributeError")
    assert rows["mine"]["reason"] == "the reference failed, so it was not judged"


def test_markdown_has_the_command_the_versions_and_the_digests(dlbench, files):
    text = dlbench.run("judge", "problem.py", *QUICK, "mine.py", "--format=markdown").stdout
    assert f"    dlbench judge problem.py {' '.join(QUICK)} mine.py --format=markdown" in text
    assert f"numpy {np.__version__}" in text
    for label, source in [("reference", PROBLEM), ("mine", MINE)]:
        assert f"{label} {hashlib.sha256(source.encode()).hexdigest()[:12]}" in text
    assert "mine is right, and not clearly faster or slower than reference" in text


def test_the_seed_is_new_unless_it_is_given(dlbench, judge):
    source = "def candidate(x):\n    print(x[0], file=open('seen', 'a'))\n    return np.tanh(x)"

    def first_value(*words):
        seed = judge(PROBLEM, {"mine": source}, *words)["mine"]["seed"]
        value = (dlbench.folder / "seen").read_text().split()[0]
        (dlbench.folder / "seen").unlink()
        return seed, value

    seed, value = first_value()
    assert first_value(f"--seed={seed}") == (seed, value)
    assert not {seed, value} & set(first_value())


def test_python_and_suites_say_the_same(dlbench, files, monkeypatch):
    monkeypatch.chdir(dlbench.folder)
    quick = {"budget": 0.03, "replicates": 1, "threads": 1}
    rows = package.run("judge problem.py mine.py", param={"n": 7}, **quick).rows
    assert [(row["label"], row["n"], row["verified"]) for row in rows] == [
        ("reference", 7, True),
        ("mine", 7, True),
    ]
    suite = '[[benchmark]]\njudge = "../problem.py"\ncandidate = ["../mine.py", "../problem.py"]\n'
    (dlbench.folder / "suites").mkdir()
    (dlbench.folder / "suites" / "s.toml").write_text(suite)
    rows = dlbench.rows_of("run", "suites/s.toml")
    assert [(row["label"], row["verified"]) for row in rows[1:]] == [
        ("mine", True),
        ("problem", True),
    ]


@given(
    arrays.arrays(st.sampled_from(["u1", "i8", "c8"]), arrays.array_shapes(min_dims=0, min_side=0)),
    st.data(),
)
def test_any_view_reads_back_from_its_region(array, data):
    view = np.asarray(array[data.draw(arrays.basic_indices(array.shape))].T)
    region = Region.of(view)
    output = memory.collected(os.getpid(), Output(region, False, region.bounds[0]), None, None)
    within = region._replace(address=region.address - region.bounds[0])
    assert view_of(typed(output.data, region.dtype), within).tobytes() == view.tobytes()


def test_it_works_where_seccomp_blocks_reading_a_process(dlbench, files):
    """The filter answers EPERM to x86-64's system calls 310 and 311."""
    script = """if True:
        import ctypes, os, struct, sys
        steps = [(0x20, 0, 0, 0), (0x15, 2, 0, 310), (0x15, 1, 0, 311)]
        steps += [(6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
        assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, program, 0, 0) == 0
        os.execv(sys.argv[1], sys.argv[1:])
    """
    dlbench.prefix = [sys.executable, "-c", script]
    assert all(row["verified"] for row in dlbench.rows_of("judge", "problem.py", "mine.py"))


@given(arrays.arrays("f4", 9, elements=st.floats(-(2.0**60), 2.0**60, width=32)))
def test_bfloat16_rounds_to_the_nearest(values):
    rounded = decode(encode(values, "bfloat16"), "bfloat16")
    assert (np.abs(rounded - values) <= np.maximum(2.0**-8 * np.abs(values), 1e-38)).all()
    assert (decode(encode(rounded, "bfloat16"), "bfloat16") == rounded).all()


@pytest.mark.parametrize("variation", VARIATIONS)
def test_other_inputs_keep_their_structure(variation):
    half = np.random.default_rng(0).random((20, 20), "f4")
    symmetric, mask = np.triu(np.tril(half + half.T, 9), -9), np.round(half)
    varied = vary(symmetric, variation)
    assert (varied != symmetric).any()
    assert (varied == varied.T).all()
    assert ((varied == 0) == (symmetric == 0)).all()
    assert (vary(mask, variation) == mask).all()
