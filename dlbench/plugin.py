"""What a framework in another package is written with. See docs/plugins.md."""

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Backend, Call, Route, Settings
from dlbench.frameworks.catalogue import Framework, Recipe
from dlbench.frameworks.model import Model

__all__ = [
    "Backend",
    "Call",
    "Framework",
    "Model",
    "Recipe",
    "Route",
    "Settings",
    "Unavailable",
    "Unsupported",
]
