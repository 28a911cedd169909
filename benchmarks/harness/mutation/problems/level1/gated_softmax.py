"""A LayerNorm, a gate that starts shut, a GELU and a softmax."""

import torch
from torch import nn

batch_size, width = 256, 1024


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, width)
        self.gate = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        hidden = nn.functional.gelu(self.linear(self.norm(x)))
        return torch.softmax(x * 0.5 + self.gate * hidden, dim=1)


def get_init_inputs():
    return [width]


def get_inputs():
    return [torch.rand(batch_size, width)]
