"""The tensors and numbers that a file or its model holds between calls: weights, and state."""

import sys
from types import ModuleType
from typing import Any, Dict, Optional

import numpy as np

from dlbench.specs.tensors import volume
from dlbench.worker.judge.tensors import NotPlain, copy_of, library_of


class Variable:
    def __init__(self, namespace: Dict[str, Any], key: str, role: str) -> None:
        self._namespace, self._key, self._first = namespace, key, namespace[key]
        self.role = role  # `parameter`, `buffer` or `attribute`.

    @property
    def value(self) -> Any:
        return self._namespace.get(self._key)

    @property
    def library(self) -> Optional[str]:
        return library_of(self.value)

    def read(self) -> Optional[np.ndarray]:
        """Copies its value as it is stored, or gives None if it has none that can be read."""
        if self.value is None or type(self.value).__name__.startswith("Uninitialized"):
            return None
        try:
            return copy_of(self.value)[0]
        except NotPlain:
            return None

    def assign(self, tensor: Any) -> None:
        """Writes into the tensor that it first held, since code may keep that one's address."""
        first, library = self._first, library_of(self._first)
        if type(first) in (int, float):
            value = tensor.item()
        elif library == library_of(tensor) == "numpy" and tensor.size == first.size:
            first[...], value = tensor.reshape(first.shape), first
        elif library == "torch" and volume(tensor.shape) == first.numel():
            given = sys.modules["torch"].as_tensor(tensor, device=first.device)
            first.detach().copy_(given.reshape(first.shape))
            value = first
        else:
            value = tensor.clone() if library_of(tensor) == "torch" else tensor.copy()
        self._namespace[self._key] = value


def _can_hold_state(value: Any) -> bool:
    return value is None or type(value) in (int, float) or library_of(value) is not None


def variables_of(file: Optional[ModuleType], model: Any) -> Dict[str, Variable]:
    """Lists a model's variables under the names of its `state_dict`, and then the file's own."""
    found = {}
    for prefix, module in model.named_modules() if model is not None else ():
        spaces = {"parameter": module._parameters, "buffer": module._buffers}
        for role, namespace in {**spaces, "attribute": vars(module)}.items():
            for key in [key for key, value in namespace.items() if _can_hold_state(value)]:
                found[f"{prefix}.{key}".lstrip(".")] = Variable(namespace, key, role)
    for key, value in vars(file).items() if file else ():
        if _can_hold_state(value) and not key.startswith("__"):
            found[f"the file's {key}"] = Variable(vars(file), key, "attribute")
    return found
