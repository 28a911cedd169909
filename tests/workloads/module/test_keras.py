"""A .keras file, in Keras's three back ends and in the runtimes."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.running import contestant

pytestmark = pytest.mark.xdist_group("keras")
SAVING = """
import keras
from keras import layers as L
keras.utils.set_random_seed(0)
images = [keras.Input((None, None, 3)), L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU()]
images += [L.Conv2D(4, 1), L.GlobalAveragePooling2D(), L.Dropout(0.3), L.Dense(5, "softmax")]
keras.Sequential(images).save("images.keras")

tokens, side = keras.Input((None,), name="tokens"), keras.Input((3,), name="side")
joined = L.Concatenate()([L.GlobalAveragePooling1D()(L.Embedding(20, 4)(tokens)), side])
joined = L.BatchNormalization()(L.Dense(8, "tanh", kernel_regularizer="l2")(joined))
joined = L.GaussianNoise(0.3)(L.Dropout(0.3)(joined))
model = keras.Model([tokens, side], {"kind": L.Dense(4)(joined), "price": L.Dense(1)(joined)})
losses = {"kind": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "price": "mae"}
model.compile(keras.optimizers.SGD(0.01, momentum=0.9, global_clipnorm=0.1), losses)
model.save("compiled.keras")

unsafe = L.Lambda(lambda x: (open("ran", "w"), x)[1], output_shape=(2,))
keras.Sequential([keras.Input((2,)), unsafe]).save("unsafe.keras")
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    contestant("tensorflow")
    folder = tmp_path_factory.mktemp("keras")
    variables = {**os.environ, "KERAS_BACKEND": "torch", "KERAS_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", SAVING], cwd=folder, env=variables, check=True)
    return lambda name: folder / f"{name}.keras"


@pytest.mark.others
def test_five_contestants_share_one_table(dlbench, saved, runtimes):
    contestant("jax")
    rows = dlbench.rows_of("macro", saved("images"), "--param=image_size=12", "--batch-size=4")
    assert [(row["label"], row["execution"], row["verified"]) for row in rows] == [
        ("tensorflow", "graph", True),
        ("torch", "eager", True),
        ("jax", "compiled", True),
        ("onnxruntime", "graph", True),
        ("openvino", "graph", True),
    ]
    assert all(row["error"] < 1e-5 and row["quality_measure"] == "top-1" for row in rows)


@pytest.mark.others
def test_its_own_step_is_checked_in_each_back_end(dlbench, saved):
    contestant("jax")
    plant = """
        import os
        os.environ["KERAS_BACKEND"] = "torch"
        import keras
        keras.optimizers.SGD()._clip_gradients.__func__.__code__ = (lambda self, g: g).__code__
    """
    labels = f"tensorflow,torch,jax,unclipped=torch@{dlbench.python_with(plant)}"
    words = ["--mode=train", "--batch-size=8", "--sequence-length=5", f"--framework={labels}"]
    rows = dlbench.rows_of("macro", saved("compiled"), *words, status=1)
    assert [row["verified"] for row in rows] == [True, True, True, False]
    assert all("its own loss and SGD" in row["route"] for row in rows[:3])
    assert "did not change as the optimiser" in rows[3]["reason"]


@pytest.mark.slow
def test_code_in_the_file_does_not_run(dlbench, saved):
    [row] = dlbench.rows_of("macro", saved("unsafe"), "--framework=tensorflow", status=2)
    assert "safe mode" in row["reason"]
    assert not (dlbench.folder / "ran").exists()


def test_what_is_no_keras_model_gets_one_line(dlbench):
    (dlbench.folder / "old.keras").write_bytes(b"\x89HDF\r\n\x1a\n")
    assert "Keras 3 did not write it" in dlbench.refusal("macro", "old.keras")
    assert "No such file" in dlbench.refusal("macro", "none.keras")
    with zipfile.ZipFile(dlbench.folder / "sub.keras", "w") as archive:
        archive.writestr("config.json", '{"class_name": "Mine", "config": {}}')
    assert "does not state its inputs" in dlbench.refusal("macro", "sub.keras")
