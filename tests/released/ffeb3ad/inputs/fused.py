"""A candidate that computes the same in one pass."""

import torch


def candidate(x):
    return torch.nn.functional.silu(x)
