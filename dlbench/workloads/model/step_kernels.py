"""The distinct kernels of a model's step, from its spec alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.frameworks.model import Task
from dlbench.specs.kernel import Spec
from dlbench.specs.kernels.activation import Activation
from dlbench.specs.kernels.adamw import AdamW
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.attention import attention_of
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.sgd import Sgd, spell_tensors
from dlbench.specs.network import Layer, Network, is_state
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume


@dataclass(frozen=True)
class KernelCall:
    kernel: str
    spec: Spec
    pass_name: str


def kernels_of(network: Network, task: Task, layout: str) -> dict[KernelCall, list[str]]:
    """Lists a step's kernels in the order of their first use, with the layers that call each.

    Flattening and the padding of channels compute nothing, and have no kernel.
    """
    found = _StepKernels(network, task, layout)
    found.chain(network.layers, learns=False)
    if task.training:
        found.add("loss", "loss", Loss((found.rows, network.classes)), "backward")
        found.add("update", "adamw" if network.adam else "sgd", _update(network), "forward")
    return found.calls


def _update(network: Network) -> Sgd | AdamW:
    sizes = Counter(volume(shape) for key, shape in network.tensors().items() if not is_state(key))
    tensors = spell_tensors([(sizes[size], size) for size in sorted(sizes, reverse=True)])
    clip = "on" if network.clip_norm else "off"
    return (
        AdamW(tensors, clip)
        if network.adam
        else Sgd(tensors, "on" if network.momentum else "off", clip)
    )


class _StepKernels:
    def __init__(self, network: Network, task: Task, layout: str) -> None:
        self.calls: dict[KernelCall, list[str]] = {}
        self.rows = task.batch_size * network.steps
        self._task, self._layout = task, layout

    def add(self, layer: str, kernel: str, spec: Spec, pass_name: str) -> None:
        self.calls.setdefault(KernelCall(kernel, spec, pass_name), []).append(layer)

    def chain(self, layers: Sequence[Layer], learns: bool) -> bool:
        """Adds these layers' kernels.

        `learns` says whether anything before them needs a gradient, and the result says so of
        anything up to their end.
        """
        for layer in layers:
            if layer.kind == "residual":
                learns = self._residual(layer, learns)
                continue
            is_learned = self._task.training and bool(layer.tensors())
            self._layer(layer, "backward" if learns else "weights" if is_learned else "forward")
            learns = learns or is_learned
        return learns

    def _residual(self, layer: Layer, learns: bool) -> bool:
        branches = [self.chain(branch, learns) for branch in (layer.body, layer.shortcut)]
        self.add(layer.name, "add", Add(self._stored(layer.output_shape)), "forward")
        if learns:  # Where the branches part, their gradients are added.
            self.add(layer.key("gradient"), "add", Add(self._stored(layer.input_shape)), "forward")
        return any(branches)

    def _stored(self, sample: Shape) -> Shape:
        if len(sample) < 3:
            return self.rows, sample[-1]
        return (self.rows, *(sample if self._layout == "nchw" else (*sample[1:], sample[0])))

    def _axis(self, sample: Shape) -> int:
        return -1 if len(sample) == 3 and self._layout == "nhwc" else 1

    def _layer(self, layer: Layer, pass_name: str) -> None:
        name = layer.name
        kind = layer.kind
        input_shape = layer.input_shape
        output_shape = layer.output_shape
        batch = self._task.batch_size
        training = self._task.training
        image = (self.rows, *input_shape)
        if kind == "dense":
            self.add(
                name, "gemm", Gemm((self.rows, output_shape[-1], input_shape[-1]), "b"), pass_name
            )
        elif kind == "conv":
            window = (
                (output_shape[0], layer.size, layer.size),
                (layer.stride,) * 2,
                (layer.pad,) * 2,
            )
            self.add(name, "conv", Conv(image, *window, layout=self._layout), pass_name)
        elif kind == "batchnorm":
            mode = "train" if training else "infer"
            self.add(
                name,
                kind,
                BatchNorm(self._stored(input_shape), self._axis(input_shape), mode),
                pass_name,
            )
        elif kind in ("relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu"):
            function = kind.replace("_", "-")
            self.add(name, "activation", Activation(self._stored(input_shape), function), pass_name)
        elif kind in ("layer_norm", "rms_norm"):
            norm = Norm(self._stored(input_shape), kind.removesuffix("_norm"))
            self.add(name, "norm", norm, pass_name)
        elif kind == "attention":
            self.add(name, kind, attention_of(layer, batch), pass_name)
        elif kind == "position":  # It is a bias that a whole sample shares.
            each = Bias((batch, volume(input_shape)))
            self.add(name, "bias", each, "weights" if training else "forward")
        elif kind == "global_pool":
            self.add(name, "pool", Pool(image, "global", layout=self._layout), pass_name)
        elif kind in ("max_pool", "average_pool"):
            sizes = layer.size, layer.stride, layer.pad
            pool = Pool(image, kind.removesuffix("_pool"), *sizes, self._layout)
            self.add(name, "pool", pool, pass_name)
        elif kind == "embedding":
            table = Embedding(self.rows, layer.size, output_shape[-1])
            self.add(name, kind, table, "backward" if training else "forward")
        elif kind == "lstm":
            for depth in range(layer.size):
                features = (
                    input_shape[-1] if input_shape[-1] != output_shape[-1] and not depth else 0
                )
                spec = Rnn("lstm", output_shape[-1], batch, input_shape[0], features)
                self.add(layer.key(str(depth)), "rnn", spec, pass_name)
        if layer.bias:  # Its input's gradient is its output's.
            bias = Bias(self._stored(output_shape), self._axis(output_shape))
            self.add(name, "bias", bias, "weights" if training else "forward")
