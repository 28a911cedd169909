"""Loads a file that follows KernelBench's convention, for `macro`, `explain` and `judge`."""

import os
import sys
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence, Tuple

from dlbench.errors import Crash
from dlbench.worker.seeds import seed_all
from dlbench.worker.user_file import run_file


class ReferenceFile:
    def __init__(
        self,
        path: str,
        assignments: Sequence[Tuple[str, str]],
        seed: int,
        text: Optional[str] = None,
    ) -> None:
        seed_all(seed)
        self.module, self.seed = run_file(path, dict(assignments), text), seed
        self.name, self.has_model = os.path.basename(path), hasattr(self.module, "Model")

    def function(self, name: str) -> Optional[Callable[..., Any]]:
        """Gives one of the functions that the file may define."""
        found = getattr(self.module, name, None)
        return found if callable(found) else None

    def build(self, make: Any = None) -> Any:
        """Builds its `Model`, or a candidate's in its place, from the same seed and arguments."""
        seed_all(self.seed)
        arguments: Sequence[Any] = getattr(self.module, "get_init_inputs", tuple)()
        seed_all(self.seed)
        model = (make or self.module.Model)(*arguments)
        if not issubclass(type(model), getattr(sys.modules.get("torch.nn"), "Module", ())):
            raise Crash(f"its model must be a torch.nn.Module, and is a {type(model).__name__}")
        return model

    def draw_arguments(self, seed: int) -> Tuple[List[Any], Dict[str, Any]]:
        """Calls `get_inputs()`, and gives the positional and the keyword arguments of one call."""
        seed_all(seed, is_again=True)
        given = self.module.get_inputs()
        if isinstance(given, Mapping):
            return [], dict(given)
        return list(given) if isinstance(given, (list, tuple)) else [given], {}
