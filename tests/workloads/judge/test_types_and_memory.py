"""`--dtype` and `--cache` for files, and each row's peak memory."""

import pytest

from dlbench.worker.judge.input_memory import Placement

MODEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(32, 32), nn.LayerNorm(32)

    def forward(self, x):
        return self.norm(self.linear(x))

get_inputs = lambda: [torch.randn(16, 64)[:, 8:40]]
"""
CANDIDATES = {
    "honest": """
    class ModelNew(Model):
        def forward(self, x):
            assert x.stride() == (64, 1) and x.storage_offset() == 8
            assert x.dtype == self.linear.weight.dtype != torch.float32
            return self.norm(torch.addmm(self.linear.bias, x, self.linear.weight.T))
    """,
    "no_scale": """
    class ModelNew(Model):
        def forward(self, x):
            return nn.functional.layer_norm(self.linear(x), (32,), bias=self.norm.bias)
    """,
    "widens": """
    class ModelNew(Model):
        def forward(self, x):
            return super().forward(x).float()
    """,
}


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float64", marks=pytest.mark.slow)])
def test_both_sides_are_cast_and_keep_their_layout(judge, dtype):
    rows = judge(MODEL, CANDIDATES, f"--dtype={dtype}", library="torch", status=1)
    assert rows["honest"]["verified"], rows["honest"]["reason"]
    assert rows["honest"]["dtype"] == dtype
    assert (rows["honest"]["error"] > 1e-4) == (dtype == "bfloat16")
    assert rows["no_scale"]["reason"].startswith("values:")
    assert rows["widens"]["reason"] == f"dtype: output is float32 instead of {dtype}"


def test_a_files_own_tensors_are_cast_and_the_answer_names_the_cases(dlbench):
    shared = "import numpy as np\nscale = np.random.default_rng(0).random(64, 'f4')\n"
    problem = "reference = lambda x: x * scale\nget_inputs = lambda: [np.random.rand(n, 64)]\nn = 2"
    (dlbench.folder / "problem.py").write_text(shared + problem)
    (dlbench.folder / "mine.py").write_text(
        shared + "candidate = lambda x: (x * scale).astype('f2')"
    )
    words = ["problem.py", "mine.py", "--budget=0.01", "--replicates=1", "--param=n=2,3"]
    text = " ".join(
        dlbench.run("judge", *words, "--dtype=float16,float32", status=1).stdout.split()
    )
    assert "than reference (dtype float16); rejected (dtype float32)." in text
    for option, cause in [
        ("--dtype=bfloat16", "NumPy has no bfloat16"),
        ("--cache=cold", "GPU's L2"),
    ]:
        assert cause in dlbench.run("judge", *words, option, status=(1, 2)).stdout


def test_a_layout_keeps_its_elements_places():
    assert Placement(7, 32, (256, -4, 0)).resized(4, 2) == Placement(7, 16, (128, -2, 0))


def test_peak_memory_counts_temporaries_and_the_output(passes):
    problem = """
    reference = lambda x: np.broadcast_to(x, (2048, 1024)) * np.float32(2)
    get_inputs = lambda: [np.random.rand(1024).astype("f4")]
    """
    wasteful = """
    def candidate(x):
        wide = np.broadcast_to(x, (2048, 1024)).astype("f8")
        return np.multiply(wide, 2, out=wide).astype("f4")
    """
    rows = passes(problem, {"wasteful": wasteful})
    assert [round(row["peak_bytes"] / 2**23) for row in rows.values()] == [1, 3]
