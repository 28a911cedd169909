"""Keeps a model that asks for a GPU by itself on the CPU, for its export."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _on_cpu(value: Any) -> Any:
    is_device = isinstance(value, (str, torch.device))
    return torch.device("cpu") if is_device and str(value).startswith("cuda") else value


class StayOnCpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple(map(_on_cpu, args))
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": _on_cpu(kwargs["device"])}
        return func(*args, **(kwargs or {}))
