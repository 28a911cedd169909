"""Verified, interleaved benchmarks of deep-learning frameworks.

The public API is the names in `__all__`, and `dlbench.layers`. Every other submodule is private.
"""

import importlib
from typing import TYPE_CHECKING

from dlbench._version import __version__

if TYPE_CHECKING:
    from dlbench.callables.api import compare, measure
    from dlbench.results.columns import load
    from dlbench.timer import Timer

__all__ = ["Timer", "__version__", "compare", "load", "measure"]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Timer": "dlbench.timer",
    "load": "dlbench.results.columns",
    "measure": "dlbench.callables.api",
    "compare": "dlbench.callables.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'dlbench' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
