"""The reference for `dlbench judge`."""

import torch


def reference(x):
    return x * torch.sigmoid(x)


def get_inputs():
    return [torch.randn(512, 1024)]
