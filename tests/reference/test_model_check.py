"""The reference against finite differences, and the checks against mistakes planted in PyTorch."""

import functools

import numpy as np
import pytest

from dlbench import native
from dlbench.conformance.cases import NETWORKS
from dlbench.frameworks.model import Task
from dlbench.frameworks.numpy.model import NumpyTrainer
from dlbench.reference.model_check import model_check
from dlbench.specs.network import is_state
from dlbench.specs.settings import WorkerSetup
from dlbench.specs.weights import WeightDraw, draw_weights
from dlbench.worker.operation import Context
from dlbench.worker.operations.model import LoadModel
from dlbench.workloads.model.cases import choose_model
from tests.running import contestant

pytestmark = pytest.mark.xdist_group("exercise")


def step(network, weights, x, y, shares=None):
    """The loss, and each weight's change at a learning rate of 1."""
    own = {key: array.copy() for key, array in weights.items()}
    loss = NumpyTrainer(network, own, 1.0, shares).step(network.arrange(x), network.arrange(y))[0]
    return loss, {key: weights[key] - own[key] for key in own}


def start(name):
    network = NETWORKS[name]._replace(clip_norm=None, adam=None)
    weights = {
        key: array.astype(float) for key, array in draw_weights(network, WeightDraw(1)).items()
    }
    x, y = network.draw_samples(3, [1])
    return network, weights, x if network.vocabulary else x.astype(float), y


@pytest.mark.parametrize("name", NETWORKS)
def test_the_references_gradients_match_finite_differences(name):
    network, weights, x, y = start(name)
    gradients, random = step(network, weights, x, y)[1], np.random.default_rng(0)
    for key in (key for key in weights if not is_state(key)):
        way = 1e-6 * random.standard_normal(weights[key].shape)
        up, down = (step(network, {**weights, key: weights[key] + d}, x, y)[0] for d in (way, -way))
        assert (up - down) / 2 == pytest.approx(np.vdot(gradients[key], way), rel=1e-5, abs=1e-13)


@pytest.mark.parametrize("name", NETWORKS)
def test_weighted_samples_stand_for_a_batch_that_repeats_them(name):
    network, weights, x, y = start(name)
    picks = np.array([0, 1, 1, 2, 1, 0])
    whole = step(network, weights, x[picks], y[picks])
    short = step(network, weights, x, y, np.bincount(picks) / len(picks))
    assert short[0] == pytest.approx(whole[0])
    for key in weights:
        assert short[1][key] == pytest.approx(whole[1][key], abs=1e-12)


def set_on(kind, **values):
    def plant(model):
        for name, module in model._modules.items():
            if name.startswith(kind):
                vars(module).update(values)

    return plant


def replace_network(**fields):
    return lambda model: setattr(model, "network", model.network._replace(**fields))


def drop_a_block(model):
    model._modules["residual14"].forward = lambda x: x.clone()


def pad_as_tensorflows_same(model):
    from torch.nn.functional import pad

    for module in model._modules.values():
        if getattr(module, "stride", None) == (2, 2):
            module.padding = (0, 0)
            module.register_forward_pre_hook(lambda _, inputs: pad(inputs[0], (0, 1, 0, 1)))


def flatten_channels_last(model):
    model._modules["flatten1"].forward = lambda x: x.permute(0, 2, 3, 1).flatten(1)


def change_gates(change):
    def plant(model):
        import torch

        module = model._modules["lstm1"]

        def forward(x):
            own = {name: change(name, item) for name, item in module.lstm.named_parameters()}
            y = torch.func.functional_call(module.lstm, own, x.unflatten(0, (module.steps, -1)))
            return y[0].flatten(0, 1)

        module.forward = forward

    return plant


def swap_gates(name, tensor):
    return tensor.unflatten(0, (4, -1))[[0, 2, 1, 3]].flatten(0, 1)


def add_forget_bias(name, tensor):
    ones = tensor.new_tensor([0, 1, 0, 0]).repeat_interleave(len(tensor) // 4)
    return tensor + ones if name.startswith("bias_ih") else tensor


def sum_the_gradient(model):
    for tensor in model._learned:
        tensor.register_hook(lambda gradient: gradient * model.task.batch_size)


def sum_the_loss(model):
    model.task = model.task._replace(batch_size=1)


def attend_with(**options):
    def plant(model):
        import torch

        if "shift" in options:
            options["attn_mask"] = torch.ones(64, 64, dtype=bool).tril(options.pop("shift"))
        attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, **options)
        model._modules["attention4"].attend = attend

    return plant


def skip_bias_correction(model):
    restart = model.restart

    def late_in_training(weights, lr):
        restart(weights, lr)
        for weight in model._learned:
            moments = {name: weight.detach() * 0 for name in ("exp_avg", "exp_avg_sq")}
            model._optimiser.state[weight] = {"step": weight.new_tensor(1e6), **moments}

    model.restart = late_in_training


def first_fault(name, plant, training=True):
    contestant("torch")
    from dlbench.frameworks.torch.backend import TorchBackend

    network, task = choose_model(name).network, Task(2 if name == "gpt" else 6, training)
    operation = LoadModel(network, task).load(
        Context("torch", TorchBackend(WorkerSetup()), native.loop())
    )
    build = operation._build

    def planted(*arguments):
        plant(model := build(*arguments))
        return model

    operation._build = planted
    for number in (0, 1):
        check = model_check(network, task, 0, number)
        if fault := check.judge(check.request(check.picks).answer(operation).outputs).fault:
            return fault
    return None


MISTAKES = {
    "a dropped block": ("resnet", drop_a_block, "the logits"),
    "wrong padding": ("resnet", pad_as_tensorflows_same, "the logits"),
    "epsilon 1e-3": ("resnet", set_on("batchnorm", eps=1e-3), "the logits"),
    "epsilon 2e-5": ("resnet", set_on("batchnorm", eps=2e-5), "the logits"),
    "flipped BatchNorm momentum": ("resnet", set_on("batchnorm", momentum=0.9), "running"),
    "missing momentum in a ResNet": ("resnet", replace_network(momentum=0), "over two steps"),
    "a summed gradient in a ResNet": ("resnet", sum_the_gradient, "over two steps"),
    "flatten order": ("alexnet", flatten_channels_last, "the logits"),
    "a summed loss": ("alexnet", sum_the_loss, "the loss"),
    "missing momentum": ("alexnet", replace_network(momentum=0), "over two steps"),
    "gate order": ("lstm", change_gates(swap_gates), "the logits"),
    "a forget bias": ("lstm", change_gates(add_forget_bias), "the logits"),
    "missing clipping": ("lstm", replace_network(clip_norm=None), "the gradient of"),
    "no causal mask": ("gpt", attend_with(), "the logits"),
    "a shifted mask": ("gpt", attend_with(shift=1), "the logits"),
    "a wrong scale": ("gpt", attend_with(is_causal=True, scale=256**-0.5), "the logits"),
    "the other GELU": ("gpt", set_on("gelu", approximate="tanh"), "the logits"),
    "no bias correction": ("gpt", skip_bias_correction, "over two steps"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_caught(mistake):
    model, plant, where = MISTAKES[mistake]
    assert where in first_fault(model, plant)


@pytest.mark.parametrize("model", ["lstm", "resnet", "gpt"])
def test_without_a_mistake_nothing_is_caught(model):
    assert first_fault(model, lambda model: None) is None


def test_the_other_gelu_is_caught_in_inference_too():
    assert "the logits" in first_fault("gpt", MISTAKES["the other GELU"][1], training=False)
