"""Users' ONNX files in each runtime."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dlbench.errors import InputError, Unsupported
from dlbench.frameworks._onnx.outline import read_outline
from dlbench.frameworks._onnx.processor import computes_in
from dlbench.frameworks.onnxruntime.profiling import operator_times
from dlbench.system.limits import most_threads
from tests.frameworks.onnx_files import RUNTIMES, Image, Text, normal, require, start, write
from tests.running import ROOT

pytestmark = pytest.mark.xdist_group("onnx")
models = pytest.mark.parametrize("model", [Text(), Image()], ids=["text", "image"])
X = {"x": normal(4, 32)}


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param


@pytest.fixture
def load(runtime, tmp_path_factory):
    def converted_and_loaded(path, dtype, *batches, threads=1):
        backend, runner = start(runtime, threads)
        folder = str(tmp_path_factory.mktemp("converted"))
        return runner(
            backend, runner.convert(backend, path, dtype, folder, batches), dtype, batches[0]
        )

    return converted_and_loaded


def error(runner, model, inputs):
    runner.refill(inputs)
    pairs = zip(runner.outputs(runner.run()), model.outputs(**inputs), strict=True)
    return max(np.linalg.norm(found - right) / np.linalg.norm(right) for found, right in pairs)


def one_line(kind, function, *arguments):
    with pytest.raises(kind) as caught:
        function(*arguments)
    [line] = str(caught.value).splitlines()
    return line


@models
def test_float32_is_strict_on_each_new_input(load, model, tmp_path):
    runner = load(model.write(tmp_path), "float32", model.inputs(0))
    assert max(error(runner, model, model.inputs(seed)) for seed in range(3)) < 1e-6
    assert runner.facts()[1:7] == ("graph", "float32", 1, None, None, [])


def test_inputs_and_outputs_are_copies(load, tmp_path):
    model, first = Image(), Image().inputs(0)
    runner = load(model.write(tmp_path), "float32", first)
    [kept] = runner.outputs(runner.run())
    error(runner, model, model.inputs(1))
    assert (first["x"] == model.inputs(0)["x"]).all()
    assert kept == pytest.approx(model.outputs(**first)[0], abs=1e-5)


def test_threads_are_read_back(load, tmp_path):
    threads = min(2, most_threads())
    runner = load(Image().write(tmp_path), "float32", Image().inputs(0), threads=threads)
    assert runner.facts().threads == threads


@models
def test_int8_is_near_and_writes_only_in_its_folder(load, model, tmp_path):
    path = model.write(tmp_path)
    runner = load(path, "int8", *map(model.inputs, range(4)))
    assert 1e-4 < error(runner, model, model.inputs(5)) < 0.05
    assert (runner.facts().dtype, runner.facts().converted) == ("int8", 1)
    assert sorted(os.listdir(tmp_path)) == ["user.onnx", "user.onnx.data"]


def test_int8_is_never_echoed(runtime, tmp_path):
    backend, runner = start(runtime)
    with pytest.raises(Unsupported, match="int8"):
        runner(backend, Image().write(tmp_path), "int8", Image().inputs(0))


def test_a_model_with_nothing_to_quantise_is_unsupported(load, tmp_path):
    path = write(tmp_path, "(float[4, 32] x) => (float[4, 32] y) { y = Tanh(x) }")
    assert "quantise" in one_line(Unsupported, load, path, "int8", X)


def test_what_stays_in_float32_is_named(tmp_path):
    graph = """(float[4, 1, 32] x) => (float[4, 1, 1, 16] y) {
        z = MatMul(x, dense)
        y = GRU<hidden_size = 16>(z, w, r)
    }"""
    path = write(tmp_path, graph, dense=normal(32, 16), w=normal(1, 48, 16), r=normal(1, 48, 16))
    (backend, runner), inputs = start("onnxruntime"), {"x": normal(4, 1, 32)}
    converted = runner.convert(backend, path, "int8", str(tmp_path), [inputs])
    facts = runner(backend, converted, "int8", inputs).facts()
    assert (facts.converted, facts.fall_backs) == (0.25, ["1 GRU in float32"])


def test_a_file_that_came_quantised_does_not_pass_as_float32(load, tmp_path):
    backend, runner = start("onnxruntime")
    inputs = Image().inputs(0)
    runner.convert(backend, Image().write(tmp_path), "int8", str(tmp_path), [inputs])
    for dtype in ("float32", "int8"):
        assert load(str(tmp_path / "quantised.onnx"), dtype, inputs).facts().dtype == "int8"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_another_dtype_runs_only_where_it_is_real(load, runtime, dtype, tmp_path):
    model, path = Image(), Image().write(tmp_path)
    if runtime == "openvino" and dtype != "float64" and computes_in(dtype):
        runner = load(path, dtype, model.inputs(0))
        assert 1e-5 < error(runner, model, model.inputs(1)) < 0.02
        assert (runner.facts().dtype, runner.facts().converted) == (dtype, 1)
    else:
        assert dtype in one_line(Unsupported, load, path, dtype, model.inputs(0))


def test_an_outputs_size_may_depend_on_the_values(load, tmp_path):
    path = write(tmp_path, "(float[4] x) => (int64[1, n] y) { y = NonZero(x) }")
    runner = load(path, "float32", {"x": np.ones(4)})
    for values in ([1, 1, 0, 1], [0, 0, 1, 0]):
        runner.refill({"x": np.array(values)})
        assert runner.outputs(runner.run())[0].tolist() == [np.flatnonzero(values).tolist()]


def test_inputs_may_be_scalar_boolean_unused_or_absent_from_the_file(load, tmp_path):
    graph = """(float[?] x, float s, bool[3] b, float[1] idle) => (float[3] y, float[?] same) {
        y = Where(b, x, s)
        same = Identity(x)
    }"""
    inputs = {"x": np.arange(3.0), "s": np.array(7.0), "b": np.array([True, False, True])}
    runner = load(write(tmp_path, graph), "float32", {**inputs, "idle": np.ones(1), "no": X["x"]})
    assert [own.tolist() for own in runner.outputs(runner.run())] == [[0, 7, 2], [0, 1, 2]]


def test_inputs_that_do_not_fit_are_refused(load, tmp_path):
    path = Image().write(tmp_path)
    assert "x is nx16x9x9, and not 4x32" in one_line(InputError, load, path, "float32", X)
    assert "x is not among z" in one_line(InputError, load, path, "float32", {"z": X["x"]})


def test_a_missing_operator_is_named(load, tmp_path):
    path = write(tmp_path, "(float[4, 32] x) => (float[4, 32] y) { y = own.Twist(x) }")
    assert "Twist" in one_line(Unsupported, load, path, "float32", X)


@pytest.mark.parametrize("name", ["user.onnx", "user.onnx.data"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut"])
def test_a_damaged_file_gets_one_line(load, tmp_path, name, damage):
    path, file = Text().write(tmp_path), tmp_path / name
    if damage == "missing":
        file.unlink()
    else:
        os.truncate(file, file.stat().st_size // 2 if damage == "cut" else 0)
    assert name in one_line(InputError, load, path, "float32", Text().inputs(0))


def test_a_graph_that_makes_no_sense_gets_one_line(load, tmp_path):
    path = write(tmp_path, "(float[4, 32] x) => (float[4, 32] y) { y = Add(x, nothing) }")
    line = one_line(InputError, load, path, "float32", X)
    assert "user.onnx" in line
    assert ".cc:" not in line
    assert ".cpp:" not in line


def test_each_profiled_call_has_its_operators(load, tmp_path):
    graph = "(float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }"
    runner = load(write(tmp_path, graph), "float32", {"x": normal(256, 256)})
    for _ in range(3):
        runner.run()
        runner.profile()
    assert [call["MatMul"] > 0 for call in runner.operators()] == [True] * 3


def test_a_loops_body_is_counted_once():
    def event(operator, start, length):
        return {"name": "a_kernel_time", "args": {"op_name": operator}, "ts": start, "dur": length}

    events = [event("Relu", 0, 5), event("Add", 11, 3), event("Add", 15, 3), event("Loop", 10, 9)]
    assert operator_times([*events, {"name": "model_run"}]) == [
        {"Relu": 5000, "Add": 6000, "Loop": 3000}
    ]


def in_a_new_process(code, folder):
    """Any attempt of Python's to reach the network ends it before a packet is sent."""
    guard = (
        "import os, sys\n"
        "reaching = ('socket.connect', 'socket.getaddrinfo', 'socket.sendto', 'urllib.Request')\n"
        "sys.addaudithook(lambda event, _: event in reaching and os._exit(3))\n"
        "from tests.frameworks.onnx_files import *\n"
    )
    variables = {name: os.environ[name] for name in ("PATH",)}
    variables.update(HOME=str(folder), PYTHONPATH=f"{folder}:{ROOT}")
    subprocess.run([sys.executable, "-c", guard + code], cwd=folder, env=variables, check=True)


def test_a_timed_worker_imports_no_converter(runtime, tmp_path):
    backend, runner = start(runtime)
    path = runner.convert(
        backend, Text().write(tmp_path), "int8", str(tmp_path), [Text().inputs(0)]
    )
    outline = None if path.endswith(".xml") else read_outline(path)
    code = f"""
import pickle
backend, runner = start({runtime!r})
outline = pickle.loads({pickle.dumps(outline)!r})
loaded = runner(backend, {path!r}, "int8", Text().inputs(0), outline)
loaded.outputs(loaded.run()), loaded.facts(), backend.settings()
assert not {{"onnx", "nncf", "google.protobuf"}} & set(sys.modules)
"""
    in_a_new_process(code, tmp_path)


def test_onnx_runtimes_telemetry_is_off_before_it_loads(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(
        "import os\nos._exit(0 if os.environ.get('ORT_DISABLE_TELEMETRY') == '1' else 4)"
    )
    in_a_new_process("start('onnxruntime'); sys.exit(5)", tmp_path)


@pytest.mark.slow
def test_neither_openvino_nor_nncf_loads_its_telemetry(tmp_path):
    require("nncf")
    path = Image().write(tmp_path)
    Path(tmp_path, "openvino_telemetry.py").write_text("import os\nos._exit(4)")
    code = f"""
backend, runner = start("openvino")
runner.convert(backend, {path!r}, "int8", ".", [Image().inputs(0)])
assert "nncf" in sys.modules
"""
    in_a_new_process(code, tmp_path)
