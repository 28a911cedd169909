"""A small classifier, as `dlbench macro` takes it."""

import torch
from torch import nn

batch_size = 16


def Model():
    return nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 10))


def get_inputs():
    return [torch.randn(batch_size, 256)]
