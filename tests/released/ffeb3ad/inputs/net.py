"""Every public layer but the recurrent ones."""

from dlbench import layers

body = [layers.Conv(6, 2, stride=2, bias=False), layers.BatchNorm()]
MODEL = layers.Model(
    (3, 8, 8),
    [
        *(layers.Conv(4, 3, pad=1), layers.ReLU(), layers.MaxPool(3, 2, pad=1)),
        layers.Residual(body, [layers.AveragePool(2, 2), layers.PadChannels(2)]),
        *(layers.Tanh(), layers.GlobalAveragePool(), layers.Dense(5, gain=4), layers.Sigmoid()),
        layers.Dense(4),
    ],
    lr=0.05,
    momentum=0.5,
    batch_size=4,
)
