from collections import Counter

import pytest

from dlbench.frameworks.model import Task
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.network import walk
from dlbench.specs.tensors import volume
from dlbench.workloads.model.built_in import MODELS
from dlbench.workloads.model.cases import choose_model
from dlbench.workloads.model.step_kernels import kernels_of


def calls(model, training=True, layout="nhwc", batch=16):
    return kernels_of(choose_model(model).network, Task(batch, training), layout)


def count(found):
    counts = Counter()
    for call, layers in found.items():
        counts[call.kernel] += len(layers)
    return counts


def test_resnet_56_has_its_published_layers():
    found = calls("resnet")
    assert count(found) == {
        **dict.fromkeys(["conv", "batchnorm", "activation"], 55),
        **dict.fromkeys(["gemm", "bias", "loss", "sgd"], 1),
        "add": 2 * 27,
        "pool": 3,
    }
    middle = Conv((16, 32, 16, 16), (32, 3, 3), (1, 1), (1, 1), layout="nhwc")
    assert [len(layers) for call, layers in found.items() if call.spec == middle] == [17]


@pytest.mark.parametrize(("model", "first"), [("fcn5", "gemm"), ("alexnet", "conv")])
def test_the_data_gets_no_gradient(model, first):
    passes = [call.pass_name for call in calls(model) if call.kernel == first]
    assert passes[0] == "weights"
    assert set(passes[1:]) == {"backward"}


def test_an_lstm_passes_a_gradient_to_its_embedding():
    [(call, layers)] = [item for item in calls("lstm").items() if item[0].kernel == "rnn"]
    assert (call.pass_name, len(layers), call.spec.steps) == ("backward", 2, 32)


@pytest.mark.parametrize("model", MODELS)
def test_inference_has_no_gradient_loss_or_update(model):
    found = calls(model, training=False)
    assert {call.pass_name for call in found} == {"forward"}
    assert not count(found).keys() & {"loss", "sgd"}
    assert all(call.spec.mode == "infer" for call in found if call.kernel == "batchnorm")


@pytest.mark.parametrize("model", MODELS)
def test_every_layer_that_computes_has_a_kernel_and_every_weight_is_updated(model):
    network, found = choose_model(model).network, calls(model)
    named = {name.partition(".")[0] for layers in found.values() for name in layers}
    idle = ("flatten", "pad_channels")
    assert named >= {layer.name for layer in walk(network.layers) if layer.kind not in idle}
    [update] = [call.spec for call in found if call.kernel in ("sgd", "adamw")]
    assert volume(update.inputs()["w"].shape) == network.parameters()


def test_batchnorm_follows_the_layout():
    def first(layout):
        return next(n.spec for n in calls("resnet", layout=layout) if n.kernel == "batchnorm")

    assert first("nchw")[:2] == ((16, 16, 32, 32), 1)
    assert first("nhwc")[:2] == ((16, 32, 32, 16), -1)
