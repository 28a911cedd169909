"""A convolution, a BatchNorm that is training, and a ReLU."""

import torch
from torch import nn

batch_size, channels, size = 32, 16, 128


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, channels, 3), nn.BatchNorm2d(channels)

    def forward(self, x):
        return torch.relu(self.norm(self.conv(x)))


def get_init_inputs():
    return [channels]


def get_inputs():
    return [torch.rand(batch_size, 3, size, size)]
