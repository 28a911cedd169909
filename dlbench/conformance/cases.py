"""The fixed cases."""

from typing import Any

from dlbench import layers
from dlbench.specs.kernels.activation import SELF_GATED, Activation
from dlbench.specs.kernels.adamw import AdamW
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv, conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.sgd import Sgd
from dlbench.specs.kernels.softmax import Softmax

# Between them, these take every route.
TYPICAL: dict[str, list[Any]] = {
    "gemm": [
        Gemm((70, 33, 300), "a"),
        Gemm((33, 300, 70), "b"),
        Gemm((300, 33, 70)),
        Gemm((17, 33, 40), "a", batch_size=6),
        Gemm((17, 33, 40), "b", "column", 2),
    ],
    "conv": [
        Conv((4, 16, 20, 18), (32, 3, 3), pad=(1, 1)),
        Conv((4, 16, 20, 18), (32, 3, 5), (2, 2), (1, 2), layout="nhwc"),
        Conv((2, 16, 9, 9), (16, 3, 3), groups=16),
        Conv((2, 16, 9, 9), (24, 1, 1)),
        conv(input=(2, 16, 10, 9), filters=(8, 3, 4), stride=(2, 2), pad="same"),
    ],
    "batchnorm": [
        BatchNorm((8, 16, 20, 18)),
        BatchNorm((8, 16, 20, 6), 2),
        BatchNorm((8, 16, 20, 32), -1),
        BatchNorm((8, 16, 20, 18), 1, "infer"),
    ],
    "rnn": [Rnn("lstm", 32, 4, 4), Rnn("gru", 32, 4, 12), Rnn("vanilla", 32, 4, 12)],
    "activation": [
        Activation((6, 16, 9, 9), name) for name in ("relu", "sigmoid", "tanh", *SELF_GATED)
    ],
    "attention": [
        Attention(2, 4, 2, 16, 150, 150),
        Attention(3, 6, 3, 32, 1, 300),
        Attention(1, 2, 2, 8, 20, 45),
        Attention(2, 3, 1, 8, 30, 17, "off"),
    ],
    "norm": [Norm((5, 90, 96)), Norm((70, 33), "rms")],
    "softmax": [Softmax((5, 30, 300))],
    "adamw": [AdamW("9000+3x16"), AdamW("2x9000+7", "on")],
    "add": [Add((6, 16, 9, 9))],
    "bias": [Bias((6, 16, 9, 9)), Bias((70, 33), -1)],
    "embedding": [Embedding(90, 50, 16)],
    "loss": [Loss((70, 33))],
    "pool": [
        Pool((4, 16, 13, 12), "max", 3, 2, 1, "nhwc"),
        Pool((4, 16, 13, 12), "average", 3, 2),
        Pool((4, 16, 8, 8), "global"),
    ],
    "sgd": [Sgd("9000+3x16"), Sgd("2x9000+7", "off", "on")],
}

# Between them, these have every layer.
NETWORKS = {
    "images": layers.Model(
        (3, 13, 12),
        [
            *(layers.Conv(8, 3, pad=1), layers.BatchNorm(), layers.ReLU()),
            layers.MaxPool(3, 2, pad=1),
            layers.Residual(
                [layers.Conv(12, 2, stride=2, bias=False), layers.BatchNorm()],
                [layers.AveragePool(2, 2), layers.PadChannels(4)],
            ),
            *(layers.ReLU(), layers.Conv(6, 3, stride=2, pad=1), layers.Tanh(), layers.Flatten()),
            layers.Dense(7),
        ],
    )._network,
    "vectors": layers.Model(
        (4, 5, 5),
        [
            *(layers.GlobalAveragePool(), layers.Dense(9, gain=4), layers.Sigmoid()),
            layers.Residual([layers.Dense(9, bias=False), layers.BatchNorm(), layers.Tanh()]),
            layers.Dense(3),
        ],
        momentum=0,
    )._network,
    "tokens": layers.Model(
        (5,),
        [layers.Embedding(11, 6), layers.LSTM(8, layers=2), layers.Dense(11)],
        lr=0.1,
        clip_norm=0.5,
    )._network,
    "transformer": layers.Model(
        (5,),
        [
            *(layers.Embedding(11, 16), layers.PositionEmbedding()),
            layers.Residual([layers.LayerNorm(), layers.SelfAttention(4, kv_heads=2)]),
            layers.Residual([layers.RMSNorm(), layers.SelfAttention(2, causal=False, bias=False)]),
            *(layers.GELU(), layers.Dense(12), layers.SiLU(), layers.GELU(approximate=True)),
            layers.Dense(11),
        ],
        clip_norm=0.5,
        optimizer="adamw",
    )._network,
}
