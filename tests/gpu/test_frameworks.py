"""The frameworks' GPU branches, run by their CPU builds, and users' code that queues GPU work."""

import inspect
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

from dlbench.api.checking import Checker
from dlbench.frameworks.layouts import as_images
from dlbench.reference.winograd import winograd_hint
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.waiting import call_once
from dlbench.workloads.model.built_in import MODELS
from tests.running import ROOT, contestant

GPU = WorkerSetup("cuda:0")
PRELUDE = """
import importlib, sys, types

sys.modules["dlbench"] = types.ModuleType("dlbench")  # Without the coordinator's dependencies.
sys.modules["dlbench"].__path__ = [sys.argv[1]]
from dlbench.frameworks.backend import Arguments
from dlbench.reference.kernel_check import kernel_check
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.specs.tensors import KernelOutput, select

class AsIfOnGpu(WorkerSetup):
    gpu = 0

package = "dlbench.frameworks." + sys.argv[2]
backend = importlib.import_module(package + ".backend").BACKEND(WorkerSetup())
kernels = importlib.import_module(package + ".kernels")

def normalise(shape, axis, mode="infer"):
    spec, job = BatchNorm(shape, axis, mode), KernelJob(backward=mode == "train")
    route = kernels.batchnorm(spec, job, AsIfOnGpu())
    check = kernel_check(spec, job.dtype, job.backward, 0, 0)
    arrays = route.pack({name: own.expand() for name, own in check.values.items()})
    tensors = {name: backend.place(own, job.dtype) for name, own in arrays.items()}
    arguments = Arguments(list(tensors), list(tensors.values()), [0, 1, 2] * job.backward)
    call = backend.build(route, job, "eager", arguments)
    found = {**tensors, **call.outputs(call.run())}
    found = route.unpack({name: backend.fetch(own) for name, own in found.items()})
    outputs = {
        name: KernelOutput(select(found[name], own.selection), found[name].shape, True)
        for name, own in check.expected.items()
    }
    assert check.judge(outputs).fault is None, check.judge(outputs)
    return route.name, tensors["x"]
"""


def run_in(framework, function):
    """Runs the function's body in the framework's interpreter, and gives it the prelude's names."""
    body = textwrap.dedent(inspect.getsource(function))
    names = ", ".join(inspect.signature(function).parameters)
    program = f"{PRELUDE}\n{body}\n{function.__name__}({names})"
    words = [contestant(framework).python, "-c", program, ROOT / "dlbench", framework]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize(
    ("spec", "view", "layout"),
    [
        (BatchNorm((32, 64, 56, 48), -1, "infer"), (32, 64, 56, 48), "NHWC"),
        (BatchNorm((2, 3, 4, 5, 6), -1), (2, 12, 5, 6), "NHWC"),
        (BatchNorm((32, 64, 56, 48), 2), (2048, 56, 48, 1), "NCHW"),
        (BatchNorm((8, 5), 0), (1, 8, 5, 1), "NCHW"),
        (BatchNorm((65535, 8), 1, "infer"), (65535, 8, 1, 1), "NCHW"),
        (BatchNorm((65536, 8), 1, "infer"), (1, 65536, 1, 8), "NHWC"),
        (BatchNorm((65536, 8), 1, "train"), (65536, 8, 1, 1), "NCHW"),
        (BatchNorm((880802, 8), 1, "train"), (1, 880802, 1, 8), "NHWC"),
    ],
)
def test_a_view_keeps_within_cudnns_batch(spec, view, layout):
    assert as_images(spec) == (view, layout)


def in_pytorch(backend, normalise, AsIfOnGpu):
    import numpy as np
    import torch

    from dlbench import layers
    from dlbench.frameworks.model import Task
    from dlbench.frameworks.torch.model import TorchModel
    from dlbench.specs.weights import WeightDraw, draw_weights

    name, x = normalise((3, 4, 5, 6), -1, "train")
    assert name == "torch.batch_norm on a view, channels last, without cuDNN"
    assert x.shape == (3, 6, 4, 5)
    assert x.is_contiguous(memory_format=torch.channels_last)
    kinds = torch._C._BatchNormBackend
    torch._C._select_batch_norm_backend = lambda x, *_: kinds.Cudnn if x.ndim > 2 else kinds.Native
    assert normalise((3, 5, 6), -1)[0].endswith("channels last, by cuDNN")
    assert normalise((3, 6), -1)[0] == "torch.batch_norm, without cuDNN"

    def build(setup, shape, parts, task):
        network, backend.setup = layers.Model(shape, parts)._network, setup
        model = TorchModel(backend, network, task, draw_weights(network, WeightDraw(0)))
        return model, model.place(*map(network.arrange, network.draw_samples(2, [0])))[0]

    cpu, cnn = backend.setup, [layers.Conv(4, 3), layers.Flatten(), layers.Dense(3)]
    gpu = AsIfOnGpu()
    for setup, dtype, last in [
        (gpu, "float32", False),
        (gpu, "tf32", True),
        (cpu, "float32", True),
    ]:
        model, x = build(setup, (3, 5, 5), cnn, Task(2, False, dtype))
        assert ("channels last" in model.route) == last
        assert (
            x.is_contiguous() == model._tensors[next(iter(model._tensors))].is_contiguous() != last
        )

    rnn, seen, lstm = (
        [layers.Embedding(7, 4), layers.LSTM(6, layers=2), layers.Dense(7)],
        [],
        torch.lstm,
    )
    model, x = build(cpu, (3,), rnn, Task(2, False))
    expected = backend.fetch(model.predict(x))

    def spy(x, state, weights, *options):
        buffers = {weight.untyped_storage().data_ptr() for weight in weights}
        types = {own.dtype for own in (x, *state, *weights)}
        seen.append((torch.is_autocast_enabled("cpu"), types, len(buffers)))
        return lstm(x, state, weights, *options)

    torch.lstm = spy
    model, x = build(gpu, (3,), rnn, Task(2, False, "bfloat16"))
    error = np.linalg.norm(backend.fetch(model.predict(x)) - expected) / np.linalg.norm(expected)
    assert (seen, error < 0.03) == ([(False, {torch.bfloat16}, 1)], True)
    assert "LSTM without cuDNN" in model.route


def test_pytorchs_layouts_kernels_and_lstm():
    run_in("torch", in_pytorch)


def in_mxnet(normalise):
    name, x = normalise((300, 300, 3, 2), 1)
    assert (name.endswith("by cuDNN"), x.shape) == (True, (300, 300, 3, 2))
    assert normalise((300, 300, 3, 2), -1)[0].endswith("without cuDNN")


def test_mxnets_batchnorm_is_right_on_those_views():
    run_in("mxnet", in_mxnet)


def in_tensorflow(normalise):
    name, x = normalise((300, 300, 2), -1)
    assert (name.endswith("on a view, by cuDNN"), x.shape[0]) == (True, 300)
    name, x = normalise((300, 300, 3, 2), 2)
    assert (name.endswith("between transposing copies, by cuDNN"), x.shape[0]) == (True, 1)
    assert normalise((3, 4, 5, 6), -1, "train")[0].endswith("by cuDNN on an NCHW copy")


@pytest.mark.slow
def test_tensorflows_batchnorm_is_right_on_those_views():
    run_in("tensorflow", in_tensorflow)


def in_paddle(normalise):
    name, x = normalise((300, 300, 2), -1)
    assert (name.endswith("by cuDNN"), x.shape[0]) == (True, 300)
    name, x = normalise((300, 300, 3, 2), 2)
    assert (name.endswith("without cuDNN"), x.ndim) == (True, 3)


@pytest.mark.others
def test_paddles_batchnorm_is_right_on_those_views():
    run_in("paddle", in_paddle)


def in_jax(backend, kernels, types, Arguments, KernelJob, WorkerSetup):
    import jax
    import numpy as np
    from jax._src import xla_bridge

    from dlbench.specs.kernels.gemm import Gemm

    gpu = types.SimpleNamespace(platform="gpu", id=0, local_hardware_id=2, compute_capability="9.0")
    opened = []

    def devices(*_):
        opened.append(xla_bridge._options_from_jax_configs("cuda").get("visible_devices"))
        return [gpu]

    def precisions(dtype):
        backend.setup = WorkerSetup("cuda:2", tf32=dtype == "tf32")
        assert backend._find_gpu(2) is gpu
        job = KernelJob(dtype, backward=True)
        tensors = [backend.place(np.ones((2, 2)), job.storage)] * 3
        route = kernels.gemm(Gemm((2, 2, 2)), job, backend.setup)
        call = backend.build(route, job, "eager", Arguments(["a", "b", "dy"], tensors, [0, 1]))
        steps = jax.make_jaxpr(call.run)().eqns
        return [str(step.params["precision"]) for step in steps if "precision" in step.params]

    jax.devices = devices
    assert precisions("tf32") == precisions("bfloat16") == ["None"] * 3
    assert ["HIGHEST" in text for text in precisions("float32")] == [True] * 3
    assert opened == [[2]] * 3
    tensor = types.SimpleNamespace(devices=lambda: [gpu], dtype=np.dtype("float32"))
    assert backend.placement(tensor) == ("cuda:2", "float32")


@pytest.mark.others
def test_jax_opens_one_gpu_and_is_strict_only_in_float32():
    run_in("jax", in_jax)


def test_a_refusal_names_winograd_only_where_cudnn_could_have_chosen_it():
    conv = Conv((8, 4, 16, 16), (4, 5, 5))
    assert "Winograd" in winograd_hint(conv, "float32", GPU, 2e-3)
    assert "Winograd" in winograd_hint(MODELS["alexnet"].make()._network, "float32", GPU, 2e-3)
    for work in (
        conv._replace(filters=(4, 3, 3)),
        conv._replace(stride=(2, 2)),
        Gemm((5, 5, 5)),
        MODELS["resnet"].make()._network,
    ):
        assert not winograd_hint(work, "float32", GPU, 2e-3)
    for dtype, setup, error in [
        ("float64", GPU, 2e-3),
        ("float32", WorkerSetup(), 2e-3),
        ("float32", GPU._replace(vendor_kernels=False), 2e-3),
        ("float32", GPU, 0.9),
        ("float32", GPU, None),
    ]:
        assert not winograd_hint(conv, dtype, setup, error)


@pytest.fixture
def install(monkeypatch):
    """Puts stand-ins in the place of modules, and hides any real framework."""
    for name in ("torch", "tensorflow", "jax", "paddle", "mxnet"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    return lambda name, **parts: monkeypatch.setitem(sys.modules, name, SimpleNamespace(**parts))


@pytest.mark.parametrize("has_gpu", [True, False])
@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_cupy_and_numba_are_waited_for_on_a_gpu(install, library, has_gpu):
    queued = []
    if library == "cupy":
        runtime = SimpleNamespace(deviceSynchronize=queued.clear)
        install("cupy", cuda=SimpleNamespace(is_available=lambda: has_gpu, runtime=runtime))
    else:
        install("numba.cuda", synchronize=queued.clear)
        driver = SimpleNamespace(is_initialized=True, is_available=has_gpu)
        install("numba.cuda.cudadrv.driver", driver=driver)
    call_once(lambda: queued.append("kernel"), (), lambda: 0)
    assert queued == ([] if has_gpu else ["kernel"])


def test_a_check_admits_tf32_only_where_it_is_allowed_and_says_so(install):
    def pytorch(precision, on_gpu=True):
        cuda = SimpleNamespace(
            is_initialized=lambda: on_gpu, get_device_capability=lambda: (9, 0), device_count=int
        )
        switch, unset = (SimpleNamespace(fp32_precision=own) for own in (precision, "none"))
        cudnn = SimpleNamespace(conv=switch, rnn=switch)
        backends = SimpleNamespace(cudnn=cudnn, cuda=SimpleNamespace(matmul=unset))
        install("torch", cuda=cuda, backends=backends)

    def notes(result, expected):
        checker = Checker({"old": lambda: expected, "new": lambda: result}, None, None)
        checker.check()
        return " ".join(checker.notes())

    a, b = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    rounded = (a.view(np.int32) & ~0x1FFF).view(np.float32) @ b
    pytorch("tf32")
    assert "new agreed only to the precision of TF32, which PyTorch" in notes(rounded, a @ b)
    assert "TF32" not in notes(a @ b, a @ b)
    for result, expected in [(1.1 * rounded, a @ b), (rounded.astype("f8"), a.astype("f8") @ b)]:
        with pytest.raises(ValueError, match="does not agree"):
            notes(result, expected)
    for settings in [("ieee", True), ("tf32", False)]:
        pytorch(*settings)
        with pytest.raises(ValueError, match="does not agree"):
            notes(rounded, a @ b)


class CupyArray:
    def __init__(self, values):
        self.get, self.copy, self.nbytes = values.copy, values.copy, values.nbytes
        self.__cuda_array_interface__, self._values = values.__array_interface__, values

    def __setitem__(self, where, values):
        self._values[where] = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def test_cupys_results_are_compared():
    def check(old, new):
        Checker({"old": old, "new": new}, None, None).check()

    x, out = np.arange(1.0, 9.0), CupyArray(np.zeros(8))
    check(lambda: x, lambda: CupyArray(x.copy()))
    with pytest.raises(ValueError, match="does not agree"):
        check(lambda: x, lambda: CupyArray(x + 1))
    with pytest.raises(ValueError, match="without filling it"):
        check(lambda: out.__setitem__(..., x) or out, lambda: out)
