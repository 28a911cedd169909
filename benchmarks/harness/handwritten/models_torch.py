"""The main models as a PyTorch user would write them. Each function returns a step."""

import torch
from torch import nn
from torch.nn import functional


def classifier(net, shape, rate):
    x, y = torch.randn(shape), torch.randint(10, shape[:1])
    if len(shape) == 4:
        net, x = (item.to(memory_format=torch.channels_last) for item in (net, x))
    optimiser = torch.optim.SGD(net.parameters(), rate, momentum=0.9, fused=True)

    def step():
        optimiser.zero_grad()
        functional.cross_entropy(net(x), y).backward()
        optimiser.step()

    return step


def fcn5(batch, rate):
    layers = []
    for inputs, units in [(784, 2048), (2048, 4096), (4096, 1024)]:
        layers += [nn.Linear(inputs, units), nn.Sigmoid()]
    return classifier(nn.Sequential(*layers, nn.Linear(1024, 10)), (batch, 784), rate)


def alexnet(batch, rate):
    net = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, padding=2), nn.ReLU(True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(32, 32, 5, padding=2), nn.ReLU(True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(True), nn.AvgPool2d(3, 2)),
        *(nn.Flatten(), nn.Linear(576, 10)),
    )
    return classifier(net, (batch, 3, 32, 32), rate)


def normalised(inputs, filters, stride=1):
    return nn.Conv2d(inputs, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)


class Block(nn.Module):
    def __init__(self, inputs, filters):
        super().__init__()
        self.extra = filters - inputs
        first = normalised(inputs, filters, 2 if self.extra else 1)
        self.body = nn.Sequential(*first, nn.ReLU(True), *normalised(filters, filters))

    def forward(self, x):
        y = self.body(x)
        if self.extra:
            x = functional.pad(functional.avg_pool2d(x, 2), (0, 0, 0, 0, 0, self.extra))
        return y.add_(x).relu_()


def resnet(batch, rate):
    widths = [16] * 10 + [32] * 9 + [64] * 9
    net = nn.Sequential(
        *(*normalised(3, 16), nn.ReLU(True)),
        *map(Block, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    return classifier(net, (batch, 3, 32, 32), rate)


def lstm(batch, rate):
    embed, recur, decode = nn.Embedding(10000, 256), nn.LSTM(256, 256, 2), nn.Linear(256, 10000)
    recur.bias_hh_l0.requires_grad_(False)
    recur.bias_hh_l1.requires_grad_(False)
    learned = [p for layer in (embed, recur, decode) for p in layer.parameters() if p.requires_grad]
    x, y = torch.randint(10000, (2, 32, batch))
    optimiser = torch.optim.SGD(learned, rate, fused=True)

    def step():
        optimiser.zero_grad()
        logits = decode(recur(embed(x))[0].flatten(0, 1))
        (32 * functional.cross_entropy(logits, y.flatten())).backward()
        nn.utils.clip_grad_norm_(learned, 5)
        optimiser.step()

    return step


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.joined, self.out = (
            nn.LayerNorm(256),
            nn.Linear(256, 768),
            nn.Linear(256, 256),
        )
        self.feed = nn.Sequential(
            nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)
        )

    def forward(self, x):
        parts = self.joined(self.before(x)).split(256, 2)
        heads = [part.unflatten(2, (4, 64)).transpose(1, 2) for part in parts]
        y = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def gpt(batch, rate):
    embed, positions = nn.Embedding(10000, 256), nn.Parameter(torch.randn(64, 256))
    blocks = [Decoder() for _ in range(4)]
    net = nn.Sequential(*blocks, nn.LayerNorm(256), nn.Linear(256, 10000, bias=False))
    x, y = torch.randint(10000, (2, batch, 64))
    learned = [embed.weight, positions, *net.parameters()]
    optimiser = torch.optim.AdamW(learned, rate, (0.9, 0.95), weight_decay=0.1, fused=True)

    def step():
        optimiser.zero_grad()
        functional.cross_entropy(net(embed(x) + positions).flatten(0, 1), y.flatten()).backward()
        optimiser.step()

    return step
