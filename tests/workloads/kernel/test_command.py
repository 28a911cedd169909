import pytest

from tests.running import contestant

AXES = ["--shape", "4x4x4x4", "--axis", "-1,1,2", "--framework", "a=numpy,b=numpy"]


def test_batchnorm_sets_each_axis_against_axis_1_and_each_framework_against_the_first(dlbench):
    rows = dlbench.rows("batchnorm", *AXES, "--output", "r.jsonl")
    assert len({row["group"] for row in rows}) == 1
    times = {(row["axis"], row["label"]): row["time_s"] for row in rows}
    for row in rows:
        across, along = times[row["axis"], "a"], times[1, row["label"]]
        assert row["ratio"] == (
            None if row["label"] == "a" else pytest.approx(row["time_s"] / across)
        )
        assert row["anchor_ratio"] == (
            None if row["axis"] == 1 else pytest.approx(row["time_s"] / along)
        )
        assert row["roofline_share"] > 0
    table = dlbench.run("report", "r.jsonl", "--verbose").stdout
    assert "GB/s" in table
    assert "vs axis 1" in table


def test_versus_axis(dlbench):
    rows = dlbench.rows("batchnorm", *AXES, "--versus", "axis=1")
    assert [(row["baseline"], row["ratio"] is None) for row in rows] == [
        ("axis=1", axis == 1) for axis in (-1, 1, 2)
    ] * 2


def test_cases_from_a_file(dlbench):
    (dlbench.folder / "c.csv").write_text("Hidden;Batch;Steps;Cell\n4;2;3;GRU\n")
    [row] = dlbench.rows("rnn", "--cases", "c.csv", "--framework", "numpy")
    assert (row["cell"], row["hidden"], row["batch_size"], row["steps"]) == ("gru", 4, 2, 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("conv --input 1x3x4x4 --filters 4x5x5", "more than the padded input"),
        ("conv --groups 7", "do not divide"),
        ("batchnorm --shape 4x4 --axis -3", "no axis -3"),
        ("batchnorm --shape 1x4 --axis 1", "more than one value"),
        ("batchnorm --set training", "no such set has batchnorm"),
        ("rnn --set train", "did you mean training"),
        ("rnn --cases absent.csv", "absent.csv: No such file"),
    ],
)
def test_bad_cases_get_one_line(dlbench, words, cause):
    assert cause in dlbench.refusal("micro", *words.split())


CONV = "conv --input 2x4x6x6 --filters 4x3x3"
BATCHNORM = "batchnorm --shape 4x4x16 --axis 1"
MISTAKES = {
    "flipped filter": (CONV, "conv2d", "real(a[0], a[1].flip(2, 3), *a[2:])", "y "),
    "missing gradient": (
        CONV + " --pass backward",
        "conv2d",
        "real(a[0], a[1].detach(), *a[2:]) + 0 * a[1].sum()",
        "dw ",
    ),
    "wrong axis": (
        BATCHNORM,
        "batch_norm",
        "real(a[0].transpose(0, 1), *a[1:]).transpose(0, 1)",
        "y ",
    ),
    "flipped momentum": (BATCHNORM, "batch_norm", "real(*a[:6], 0.9, *a[7:])", "mean "),
    "statistics not kept": (BATCHNORM, "batch_norm", "real(*a[:3], None, None, *a[5:])", "mean "),
    "another epsilon": (BATCHNORM, "batch_norm", "real(*a[:7], 1e-3, a[8])", "y "),
    "gate order": (
        "rnn --cell lstm --hidden 4 --batch-size 2 --steps 3",
        "lstm",
        "real(*a[:2], [w.roll(4, 0) for w in a[2]], *a[3:])",
        "y ",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_caught(dlbench, mistake):
    words, function, body, output = MISTAKES[mistake]
    code = f"""
        import sys
        if sys.argv[0] != "-c":
            import torch
            real = torch.{function}
            torch.{function} = lambda *a: {body}
    """
    python = dlbench.python_with(code, contestant("torch").python)
    [row] = dlbench.rows(*words.split(), "--replicates=1", f"--framework=torch@{python}", status=1)
    assert (row["status"], row["time_s"]) == ("wrong-result", None)
    assert row["reason"].startswith(output)


def test_a_rate_that_the_machine_cannot_reach_is_a_broken_measurement(dlbench):
    # Right whenever it is checked, and idle whenever it is timed.
    lazy = dlbench.numpy_with("import gc\nif not gc.isenabled(): return out")
    [row] = dlbench.rows("gemm", "--shape=1024x1024x1024", "--framework", lazy, status=1)
    assert (row["status"], row["time_s"]) == ("wrong-result", None)
    assert "broken measurement" in row["reason"]


def test_mxnets_forward_convolution_ends_in_the_cases_layout(dlbench):
    log = dlbench.folder / "onednn.log"
    code = f"""
        import os, sys
        if sys.argv[0] != "-c":
            os.environ["DNNL_VERBOSE"] = "1"
            os.dup2(os.open({str(log)!r}, os.O_WRONLY | os.O_CREAT), 1)
    """
    python = dlbench.python_with(code, contestant("mxnet").python)
    words = ["--input=2x16x8x8", "--filters=32x3x3", "--replicates=1"]
    dlbench.rows("conv", *words, f"--framework=mxnet@{python}")
    lines = log.read_text().splitlines()
    convolutions = sum(",convolution," in line for line in lines)
    reorders = sum(",reorder," in line and ",2x32x6x6," in line for line in lines)
    assert reorders == convolutions > 2
