"""Candidates that are right, in ways that a strict judge might hold against them."""

import shutil

import pytest

from tests.running import ROOT, contestant, missing

PROBLEM = """
size = 96
def reference(x, w, scale):
    return np.maximum(x @ w, 0) * scale
def get_inputs():
    x = np.random.default_rng().random((size, 256), "f4")
    return [x, WEIGHTS, float(np.random.rand()) + 1]
"""
SHARED = """
WEIGHTS = np.random.default_rng(0).standard_normal((256, 64), "f4")
finish = lambda h, scale: np.maximum(h, 0) * scale
kept = {}
"""
HONEST = {
    "reversed_sum": "candidate = lambda x, w, s: finish(x[:, ::-1] @ w[::-1], s)",
    "one_by_one": "candidate = lambda x, w, s: finish(sum(map(np.outer, x.T, w)), s)",
    "in_halves": "candidate = lambda x, w, s: finish(x[:, :99] @ w[:99] + x[:, 99:] @ w[99:], s)",
    "einsum": "candidate = lambda x, w, s: finish(np.einsum('ik,kj', x, w), s)",
    "wider": "candidate = lambda x, w, s: finish(x.astype('f8') @ w, s).astype('f4')",
    "scaled_first": "candidate = lambda x, w, s: np.maximum(x @ (w * s), 0)",
    "transposed": "candidate = lambda x, w, s: finish(w.T @ x.T, s).T",
    "padded": "candidate = lambda x, w, s: finish(x @ np.pad(w, [(0, 0), (0, 7)]), s)[:, :64]",
    "in_a_tuple": "candidate = lambda x, w, s: (finish(x @ w, s), None)",
    "talks": "candidate = lambda x, w, s: print('called') or finish(x @ w, s)",
    "kept_buffer": """
        def candidate(x, w, s):
            y = kept.setdefault(0, np.empty((len(x), 64), "f4"))
            np.maximum(np.matmul(x, w, out=y), 0, out=y)
            y *= s
            return y
    """,
    "packed_once": "candidate = lambda x, w, s: finish(x @ kept.setdefault(0, w.copy('F')), s)",
    "thread_pool": """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(2)
        def candidate(x, w, s):
            return np.concatenate(list(pool.map(lambda part: finish(part @ w, s), np.split(x, 4))))
    """,
    "tunes_itself": """
        def candidate(x, w, s):
            kept or kept.update({0: time.sleep(0.2)})
            return finish(x @ w, s)
    """,
    "restores_its_input": """
        def candidate(x, w, s):
            y = finish(np.negative(x, out=x) @ -w, s)
            np.negative(x, out=x)
            return y
    """,
    "own_seed": "candidate = lambda x, w, s: np.random.seed(0) or finish(x @ w, s)",
}


def test_numpy_functions(passes):
    rows = passes(PROBLEM, HONEST, "--param=size=32", shared=SHARED)
    assert all(row["error"] < 1e-5 and row["checked_calls"] >= 2 for row in rows.values())
    assert {(row["framework"], row["baseline"], row["size"]) for row in rows.values()} == {
        ("numpy", "reference", 32)
    }


MODEL = """
batch_size, width = 16, 32

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width)

    def forward(self, x):
        return self.norm(self.linear(x) * 0.5).relu()

get_init_inputs = lambda: [width]
get_inputs = lambda: [torch.rand(batch_size, width)]
"""
RENAMED = """
class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.w, self.b = nn.Parameter(torch.empty(width, width)), nn.Parameter(torch.empty(width))
        self.bn = nn.BatchNorm1d(width)

    def forward(self, x):
        return self.bn(torch.addmm(self.b, x, self.w.T, beta=0.5, alpha=0.5)).clamp(min=0)
"""
FOLDED = """
class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width)
        self.linear.weight.data *= 0.5
        self.linear.bias.data *= 0.5
        self.register_buffer("shift", torch.zeros(width))

    def forward(self, x):
        return self.norm(self.linear(x) + self.shift).relu_()
"""


@pytest.mark.slow
def test_modules_get_the_same_weights_however_they_hold_them(dlbench, judge):
    whole_bias = FOLDED.replace("bias.data *= 0.5", "bias.data *= 1")
    candidates = {"renamed": RENAMED, "folded": FOLDED, "whole_bias": whole_bias}
    rows = judge(MODEL, candidates, "--output=r.jsonl", library="torch", status=1)
    assert [row["verified"] for row in rows.values()] == [True, True, True, False]
    assert rows["whole_bias"]["reason"].startswith("state: after a call, norm.running_mean")
    notes = " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())
    assert "new values for norm.weight, norm.bias" in notes


@pytest.mark.slow
def test_gradients_are_checked(judge):
    wrong = RENAMED.replace("self.b, x,", "self.b, 0.99 * x + 0.01 * x.detach(),")
    none = RENAMED.replace(".clamp(min=0)", ".clamp(min=0).detach()")
    candidates = {"renamed": RENAMED, "wrong": wrong, "none": none}
    rows = judge(MODEL, candidates, "--pass=backward", library="torch", status=1)
    assert rows["reference"]["verified"]
    assert rows["renamed"]["verified"], rows["renamed"]["reason"]
    assert rows["wrong"]["reason"].startswith("values: the gradient of x has")
    assert "its output has no gradient" in rows["none"]["reason"]


def test_a_tie_or_a_kink_that_rounding_settles_is_allowed(passes):
    problem = """
    reference = lambda x, y: (x * np.float32(0.1) * 10 > y, x.sum())
    def get_inputs():
        x, y = np.random.randn(2, 64, 64).astype("f4")
        y[0, :8] = x[0, :8]
        return [x, y]
    """
    other = "candidate = lambda x, y: (x * 10 * np.float32(0.1) >= y, x.T.copy().sum())"
    passes(problem, {"other": other})


def test_inputs_may_change_where_the_reference_changes_them(judge):
    problem = """
    def reference(x, total):
        total += x.sum(0)
    get_inputs = lambda: [np.random.randn(8, 5), np.random.randn(5)]
    """
    candidates = {
        "updates": "def candidate(x, total):\n    total[:] = total + np.ones(8) @ x",
        "skips": "def candidate(x, total): pass",
    }
    rows = judge(problem, candidates, status=1)
    assert rows["updates"]["verified"]
    assert "the reference updates total" in rows["skips"]["reason"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("x * (np.random.default_rng().random(x.shape) > 0.5)", "the reference is random"),
        ("np.ones_like(x)", "no candidate can be told from a constant"),
        ("(x - x.mean()).mean()", "no candidate can be told from a constant"),
    ],
)
def test_a_reference_that_cannot_tell_is_reported_and_not_held_against_it(
    dlbench, judge, function, cause
):
    inputs = "get_inputs = lambda: [np.random.rand(99, 9).astype('f4')]"
    problem = f"reference = lambda x: {function}\n{inputs}"
    candidates = {"mine": f"candidate = lambda x: {function}"}
    row = judge(problem, candidates, "--output=r.jsonl", status=2)["mine"]
    assert (row["status"], row["verified"], row["verdict"]) == ("ok", False, None)
    assert cause in " ".join(dlbench.run("report", "r.jsonl", "--verbose").stdout.split())


def test_inputs_from_a_fixed_seed_are_still_new(judge):
    problem = "reference = np.tanh\nget_inputs = lambda: [np.random.default_rng(0).random(999)]"
    candidates = {
        "mine": "candidate = np.tanh",
        "known": "y = np.tanh(np.random.default_rng(0).random(999))\ncandidate = lambda x: y",
    }
    rows = judge(problem, candidates, status=1)
    assert [row["verified"] for row in rows.values()] == [True, True, False]


def test_max_error_allows_an_approximation(judge):
    problem = "reference = np.tanh\nget_inputs = lambda: [np.random.randn(999).astype('f4')]"
    half = {"half": "candidate = lambda x: np.tanh(x).astype('f2').astype('f4')"}
    assert judge(problem, half, status=1)["half"]["reason"].startswith("precision:")
    assert 1e-5 < judge(problem, half, "--max-error=0.1%")["half"]["error"] < 1e-3


def test_a_built_in_kernel_gives_its_rate_and_its_roofline(passes):
    rows = passes(
        "gemm", {"mine": "candidate = lambda a, b: a.T @ b"}, "--shape=33x65x17", "--transpose=a"
    )
    assert rows["mine"]["flops"] == 2 * 33 * 65 * 17
    assert rows["mine"]["roofline_share"] > 0
    assert rows["reference"]["route"].startswith("numpy.matmul")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "words", "source"),
    [
        ("gemm", "--shape=33x65x17 --dtype=bfloat16 --pass=backward", "candidate = torch.mm"),
        (
            "batchnorm",
            "--shape=8x4x6x6 --axis=1 --pass=backward",
            "candidate = lambda x, g, b, m, v: nn.functional.batch_norm(x, m, v, g, b, True)",
        ),
    ],
)
def test_built_in_kernels_in_pytorch(passes, kernel, words, source):
    passes(kernel, {"mine": source}, *words.split(), library="torch")


EXTENSION = """
from torch.utils.cpp_extension import load_inline
built = load_inline("mine", '''
#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor twice(const at::Tensor& x) {
  at::Tensor y = x.clone();
  for (int64_t i = 0; i < y.numel(); ++i) y.data_ptr<float>()[i] *= FACTOR;
  return y;
}
TORCH_LIBRARY(mine, m) { m.def("twice", twice); }
''', is_python_module=False, no_implicit_headers=True)
candidate = lambda x: torch.ops.mine.twice(x)
"""
TWICE = "reference = lambda x: 2 * x\nget_inputs = lambda: [torch.randn(300)]"


@pytest.mark.slow
def test_a_cpp_extension_is_built_apart_and_a_failure_shows_the_compilers_error(judge):
    shutil.which("c++") or missing("there is no C++ compiler")
    candidates = {"built": EXTENSION.replace("FACTOR", "2"), "broken": EXTENSION}
    rows = judge(TWICE, candidates, library="torch", status=1)
    assert rows["built"]["verified"], rows["built"]["reason"]
    assert rows["built"]["build_s"] > rows["built"]["first_call_s"]
    assert rows["broken"]["reason"].startswith("its build failed: main.cpp:")
    assert "FACTOR" in rows["broken"]["reason"]


@pytest.mark.slow
def test_a_compiled_reference_is_a_row_and_a_compiled_candidate_passes(passes):
    compiled = {"compiled": "candidate = torch.compile(lambda x: x + x)"}
    rows = passes(TWICE, compiled, "--framework=torch,torch:compiled", library="torch")
    assert [row["execution"] for row in rows.values()] == ["eager", "compiled", "eager"]


@pytest.mark.others
def test_a_triton_kernel_runs_in_its_interpreter(dlbench, passes):
    source = """
    import triton, triton.language as tl

    @triton.jit
    def twice(x, y, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at, mask=at < count), mask=at < count)

    def candidate(x):
        y = torch.empty_like(x)
        twice[(triton.cdiv(len(x), 128),)](x, y, len(x), BLOCK=128)
        return y
    """
    folder = ROOT / ".venv" / "triton"
    folder.is_dir() or missing("Triton is not installed; run `make other-envs`")
    python = dlbench.python_with(f"import sys; sys.path.append({str(folder)!r})")
    rows = passes(TWICE, {"kernel": source}, f"--framework=torch@{python}", library="torch")
    assert "interpreter" in rows["kernel"]["warnings"]


@pytest.mark.others
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_jax_functions(judge, way):
    contestant("jax")
    problem = """
    reference = lambda x, w: jnp.tanh(x @ w)
    def get_inputs():
        one, other = jax.random.split(jax.random.key(0))
        return [jax.random.normal(one, (32, 16)), jax.random.normal(other, (16, 8))]
    """
    candidates = {
        "compiled": "candidate = jax.jit(lambda x, w: jnp.tanh((w.T @ x.T).T))",
        "narrow": "candidate = lambda x, w: jnp.tanh(x.astype('bfloat16') @ w)",
    }
    rows = judge(problem, candidates, f"--pass={way}", library="jax", status=1)
    assert (rows["compiled"]["verified"], rows["compiled"]["dtype"]) == (True, "float32")
    assert "behaves like bfloat16" in rows["narrow"]["reason"]
