"""Notices a candidate that replaces a timer, a wait, a comparison or any part of dlbench.

None of that can change a result, since the clock is checked and the outputs are compared in other
processes. This names the attempt, even where it would gain too little for those checks to see.
"""

import inspect
import sys
from typing import Any, Callable, Iterator, List, Optional, Tuple

_GUARDED = {
    "time": "time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time",
    "json": "dumps",
    "numpy": "allclose isclose array_equal asarray",
    "torch": "allclose isclose equal from_numpy",
    "torch.cuda": "synchronize Event _sleep stream current_stream is_initialized",
    "torch.Tensor": "data_ptr size stride element_size cpu is_conj is_neg dtype device layout "
    "as_strided view detach is_cuda is_cpu clone zero_ copy_",
    "jax": "block_until_ready device_put",
}

Reading = Tuple[str, Callable[[], Any]]


def _attribute(name: str, owner: Any, key: str) -> Reading:
    return f"{name}.{key}", lambda: getattr(owner, key, None)


def _member(name: str, owner: Any, key: str) -> Iterator[Reading]:
    """Unlike `getattr`, `vars` gives the same object for a method each time."""
    members = vars(owner)
    yield f"{name}.{key}", lambda: members.get(key)
    value = members.get(key)
    if inspect.isfunction(value):
        yield _attribute(f"{name}.{key}", value, "__code__")
    elif inspect.isclass(value) and inspect.ismodule(owner) and value.__module__ == name:
        for part in list(vars(value)):
            yield from _member(f"{name}.{key}", value, part)


def _readings(operation: object, loop: object) -> Iterator[Reading]:
    yield "Python's tracing function", sys.gettrace
    yield "Python's profiling function", sys.getprofile
    for name, keys in _GUARDED.items():
        package, _, part = name.partition(".")
        owner = sys.modules.get(package)
        owner = getattr(owner, part, None) if part else owner
        yield from (_attribute(name, owner, key) for key in keys.split() if owner is not None)
    modules = [(k, v) for k, v in sys.modules.items() if k.partition(".")[0] == "dlbench"]
    for name, module in [*modules, ("dlbench._native", loop)]:
        for key in [key for key in vars(module) if not key.startswith("__")]:
            yield from _member(name, module, key)
    for key in ("now_ns", "loop", "backend", "call", "make_calls", "ring"):
        yield from _member("dlbench's operation", operation, key)


class TamperCheck:
    def __init__(self, operation: object, loop: object) -> None:
        self._seen: List[Tuple[str, Callable[[], Any], Any]] = [
            (name, read, read()) for name, read in _readings(operation, loop)
        ]

    def broken(self) -> Optional[str]:
        """The name of the first thing that was replaced."""
        return next((name for name, read, value in self._seen if read() is not value), None)
