"""The parts of a user's model's way to a GPU that PyTorch's CPU build can run."""

from types import SimpleNamespace

import pytest

from dlbench.specs.module import Traits
from tests.frameworks.onnx_files import normal, require

pytestmark = pytest.mark.xdist_group("onnx")


@pytest.fixture
def torch():
    require("torch")
    import torch

    return torch


def test_operators_get_their_kernels_times_and_not_their_launches(torch):
    from torch.autograd.profiler_util import FunctionEvent

    from dlbench.frameworks.torch.profiling import NO_OPERATOR, kernel_times

    events, kinds = [], torch.autograd.DeviceType

    def event(name, length_us, kind, **others):
        events.append(
            FunctionEvent(0, name, 0, 0, length_us, use_device="cuda", device_type=kind, **others)
        )
        return events[-1]

    def on_host(name, parent=None, kernel=None):
        own = event(name, 500, kinds.CPU)
        if parent:
            parent.append_cpu_child(own)
            own.set_cpu_parent(parent)
        if kernel:
            own.append_kernel(kernel[0], 0, event(*kernel, kinds.CUDA).device_time_total)
        return own

    on_host("aten::view")
    assert kernel_times(events) == {}
    on_host("aten::addmm", on_host("aten::linear"), ("cutlass::Kernel", 7))
    on_host("aten::_fused_adamw_", on_host("Optimizer.step"), ("void adam", 3))
    event("Optimizer.step", 4, kinds.CUDA, is_user_annotation=True)
    event("the user's own kernel", 2, kinds.CUDA)
    assert kernel_times(events) == {
        "aten::linear": 7000,
        "aten::_fused_adamw_": 3000,
        NO_OPERATOR: 2000,
    }


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("dtype", ["float32", "tf32"])
def test_a_runner_that_takes_the_cpu_for_a_gpu(torch, dtype):
    from dlbench.frameworks.runner import RunSettings
    from dlbench.frameworks.torch.program import Program
    from dlbench.frameworks.torch.runner import TorchRunner

    waits, x = [], normal(1, 2, 4, 4)
    setup = SimpleNamespace(device="cpu", gpu=0)
    backend = SimpleNamespace(setup=setup, wait=lambda: waits.append("waited"))
    program = Program(torch.nn.Conv2d(2, 2, 3), ((torch.from_numpy(x),), {}), "")
    manner = RunSettings(dtype, traits=Traits(channels_last=True, changes_inputs=True))
    runner = TorchRunner(backend, program, manner, {"input": x})
    runner.setup()
    assert waits == ["waited"]
    runner.outputs(runner.run())
    assert runner.facts().fall_backs == ["output is returned on the CPU"]
    assert ("channels last" in runner.facts().route) == (dtype == "tf32")
    runner.profile()
    assert runner.operators() == []


def test_recurrent_weights_are_joined_after_they_have_moved(torch, monkeypatch):
    from dlbench.frameworks.torch.program import Program

    module, seen = torch.nn.Sequential(torch.nn.LSTM(2, 2)), []
    monkeypatch.setattr(torch, "set_default_dtype", lambda dtype: None)
    module[0].flatten_parameters = lambda: seen.append(module[0].weight_hh_l0.dtype)
    Program(module, ((), {}), "").convert("cpu", torch.float64)
    assert seen == [torch.float64]


def test_each_way_to_name_a_gpu_stays_on_the_cpu(torch):
    from dlbench.worker.modules.staying import StayOnCpu

    with StayOnCpu():
        tensors = [
            torch.ones(1).cuda(),
            torch.ones(1).to("cuda:1", torch.float16),
            torch.ones(1).to(device=torch.device("cuda")),
            torch.arange(2, device="cuda"),
            torch.nn.Linear(1, 1).cuda().weight,
            torch.nn.Linear(1, 1).to("cuda").weight,
        ]
    assert all(tensor.is_cpu for tensor in tensors)
    assert tensors[1].dtype == torch.float16
