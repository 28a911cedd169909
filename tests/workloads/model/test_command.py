import numpy as np
import pytest

from tests.data.writing import FASHION, fashion_as_cifar, write_cifar
from tests.running import ROOT, contestant, missing

NUMPY = ["--framework=numpy", "--replicates=1"]
PTB = ROOT.parent / "shared" / "data" / "ptb"


@pytest.fixture
def small(dlbench):
    """A user's model and data, on which it learns."""
    dlbench.variables["HOME"] = str(dlbench.folder)
    source = "from dlbench.layers import *\nprint('hello')\n"
    source += "MODEL = Model((6,), [Dense(16), ReLU(), Dense(2)], batch_size=8)\n"
    (dlbench.folder / "small.py").write_text(source)
    x = np.random.default_rng(0).standard_normal((500, 6))
    y = x[:, 0] > 0
    splits = {"x_train": x[:400], "y_train": y[:400], "x_test": x[400:], "y_test": y[400:]}
    np.savez(dlbench.folder / "small.npz", **splits)
    return lambda *words, status=0: dlbench.rows_of("macro", "small.py", *words, status=status)


def test_a_sweep_goes_on_past_a_batch_that_does_not_fit(small):
    words = ["--batch-size=4,999999999999,8", "--mode=train,infer", "--framework=a=numpy,b=numpy"]
    rows = small(*words, "--replicates=2", status=1)
    assert [row["status"] for row in rows[::4]] == ["ok", "out-of-memory", "ok"]
    row = rows[-1]
    assert (row["mode"], row["parameters"], row["verified"]) == ("infer", 146, True)
    assert row["samples_per_s"] == pytest.approx(8 / row["time_s"])
    assert None not in (row["first_call_s"], row["peak_resident_bytes"], row["ratio_low"])
    assert (row["loss"], row["accuracy"]) == (None, None)


def test_training_reports_each_epoch_and_gives_no_verdict_until_repeated(dlbench, small):
    words = ["--data=.", "--epochs=3", "--target-accuracy=80%", "--framework=a=numpy,b=numpy"]
    a, b = small(*words, "--output=once.jsonl")
    assert a["epoch_losses"] == b["epoch_losses"]
    losses, times = ([*map(float, b[key].split())] for key in ("epoch_losses", "epoch_times_s"))
    assert losses[0] > losses[2] == pytest.approx(b["loss"], rel=1e-3)
    assert b["accuracy"] > 0.9
    assert b["total_s"] == pytest.approx(sum(times), rel=1e-3)
    assert b["total_s"] == pytest.approx(150 * b["mean_batch_s"] + b["input_wait_s"])
    assert b["time_to_target_s"] == pytest.approx(times[0], rel=1e-3)
    assert (b["time_low_s"], b["verdict"]) == (None, None)
    table = dlbench.run("report", "once.jsonl", "--verbose").stdout
    assert "did not fall" not in table
    assert all(word in table for word in ("epoch 3", "input wait", "to target", "memory", "first"))
    assert max(map(len, table.splitlines())) <= 80
    assert small(*words, "--replicates=2")[1]["verdict"] is not None


def last_table(dlbench):
    return dlbench.run("report", max(dlbench.folder.glob("results/*")), "--verbose").stdout


def test_a_loss_that_does_not_fall_gets_a_warning(dlbench, small):
    [row] = small("--data=.", "--lr=1e-12", "--target-accuracy=0.99", *NUMPY)
    assert (row["status"], row["time_to_target_s"]) == ("ok", None)
    assert "numpy's loss did not fall" in last_table(dlbench)


@pytest.mark.parametrize("words", [["--data=."], []], ids=["training", "step"])
def test_a_loss_that_goes_non_finite_is_a_failure(small, words):
    [row] = small("--lr=1e6", *words, *NUMPY, status=1)
    assert (row["status"], row["time_s"]) == ("wrong-result", None)
    assert "NaN or infinite" in row["reason"]


def test_models_that_share_a_worker_get_no_peak_memory(small):
    rows = small("--batch-size=4,8", "--versus=batch_size", *NUMPY)
    assert [row["peak_resident_bytes"] for row in rows] == [None, None]


def test_a_users_model_can_import_a_module_beside_it(dlbench, small):
    (dlbench.folder / "nets").mkdir()
    (dlbench.folder / "small.py").rename(dlbench.folder / "nets" / "blocks.py")
    (dlbench.folder / "nets" / "mine.py").write_text("from blocks import MODEL")
    assert dlbench.rows_of("macro", "nets/mine.py", *NUMPY)[0]["verified"]


def test_synthetic_epochs_have_times_but_no_loss(small):
    [row] = small("--data=synthetic", "--epochs=2", "--epoch-size=80", *NUMPY)
    assert (row["samples"], row["loss"], row["accuracy"]) == (20, None, None)


def test_a_framework_that_trains_another_network_gets_no_time(dlbench, small):
    leaky = "import numpy as np\nreal = np.maximum\nnp.maximum = lambda x, y: real(x, 0.01 * x)"
    good, bad = small(f"--framework=numpy,b=numpy@{dlbench.python_with(leaky)}", status=1)
    assert (good["status"], bad["status"], bad["time_s"]) == ("ok", "wrong-result", None)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["resnt"], "did you mean resnet?"),
        (["fcn5", "--epochs=1"], "no data for fcn5"),
        (["fcn5", "--data=nowhere"], "nowhere: no such folder"),
        (["fcn5", "--dtype=float16"], "not float16"),
        (["fcn5", "--target-accuracy=75"], "write 0.75 or 75%"),
        (["fcn5", "--data=synthetic", "--target-accuracy=0.5"], "needs real data"),
        (["fcn5", "--data=synthetic", "--epochs=1", "--mode=infer"], "does not train"),
        (["none.py"], "none.py: no such file"),
    ],
)
def test_bad_options_get_one_line(dlbench, words, cause):
    dlbench.variables["HOME"] = str(dlbench.folder)
    assert cause in dlbench.refusal("macro", *words)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nMODEL = (", "own.py:2: '(' was never closed"),
        ("from dlbench.layers import *\n\nDense(-1)", "own.py:3: Dense: units is -1"),
        ("\nDense(1)", "own.py:2: NameError"),
        ("raise SystemExit(0)", "own.py:1: SystemExit"),
        ("MODEL = 1", "must define MODEL"),
    ],
)
def test_a_mistake_in_a_users_model_gets_its_line(dlbench, source, cause):
    (dlbench.folder / "own.py").write_text(source)
    assert cause in dlbench.refusal("macro", "own.py")


def train(dlbench, model, *words):
    contestant("torch")
    [row] = dlbench.rows_of("macro", model, "--framework=torch", *words)
    assert "did not fall" not in last_table(dlbench)
    return row


@pytest.mark.slow
def test_fcn5_learns_fashion_mnist(dlbench):
    if not FASHION.is_dir():
        missing("Debian's dataset-fashion-mnist is not installed")
    assert train(dlbench, "fcn5", "--data", FASHION, "--epoch-size=5120")["accuracy"] > 0.4


@pytest.mark.slow
def test_alexnet_learns_from_cifars_format(dlbench):
    write_cifar(dlbench.folder / "data", *fashion_as_cifar(2000, 200))
    assert train(dlbench, "alexnet", "--data=data", "--batch-size=32")["accuracy"] > 0.4


@pytest.mark.skipif(not PTB.is_dir(), reason="the Penn Treebank is not here")
@pytest.mark.slow
def test_the_lstm_lowers_its_perplexity(dlbench):
    assert np.exp(train(dlbench, "lstm", "--data", PTB, "--epoch-size=480")["test_loss"]) < 5000
