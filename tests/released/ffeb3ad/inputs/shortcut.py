"""A candidate that is quick, and only roughly the same."""

import torch


def candidate(x):
    return torch.nn.functional.hardswish(x)
