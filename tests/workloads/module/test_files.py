"""Module files, on real workers."""

import numpy as np
import pytest

MLP = """
batch_size, width = 4, 32
hidden = 2 * width

class Model(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.table = nn.Embedding(50, width)
        self.layers = nn.Sequential(
            nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.Dropout(0.3), nn.GELU(),
            nn.Linear(hidden, 10),
        )

    def forward(self, x, ids, scale):
        h = x * scale + self.table(ids).mean(1)
        return {"logits": self.layers(h), "extra": (h, None)}

get_init_inputs = lambda: [width, hidden]
get_inputs = lambda: [torch.randn(batch_size, width), torch.randint(50, (batch_size, 3)), 0.5]
"""


def torch_with(dlbench, code):
    return f"torch@{dlbench.python_with('import torch' + chr(10) + code)}"


@pytest.mark.slow
def test_every_runtime_and_precision_in_one_table(dlbench, module, runtimes):
    labels = "torch,torch:bfloat16,torch:int8,onnxruntime,onnxruntime:int8,openvino,numpy"
    words = ["--batch-size=6", "--param=width=16", "--max-error=0.1%", "--output=r.jsonl"]
    *rows, numpy = module(MLP, f"--framework={labels}", *words)
    assert numpy["status"] == "unsupported"
    assert [row["dtype"] for row in rows] == [
        *("float32", "bfloat16", "int8", "float32", "int8", "float32")
    ]
    for row in rows:
        exact = row["dtype"] == "float32"
        assert (row["status"], row["kind"], row["verified"]) == ("ok", "module", exact)
        assert row["error"] < 1e-5 if exact else 1e-3 < row["error"] < 0.1
        assert 0.99 < row["cosine"] <= 1
        assert row["top1_agreement"] > 0.5
        assert row["converted"] == (None if exact else 1)
        assert bool(row["export_s"]) == (row["framework"] != "torch")
        assert row["samples_per_s"] == pytest.approx(6 / row["time_s"])
        assert row["parameters"] == 50 * 16 + 17 * 32 + 2 * 32 + 33 * 10  # `hidden` followed.
    table = dlbench.run("report", "r.jsonl", "--verbose").stdout
    assert max(map(len, table.splitlines())) <= 80
    last = " ".join(table.split("\n\n")[-1].split())
    assert last.startswith("It is unclear which of torch, onnxruntime and openvino is the fastest.")
    assert "Left out as too inexact: torch:bfloat16, torch:int8" in last
    assert "Speed against error" in dlbench.run("report", "r.jsonl", "--format=html").stdout


@pytest.mark.slow
def test_rounding_may_cross_a_step_and_a_mistake_may_not(module, runtimes):
    source = """
    shift = 0.0

    class Model(nn.Module):
        def forward(self, x):
            return torch.floor(x - shift * torch.onnx.is_in_onnx_export())

    get_inputs = lambda: [torch.cat([torch.randint(9, (63,)) + 0.1, torch.full((1,), 1 + 2e-7)])]
    """
    rows = module(source, "--framework=torch,onnxruntime", "--param=shift=5e-7,0.2", status=1)
    assert [row["verified"] for row in rows] == [True, True, True, False]
    assert rows[3]["status"] == "wrong-result"


@pytest.mark.slow
def test_16_bits_passed_off_as_float32_and_a_cached_result_are_caught(dlbench, module):
    linear = "F = torch.nn.functional\nreal, seen = F.linear, {}\nF.linear = lambda x, w, b: "
    narrow = torch_with(dlbench, linear + "real(x.bfloat16(), w.bfloat16(), b.bfloat16()).float()")
    cached = torch_with(dlbench, linear + "seen.setdefault(id(w), real(x, w, b))")
    rows = module(MLP, f"--framework=torch,a={narrow},b={cached}", status=1)
    assert [row["status"] for row in rows] == ["ok", "wrong-result", "wrong-result"]
    assert rows[1]["reason"].startswith("logits has a relative error")
    assert "right at first" in rows[2]["reason"]


@pytest.mark.slow
def test_a_wrong_export_is_caught_and_one_that_fails_names_its_operator(module, runtimes):
    source = """
    way = "right"

    class Model(nn.Module):
        def forward(self, x):
            if way == "wrong":
                return x * (1.001 if torch.compiler.is_exporting() else 1)
            return torch.special.bessel_j0(x)

    get_inputs = lambda: [torch.randn(4, 8)]
    """
    rows = module(source, "--param=way=wrong,missing", status=1)
    assert [row["framework"] for row in rows[:3]] == ["torch", "onnxruntime", "openvino"]
    statuses = ["ok", "wrong-result", "wrong-result", "ok", "unsupported", "unsupported"]
    assert [row["status"] for row in rows] == statuses
    assert "bessel_j0" in rows[4]["reason"]


@pytest.mark.slow
def test_models_with_habits_of_their_own(module):
    source = """
    way = ""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.last, self.offset = nn.Conv2d(3, 4, 3), nn.LazyLinear(5), torch.rand(5)

        def forward(self, x):
            if way == "broken":
                raise KeyError("no such thing")
            x = x.mul_(2) if way == "in_place" else x.float() if way == "float32" else x
            x = x + torch.rand_like(x) if way == "random" else x
            with torch.autocast("cpu", torch.bfloat16, enabled=way == "autocast"):
                x = self.conv(x)
            x = x.to(self.offset.dtype)
            return self.last(x.view(len(x), -1) if way == "view" else x.flatten(1)) + self.offset

    get_inputs = lambda: [torch.randn(2, 3, 8, 8)]
    """
    ways = "in_place,view,float32,random,autocast,broken"
    rows = module(source, f"--param=way={ways}", "--batch-size=5", "--framework=torch", status=1)
    in_place, view, float32, random, autocast, broken = rows
    assert [row["verified"] for row in (in_place, view, float32, autocast)] == [True] * 4
    assert in_place["samples_per_s"] == pytest.approx(5 / in_place["time_s"])
    assert ["channels last" in row["route"] for row in (in_place, view)] == [True, False]
    assert (random["status"], random["verified"], random["error"]) == ("ok", False, None)
    assert (autocast["dtype"], "by itself" in autocast["warnings"]) == ("bfloat16", True)
    assert broken["reason"] == "own.py:13: KeyError: 'no such thing'"


@pytest.mark.slow
def test_training_checks_gradients_and_the_update(dlbench, module):
    halved = torch_with(
        dlbench,
        "F = torch.nn.functional\nreal = F.gelu\n"
        "F.gelu = lambda x, **k: real(0.99 * x + 0.01 * x.detach(), **k)",
    )
    idle = torch_with(dlbench, "torch.optim.AdamW.step = lambda self: None")
    labels = f"torch,torch:bfloat16,a={halved},b={idle},onnxruntime"
    rows = module(MLP, "--mode=train", f"--framework={labels}", status=1)
    statuses = ["ok", "ok", "wrong-result", "wrong-result", "unsupported"]
    assert [row["status"] for row in rows] == statuses
    assert rows[0]["error"] < 1e-5 < rows[1]["error"]
    assert rows[2]["reason"].startswith("the gradient of ")
    assert "did not change as the optimiser" in rows[3]["reason"]


@pytest.mark.slow
def test_a_graph_break_is_counted_and_named(module):
    source = """
    class Model(nn.Module):
        def forward(self, x):
            x = x @ x
            print()
            return x @ x

    get_inputs = lambda: [torch.randn(8, 8)]
    """
    compiled, traced = module(source, "--framework=torch:compiled,torch:graph")
    assert (compiled["execution"], compiled["graph_breaks"]) == ("compiled", 1)
    assert "a graph break" in compiled["fall_backs"]
    assert (traced["execution"], traced["verified"]) == ("graph", True)


@pytest.mark.slow
def test_explain_finds_a_slowed_operator_in_the_profile(dlbench, module, runtimes):
    slowed = torch_with(
        dlbench,
        "F = torch.nn.functional\nreal = F.gelu\n"
        "F.gelu = lambda x, **k: (x.sort(), real(x, **k))[1]",
    )
    rows = module(MLP, f"--framework=torch,slow={slowed},onnxruntime,openvino", command="explain")
    assert ["operator_sort_s" in row for row in rows] == [False, True, False, False]
    for row in rows:
        assert "operator_matrix_product_s" in row
        assert row["verified"]


def test_own_arrays_reach_the_model(dlbench, module):
    source = """
    class Model(nn.Module):
        def forward(self, x, ids):
            assert (x[:, 0] == ids).all() and len(x) == 3
            return x.sum(1)

    get_inputs = lambda: [torch.randn(2, 4), torch.zeros(2, dtype=torch.long)]
    """
    np.savez(dlbench.folder / "x.npz", ids=np.arange(7), x=np.arange(7.0)[:, None].repeat(4, 1))
    [row] = module(source, "--inputs=x.npz", "--batch-size=3", "--framework=torch")
    assert row["verified"]
    assert row["inputs"].startswith("x-")


@pytest.mark.slow
def test_attention_is_one_operator_unless_the_runtime_lacks_it(dlbench, module, runtimes):
    source = """
    class Model(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x)

    get_inputs = lambda: [torch.randn(2, 2, 8, 16)]
    """
    older = dlbench.python_with(
        "import os\nos.environ['ORT_DISABLE_TELEMETRY'] = '1'\nimport onnxruntime as ort\n"
        "real = ort.InferenceSession\n"
        "lacks = lambda path: b'Attention' in open(path, 'rb').read()\n"
        "ort.InferenceSession = lambda path, *a, **k: real(path + '.no' * lacks(path), *a, **k)"
    )
    rows = module(source, f"--framework=onnxruntime,old=onnxruntime@{older}", command="explain")
    assert [(row["verified"], "operator_attention_s" in row) for row in rows] == [
        (True, True),
        (True, False),
    ]
