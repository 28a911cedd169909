"""A model as data, with every shape worked out: what each framework builds from its own layers.

One sample is a vector (F,), an image (C, H, W), tokens (T,) or a sequence (T, F). A batch of
tokens or sequences is laid out as T x B rows, time first, and so are its labels and logits.
"""

from typing import Any, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

STATE = ("mean", "variance")  # BatchNorm's running statistics, which get no gradient.


class Layer(NamedTuple):
    kind: str
    name: str
    input_shape: Shape
    output_shape: Shape
    size: int = (
        0  # A window's side, an embedding's vocabulary, or the number of LSTM layers or heads.
    )
    stride: int = 1
    pad: int = 0
    bias: bool = False
    spread: float = 0.0  # Its initial weights are uniform within plus and minus this.
    body: Tuple[Any, ...] = ()  # The layers of a residual block's two branches.
    shortcut: Tuple[Any, ...] = ()
    # Attention has no weights. Its input is the queries, keys and values, side by side.
    kv_heads: int = 0
    causal: bool = False

    def tensors(self) -> Dict[str, Shape]:
        """Gives its tensors' shapes by role. An LSTM's gates are in the order i, f, g, o."""
        if self.kind == "batchnorm":
            return dict.fromkeys(("gamma", "beta", *STATE), self.output_shape[:1])
        if self.kind in ("layer_norm", "rms_norm"):
            roles = ("gamma", "beta") if self.kind == "layer_norm" else ("gamma",)
            return dict.fromkeys(roles, self.output_shape[-1:])
        if self.kind == "position":
            return {"weight": self.output_shape}
        if self.kind == "embedding":
            return {"weight": (self.size, self.output_shape[-1])}
        if self.kind == "lstm":
            hidden, shapes = self.output_shape[-1], {}
            for depth in range(self.size):
                shapes[f"w_ih{depth}"] = (4 * hidden, hidden if depth else self.input_shape[-1])
                shapes[f"w_hh{depth}"] = (4 * hidden, hidden)
            return {**shapes, **{f"bias{depth}": (4 * hidden,) for depth in range(self.size)}}
        if self.kind == "dense":
            weight: Shape = (self.output_shape[-1], self.input_shape[-1])
        elif self.kind == "conv":
            weight = (self.output_shape[0], self.input_shape[0], self.size, self.size)
        else:
            return {}
        return {"weight": weight, "bias": weight[:1]} if self.bias else {"weight": weight}

    def key(self, role: str) -> str:
        """A tensor's name in the whole network."""
        return f"{self.name}.{role}"

    def multiply_adds(self) -> int:
        """Counts the multiply-adds of its matrix products, in one sample's forward pass."""
        if self.kind == "attention":
            steps, features = self.output_shape
            return steps * features * (steps + 1 if self.causal else 2 * steps)
        if self.kind not in ("dense", "conv", "lstm"):
            return 0
        places = volume(self.output_shape[1:] if self.kind == "conv" else self.output_shape[:-1])
        return places * sum(volume(shape) for shape in self.tensors().values() if len(shape) > 1)


def walk(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Every layer, those inside residual blocks included, in the order that they run."""
    for layer in layers:
        yield from walk(layer.body + layer.shortcut)
        yield layer


def is_state(key: str) -> bool:
    return key.rpartition(".")[2] in STATE


class Adam(NamedTuple):
    """AdamW's constants. Every weight decays."""

    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: float = 0.1


class Network(NamedTuple):
    """Trained on softmax cross-entropy, summed over steps and averaged over the batch."""

    name: str
    input: Shape
    layers: Tuple[Layer, ...]
    lr: float
    momentum: float
    clip_norm: Optional[float]  # The limit on the norm of all gradients together.
    adam: Optional[Adam] = None  # Without it, the optimiser is SGD.

    @property
    def vocabulary(self) -> int:
        """0 unless the input is tokens."""
        return self.layers[0].size if self.layers[0].kind == "embedding" else 0

    @property
    def steps(self) -> int:
        """The rows of logits that one sample gives."""
        return self.input[0] if self.vocabulary else 1

    @property
    def classes(self) -> int:
        return self.layers[-1].output_shape[-1]

    def has(self, *kinds: str) -> bool:
        return any(layer.kind in kinds for layer in walk(self.layers))

    def tensors(self, *kinds: str) -> Dict[str, Shape]:
        """Gives the shapes of the tensors of those kinds of layer, or of all."""
        layers = [layer for layer in walk(self.layers) if layer.kind in kinds or not kinds]
        return {item.key(role): shape for item in layers for role, shape in item.tensors().items()}

    def parameters(self) -> int:
        return sum(volume(shape) for key, shape in self.tensors().items() if not is_state(key))

    def flops(self, training: bool) -> int:
        """Counts one sample's FLOPs. Training adds two products for each, less the input's."""
        whole = sum(layer.multiply_adds() for layer in walk(self.layers))
        first = next(layer for layer in walk(self.layers) if layer.tensors())
        return 2 * (3 * whole - first.multiply_adds() if training else whole)

    def arrange(self, samples: np.ndarray) -> np.ndarray:
        """Inputs or labels, given sample by sample, as the layers take them."""
        return samples.T.ravel() if self.vocabulary else samples

    def draw_samples(self, count: int, seed: Sequence[int]) -> Tuple[np.ndarray, np.ndarray]:
        """Synthetic inputs and labels."""
        random, shape = np.random.RandomState(seed), (count, *self.input)
        labels = random.randint(self.classes, size=shape if self.vocabulary else count)
        if self.vocabulary:
            return random.randint(self.vocabulary, size=shape), labels
        inputs = np.empty(shape, np.float32)
        for part in np.array_split(inputs, 1 + inputs.size // 2**22):  # No float64 copy of it all.
            part[...] = random.standard_normal(part.shape)
        return inputs, labels
