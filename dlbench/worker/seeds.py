"""Gives users' code the same random inputs in each process."""

import random
import sys

import numpy as np


def seed_all(seed: int, is_again: bool = False) -> None:
    """The global generators, from which users' code draws if it names no other."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch = sys.modules.get("torch")
    if torch and is_again and not torch.cuda.is_initialized():
        torch.default_generator.manual_seed(seed)  # Queuing a seed for CUDA takes 0.5 ms.
    elif torch:
        torch.manual_seed(seed)
