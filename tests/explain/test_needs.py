from collections import Counter

import pytest

from dlbench.explain.needs import kernels_of
from dlbench.frameworks.model import Task
from dlbench.macro.cases import choose_model
from dlbench.macro.models import MODELS
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.network import walk
from dlbench.specs.tensors import volume


def needs(model, training=True, layout="nhwc", batch=16):
    return kernels_of(choose_model(model).network, Task(batch, training), layout)


def calls(found):
    counts = Counter()
    for need, layers in found.items():
        counts[need.kernel] += len(layers)
    return counts


def test_resnet_56_has_its_published_layers():
    found = needs("resnet")
    assert calls(found) == {
        **dict.fromkeys(["conv", "batchnorm", "activation"], 55),
        **dict.fromkeys(["gemm", "bias", "loss", "sgd"], 1),
        "add": 2 * 27,
        "pool": 3,
    }
    middle = Conv((16, 32, 16, 16), (32, 3, 3), (1, 1), (1, 1), layout="nhwc")
    assert [len(layers) for need, layers in found.items() if need.spec == middle] == [17]


@pytest.mark.parametrize(("model", "first"), [("fcn5", "gemm"), ("alexnet", "conv")])
def test_the_data_gets_no_gradient(model, first):
    passes = [need.pass_name for need in needs(model) if need.kernel == first]
    assert passes[0] == "weights"
    assert set(passes[1:]) == {"backward"}


def test_an_lstm_passes_a_gradient_to_its_embedding():
    [(need, layers)] = [item for item in needs("lstm").items() if item[0].kernel == "rnn"]
    assert (need.pass_name, len(layers), need.spec.steps) == ("backward", 2, 32)


@pytest.mark.parametrize("model", MODELS)
def test_inference_has_no_gradient_loss_or_update(model):
    found = needs(model, training=False)
    assert {need.pass_name for need in found} == {"forward"}
    assert not calls(found).keys() & {"loss", "sgd"}
    assert all(need.spec.mode == "infer" for need in found if need.kernel == "batchnorm")


@pytest.mark.parametrize("model", MODELS)
def test_every_layer_that_computes_has_a_kernel_and_every_weight_is_updated(model):
    network, found = choose_model(model).network, needs(model)
    named = {name.partition(".")[0] for layers in found.values() for name in layers}
    idle = ("flatten", "pad_channels")
    assert named >= {layer.name for layer in walk(network.layers) if layer.kind not in idle}
    [update] = [need.spec for need in found if need.kernel == "sgd"]
    assert volume(update.inputs()["w"].shape) == network.parameters()


def test_batchnorm_follows_the_layout():
    def first(layout):
        return next(n.spec for n in needs("resnet", layout=layout) if n.kernel == "batchnorm")

    assert first("nchw")[:2] == ((16, 16, 32, 32), 1)
    assert first("nhwc")[:2] == ((16, 32, 32, 16), -1)
