"""Gives a file's weights and inputs the type that `--dtype` names."""

import sys
from types import ModuleType
from typing import Any, Optional

from dlbench.errors import Unsupported
from dlbench.worker.judge.calls import is_float
from dlbench.worker.judge.tensors import library_of


def require_dtype(library: Optional[str], dtype: str) -> None:
    if (library, dtype) == ("numpy", "bfloat16"):
        raise Unsupported("NumPy has no bfloat16")


def cast_model(model: Any, device: str, dtype: str) -> Any:
    """Moves a model to its device and, unless `dtype` is empty, casts its floats."""
    if not dtype:
        return model.to(device)
    from dlbench.frameworks.torch.program import convert_module

    convert_module(model, device, getattr(sys.modules["torch"], dtype))
    return model


def cast_variables(file: ModuleType, dtype: str) -> None:
    """Casts the float tensors and the modules at a file's top level, which are its weights too."""
    module_type = getattr(sys.modules.get("torch.nn"), "Module", ())
    for name, value in list(vars(file).items()) if dtype else ():
        if isinstance(value, module_type):
            value.to(getattr(sys.modules["torch"], dtype))
        elif is_float(value) and library_of(value) == "torch":
            value.data = value.data.to(getattr(sys.modules["torch"], dtype))
        elif is_float(value):
            require_dtype(library_of(value), dtype)
            vars(file)[name] = value.astype(dtype, copy=False)
