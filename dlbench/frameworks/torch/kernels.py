"""PyTorch's routes. Autograd supplies the backward pass."""

import torch

from dlbench.frameworks.backend import Route
from dlbench.frameworks.layouts import gemm_views
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.settings import Job, Setup


def gemm(spec: Gemm, job: Job, setup: Setup) -> Route:
    views = gemm_views(spec)
    return Route("torch.mm", torch.mm, views, views, takes_out=True)
