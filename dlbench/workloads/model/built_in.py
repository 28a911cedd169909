"""The models that come with dlbench, written in the public layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from dlbench.layers import (
    GELU,
    LSTM,
    AveragePool,
    BatchNorm,
    Conv,
    Dense,
    Embedding,
    Flatten,
    GlobalAveragePool,
    LayerNorm,
    MaxPool,
    Model,
    PadChannels,
    PositionEmbedding,
    ReLU,
    Residual,
    SelfAttention,
    Sigmoid,
)


def _fcn(inputs: int, hidden: list[int], classes: int) -> Model:
    # With Xavier's own gain, hardly any gradient gets through the sigmoids.
    layers = [layer for units in hidden for layer in (Dense(units, gain=4), Sigmoid())]
    return Model((inputs,), [*layers, Dense(classes)], lr=0.05)


def _alexnet() -> Model:
    return Model(
        (3, 32, 32),
        [
            *(Conv(32, 5, pad=2), ReLU(), MaxPool(3, 2)),
            *(Conv(32, 5, pad=2), ReLU(), MaxPool(3, 2)),
            *(Conv(64, 5, pad=2), ReLU(), AveragePool(3, 2)),
            *(Flatten(), Dense(10)),
        ],
    )


def _alexnet_imagenet() -> Model:
    return Model(
        (3, 224, 224),
        [
            *(Conv(96, 11, stride=4, pad=2), ReLU(), MaxPool(3, 2)),
            *(Conv(256, 5, pad=2), ReLU(), MaxPool(3, 2)),
            *(Conv(384, 3, pad=1), ReLU(), Conv(384, 3, pad=1), ReLU()),
            *(Conv(256, 3, pad=1), ReLU(), MaxPool(3, 2)),
            *(Flatten(), Dense(4096), ReLU(), Dense(4096), ReLU(), Dense(1000)),
        ],
    )


def _normalised(filters: int, size: int, stride: int = 1) -> tuple[Conv, BatchNorm]:
    return Conv(filters, size, stride=stride, pad=size // 2, bias=False), BatchNorm()


def _resnet56() -> Model:
    def block(filters: int, stride: int) -> tuple[Residual, ReLU]:
        body = [*_normalised(filters, 3, stride), ReLU(), *_normalised(filters, 3)]
        shortcut = [AveragePool(2, 2), PadChannels(filters // 2)] if stride == 2 else []
        return Residual(body, shortcut), ReLU()

    blocks = [
        layer
        for filters in (16, 32, 64)
        for number in range(9)
        for layer in block(filters, 2 if filters > 16 and not number else 1)
    ]
    stem = [*_normalised(16, 3), ReLU()]
    return Model((3, 32, 32), [*stem, *blocks, GlobalAveragePool(), Dense(10)])


def _resnet50() -> Model:
    def block(filters: int, first: bool) -> tuple[Residual, ReLU]:
        stride = 2 if first and filters > 64 else 1
        body = [
            *(*_normalised(filters, 1), ReLU()),
            *(*_normalised(filters, 3, stride), ReLU()),
            *_normalised(4 * filters, 1),
        ]
        return Residual(body, _normalised(4 * filters, 1, stride) if first else []), ReLU()

    blocks = [
        layer
        for filters, count in [(64, 3), (128, 4), (256, 6), (512, 3)]
        for number in range(count)
        for layer in block(filters, first=not number)
    ]
    stem = [*_normalised(64, 7, 2), ReLU(), MaxPool(3, 2, pad=1)]
    return Model((3, 224, 224), [*stem, *blocks, GlobalAveragePool(), Dense(1000)], batch_size=32)


def _lstm(steps: int) -> Model:
    words, hidden = 10_000, 256
    within_a_tenth = 0.1 / math.sqrt(6 / (words + hidden))  # As the other layers' weights are.
    layers = [Embedding(words, hidden), LSTM(hidden, layers=2), Dense(words, gain=within_a_tenth)]
    return Model((steps,), layers, lr=0.1, momentum=0, clip_norm=5)


def _gpt() -> Model:
    words, width = 10_000, 256
    block = [
        Residual([LayerNorm(), SelfAttention(heads=4)]),
        Residual([LayerNorm(), Dense(4 * width), GELU(), Dense(width)]),
    ]
    layers = [Embedding(words, width), PositionEmbedding(), *block * 4, LayerNorm()]
    return Model((64,), [*layers, Dense(words, bias=False)], lr=1e-3, optimizer="adamw")


@dataclass(frozen=True)
class BuiltInModel:
    summary: str
    make: Callable[[], Model]
    cpu_batch_size: int | None = None  # Where the model's own would take seconds a step.


MODELS = {
    "fcn5": BuiltInModel("five dense layers, on MNIST", lambda: _fcn(784, [2048, 4096, 1024], 10)),
    "alexnet": BuiltInModel("three convolutions, on CIFAR-10", _alexnet),
    "resnet": BuiltInModel("ResNet-56, on CIFAR-10", _resnet56, 16),
    "lstm": BuiltInModel("two LSTM layers, on Penn Treebank", lambda: _lstm(32), 16),
    "gpt": BuiltInModel("a four-layer transformer, on Penn Treebank", _gpt, 8),
    "fcn5-synthetic": BuiltInModel("fcn5, 26,752 wide", lambda: _fcn(26_752, [2048] * 3, 26_752)),
    "fcn8": BuiltInModel("the same with eight layers", lambda: _fcn(26_752, [2048] * 6, 26_752)),
    "alexnet-imagenet": BuiltInModel("AlexNet, on 224x224 images", _alexnet_imagenet, 16),
    "resnet50": BuiltInModel("ResNet-50, on 224x224 images", _resnet50, 4),
    "lstm64": BuiltInModel("lstm over 64 steps", lambda: _lstm(64), 16),
}
