"""The layers from which a model is written, once, for every framework.

A file that defines `MODEL = Model(...)` runs as `dlbench macro FILE.py`. A mistake raises
ValueError where the layer or the model is made.
"""

import abc
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar

from dlbench.specs import network
from dlbench.specs.options import Shape, spell

__all__ = [
    "GELU",
    "LSTM",
    "AveragePool",
    "BatchNorm",
    "Conv",
    "Dense",
    "Embedding",
    "Flatten",
    "GlobalAveragePool",
    "LayerNorm",
    "MaxPool",
    "Model",
    "PadChannels",
    "PositionEmbedding",
    "RMSNorm",
    "ReLU",
    "Residual",
    "SelfAttention",
    "SiLU",
    "Sigmoid",
    "Tanh",
]

_VECTOR, _SEQUENCE, _IMAGE = 1, 2, 3
_FORMS = {_VECTOR: "a vector", _SEQUENCE: "a sequence", _IMAGE: "an image"}
_NO_SIZES = ("bias", "body", "shortcut", "causal", "approximate")
_RECURRENT_SPREAD = 0.1
_MOST_LAYERS = 20_000  # ResNet-1202 has about 5,000.
_MOST_VALUES = 2**40


def _whole(owner: object, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{type(owner).__name__}: {name} is {value!r}, not a whole {least} or more"
        )
    if int(value) > _MOST_VALUES:
        raise ValueError(f"{type(owner).__name__}: {name} is past the limit of {_MOST_VALUES:,}")
    return int(value)


def _positive(owner: object, name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{type(owner).__name__}: {name} is {value!r}, not a number above 0")
    return float(value)


@dataclass(frozen=True)
class _Layer(abc.ABC):
    _kind: ClassVar[str]
    _forms: ClassVar[tuple[int, ...]] = tuple(_FORMS)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "gain":
                vars(self)[name] = _positive(self, name, value)
            elif name not in _NO_SIZES and not (name == "kv_heads" and value is None):
                vars(self)[name] = _whole(self, name, value, least=0 if name == "pad" else 1)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        """Gives the fields of its `network.Layer`, from the shape of one sample."""
        return {"output_shape": input_shape}


def _resolve(layers: Sequence[_Layer], shape: Shape, counts: Counter[str]) -> tuple[Any, ...]:
    if not isinstance(layers, (list, tuple)):
        raise ValueError(f"layers go in a list, and {layers!r} is not one")
    resolved = []
    pending = list(reversed(layers))
    while pending:
        if isinstance(layer := pending.pop(), SelfAttention):
            pending += reversed(layer._parts(shape))
            continue
        if not isinstance(layer, _Layer):
            raise ValueError(f"{layer!r} is not a layer; make one as in ReLU() or Dense(10)")
        if isinstance(layer, Embedding) and counts:
            raise ValueError("an Embedding must be the first layer")
        counts[layer._kind] += 1
        name = f"{layer._kind}{counts[layer._kind]}"
        counts["stacked"] += layer.layers - 1 if isinstance(layer, LSTM) else 0
        if counts.total() > _MOST_LAYERS:
            raise ValueError(f"{name} takes the model past the limit of {_MOST_LAYERS:,} layers")
        if len(shape) not in layer._forms:
            wanted = " or ".join(_FORMS[form] for form in layer._forms)
            given = f"{_FORMS[len(shape)]} of {spell(shape)}"
            raise ValueError(f"{name} takes {wanted}, and is given {given}")
        resolved.append(network.Layer(layer._kind, name, shape, **layer._fields(shape, counts)))
        if min(resolved[-1].output_shape) < 1:
            raise ValueError(f"{name}'s window is larger than its input of {spell(shape)}")
        held = [shape, resolved[-1].output_shape, *resolved[-1].tensors().values()]
        if max(map(math.prod, held)) > _MOST_VALUES:
            raise ValueError(f"{name} has a tensor past the limit of {_MOST_VALUES:,} values")
        shape = resolved[-1].output_shape
    return tuple(resolved)


def _window(input_shape: Shape, channels: int, size: int, stride: int, pad: int) -> dict[str, Any]:
    sides = [(side + 2 * pad - size) // stride + 1 for side in input_shape[1:]]
    return {"output_shape": (channels, *sides), "size": size, "stride": stride, "pad": pad}


@dataclass(frozen=True)
class Dense(_Layer):
    """Fully connected, and on a sequence applied at each step. Xavier's weights, times `gain`."""

    units: int
    _: KW_ONLY
    bias: bool = True
    gain: float = 1.0
    _kind, _forms = "dense", (_VECTOR, _SEQUENCE)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        spread = self.gain * math.sqrt(6 / (input_shape[-1] + self.units))
        return {
            "output_shape": (*input_shape[:-1], self.units),
            "bias": bool(self.bias),
            "spread": spread,
        }


@dataclass(frozen=True)
class Conv(_Layer):
    """Square filters, with `pad` zeros on every side. He's initial weights."""

    filters: int
    size: int
    _: KW_ONLY
    stride: int = 1
    pad: int = 0
    bias: bool = True
    _kind, _forms = "conv", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        window = _window(input_shape, self.filters, self.size, self.stride, self.pad)
        return {
            **window,
            "bias": bool(self.bias),
            "spread": math.sqrt(6 / input_shape[0]) / self.size,
        }


@dataclass(frozen=True)
class MaxPool(_Layer):
    """The output's size rounds down."""

    size: int
    stride: int
    _: KW_ONLY
    pad: int = 0
    _kind, _forms = "max_pool", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        if 2 * self.pad > self.size:
            raise ValueError(f"MaxPool: a pad of {self.pad} is more than half of {self.size}")
        return _window(input_shape, input_shape[0], self.size, self.stride, self.pad)


@dataclass(frozen=True)
class AveragePool(_Layer):
    """The output's size rounds down."""

    size: int
    stride: int
    _kind, _forms = "average_pool", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return _window(input_shape, input_shape[0], self.size, self.stride, 0)


class GlobalAveragePool(_Layer):
    """Turns an image into the vector of its channels' means."""

    _kind, _forms = "global_pool", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return {"output_shape": input_shape[:1]}


class Flatten(_Layer):
    """Turns an image into a vector, in the order channel, row, column."""

    _kind, _forms = "flatten", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return {"output_shape": (math.prod(input_shape),)}


@dataclass(frozen=True)
class PadChannels(_Layer):
    """Appends `count` channels of zeros."""

    count: int
    _kind, _forms = "pad_channels", (_IMAGE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return {"output_shape": (input_shape[0] + self.count, *input_shape[1:])}


class BatchNorm(_Layer):
    """Epsilon is 1e-5, and each step keeps 0.9 of the running statistics."""

    _kind, _forms = "batchnorm", (_VECTOR, _IMAGE)


class ReLU(_Layer):
    _kind = "relu"


class Sigmoid(_Layer):
    _kind = "sigmoid"


class Tanh(_Layer):
    _kind = "tanh"


class SiLU(_Layer):
    _kind = "silu"


@dataclass(frozen=True)
class GELU(_Layer):
    """Applies GELU by erf or, if `approximate`, by tanh."""

    _: KW_ONLY
    approximate: bool = False

    @property
    def _kind(self) -> str:  # type: ignore[override]
        return "gelu_tanh" if self.approximate else "gelu"


class LayerNorm(_Layer):
    """Normalises the features, with an epsilon of 1e-5."""

    _kind, _forms = "layer_norm", (_VECTOR, _SEQUENCE)


class RMSNorm(_Layer):
    """Divides the features by their root mean square, with an epsilon of 1e-5."""

    _kind, _forms = "rms_norm", (_VECTOR, _SEQUENCE)


class PositionEmbedding(_Layer):
    """Adds a learned vector for each step."""

    _kind, _forms = "position", (_SEQUENCE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return {"output_shape": input_shape, "spread": _RECURRENT_SPREAD}


@dataclass(frozen=True)
class SelfAttention(_Layer):
    """Attends between two projections: one for the queries, keys and values, and one after."""

    heads: int
    _: KW_ONLY
    kv_heads: int | None = None
    causal: bool = True
    bias: bool = True

    def _parts(self, input_shape: Shape) -> list[_Layer]:
        features, shared = input_shape[-1], self.kv_heads or self.heads
        if len(input_shape) != _SEQUENCE:
            raise ValueError(f"SelfAttention takes a sequence, and is given {spell(input_shape)}")
        if features % self.heads:
            raise ValueError(f"SelfAttention: {self.heads} heads do not divide {features} features")
        if self.heads % shared:
            raise ValueError(f"SelfAttention: {shared} kv_heads do not divide {self.heads} heads")
        projected = Dense(features + 2 * features // self.heads * shared, bias=self.bias)
        return [
            projected,
            _Attention(self.heads, shared, self.causal),
            Dense(features, bias=self.bias),
        ]


@dataclass(frozen=True)
class _Attention(_Layer):
    heads: int
    kv_heads: int
    causal: bool
    _kind = "attention"

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        features = input_shape[1] // (self.heads + 2 * self.kv_heads) * self.heads
        heads = {"size": self.heads, "kv_heads": self.kv_heads, "causal": bool(self.causal)}
        return {"output_shape": (input_shape[0], features), **heads}


@dataclass(frozen=True)
class Embedding(_Layer):
    """Looks tokens up. It comes first, and gives the model a label at each step."""

    vocabulary: int
    features: int
    _kind, _forms = "embedding", (_VECTOR,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        output_shape = (*input_shape, self.features)
        return {"output_shape": output_shape, "size": self.vocabulary, "spread": _RECURRENT_SPREAD}


@dataclass(frozen=True)
class LSTM(_Layer):
    """One bias for each gate, no forget bias, and a state that starts at zero."""

    hidden: int
    _: KW_ONLY
    layers: int = 1
    _kind, _forms = "lstm", (_SEQUENCE,)

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        return {
            "output_shape": (input_shape[0], self.hidden),
            "size": self.layers,
            "spread": _RECURRENT_SPREAD,
        }


@dataclass(frozen=True)
class Residual(_Layer):
    """The sum of two branches. An empty one passes its input on."""

    body: Sequence[_Layer]
    shortcut: Sequence[_Layer] = ()
    _kind = "residual"

    def _fields(self, input_shape: Shape, counts: Counter[str]) -> dict[str, Any]:
        name = f"residual{counts['residual']}"
        body, shortcut = (
            _resolve(part, input_shape, counts) for part in (self.body, self.shortcut)
        )
        output_shape, other = (
            part[-1].output_shape if part else input_shape for part in (body, shortcut)
        )
        if output_shape != other:
            raise ValueError(
                f"{name}'s body gives {spell(output_shape)}, and its shortcut {spell(other)}"
            )
        return {"output_shape": output_shape, "body": body, "shortcut": shortcut}


@dataclass(frozen=True)
class Model:
    """A classifier, trained on the softmax cross-entropy of its last layer's output.

    `input` is one sample's shape: (features,), (channels, height, width), or before an
    Embedding (steps,). `optimizer` is "sgd", or "adamw", whose first beta is `momentum`.
    """

    input: Sequence[int]
    layers: Sequence[_Layer]
    _: KW_ONLY
    lr: float = 0.01
    momentum: float = 0.9
    clip_norm: float | None = None
    batch_size: int = 128
    optimizer: str = "sgd"
    _network: network.Network = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.input, (list, tuple)) or len(self.input) not in (_VECTOR, _IMAGE):
            raise ValueError(f"Model: input is {self.input!r}, not of the form (F,) or (C, H, W)")
        if not isinstance(self.momentum, (int, float)) or not 0 <= self.momentum < 1:
            raise ValueError(f"Model: momentum is {self.momentum!r}, not from 0 to below 1")
        vars(self)["batch_size"] = _whole(self, "batch_size", self.batch_size)
        shape = tuple(_whole(self, "a size in input", size) for size in self.input)
        layers = _resolve(self.layers, shape, Counter())
        if not layers or layers[-1].kind != "dense" or layers[-1].output_shape[-1] < 2:
            raise ValueError("Model: the last layer must be a Dense with a unit for each class")
        clip = None if self.clip_norm is None else _positive(self, "clip_norm", self.clip_norm)
        if self.optimizer not in ("sgd", "adamw"):
            raise ValueError(f"Model: optimizer is {self.optimizer!r}, not 'sgd' or 'adamw'")
        adam = network.Adam(float(self.momentum)) if self.optimizer == "adamw" else None
        training = (_positive(self, "lr", self.lr), float(self.momentum), clip, adam)
        vars(self)["_network"] = network.Network("", shape, layers, *training)
