"""Finds and loads the compiled modules. Runs on Python 3.6.

They are loaded by location, for two reasons: a checkout's `dlbench` folder shadows the installed
one that holds them, and a worker's interpreter has no dlbench on its path at all.
"""

import functools
import importlib.machinery
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Tuple, cast

from dlbench.errors import InputError

INTERFACE = 7

Setup = Callable[[], Tuple[Any, ...]]  # Returns the arguments of one call.

if TYPE_CHECKING:
    from typing import Protocol
else:
    Protocol = object  # Python 3.6 has none, and only mypy needs it.


class Loop(Protocol):
    """What both compiled modules offer."""

    INTERFACE: int
    BINDING: str
    CLOCK: str

    def now_ns(self) -> int: ...

    def resolution_ns(self) -> int: ...

    def sample(
        self,
        call: Callable[..., object],
        wait: Optional[Callable[[], object]],
        calls: int,
        blocks: int,
        setup: Optional[Setup] = None,
    ) -> List[int]:
        """One time for each block. `setup` runs off the clock, before each call."""

    def sample_cuda(
        self,
        call: Callable[..., object],
        wait: Optional[Callable[[], object]],
        calls: int,
        ordinal: int,
        stream: Optional[int],
        cold_cache: bool,
        setup: Optional[Setup] = None,
    ) -> List[int]:
        """One time for each call: by events behind the held `stream` or, with None, the clock."""

    def start_tracing(self, library: str) -> None:
        """Attaches the CUPTI in that file, unless it is attached."""

    def take_records(self) -> List[int]:
        """Waits for the GPUs. A start and an end for each record since then; zeros if lost."""

    def stop_tracing(self) -> None: ...

    def flush_cache(self, ordinal: int) -> None:
        """Empties a GPU's L2, and waits for that."""

    def share_buffer(self, ordinal: int, size_bytes: int) -> Tuple[int, bytes]:
        """Allocates on a GPU for good. Gives the address, and a handle for other processes."""

    def open_buffer(self, ordinal: int, handle: bytes) -> int:
        """Gives the address, in this process, of another's buffer."""


class EventTimer(Protocol):
    def start(self, span: int) -> None: ...

    def stop(self, span: int) -> None: ...

    def elapsed_ns(self, span: int) -> int: ...

    def synchronize_device(self) -> None: ...


class Bound(Loop, Protocol):
    """What the pybind11 module adds."""

    EventTimer: Callable[[int, int, int], EventTimer]

    def cuda_device_uuids(self) -> List[str]: ...

    def cuda_device_name(self, ordinal: int) -> str: ...

    def cuda_device_attributes(self, ordinal: int) -> Dict[str, int]: ...

    def instruction_set(self) -> str: ...

    def peak_flop_per_s(self, cpus: List[int]) -> float: ...

    def bandwidth_bytes_per_s(self, cpus: List[int], size_bytes: int) -> float: ...

    def yardstick_ns(self, cpus: List[int]) -> List[int]: ...


def _find(directory: str, name: str) -> Optional[str]:
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        path = os.path.join(directory, name + suffix)
        if os.path.isfile(path):
            return path
    return None


@functools.lru_cache(maxsize=None)
def directory() -> str:
    """The folder that holds the compiled modules of this installation."""
    here = os.path.dirname(os.path.abspath(__file__))
    for candidate in [here] + [os.path.join(entry, "dlbench") for entry in sys.path]:
        if _find(candidate, "_native_abi3"):
            return os.path.abspath(candidate)
    raise InputError("dlbench's native module is not built: run `pip install .` in the checkout")


@functools.lru_cache(maxsize=None)
def _load(path: str) -> Loop:
    name = "dlbench." + os.path.basename(path).split(".")[0]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if module.INTERFACE != INTERFACE:
        raise InputError(f"{path} was built from another dlbench: run `pip install .` again")
    return cast(Loop, module)


def loop(folder: Optional[str] = None, portable: bool = False) -> Loop:
    """The pybind11 module if it was built for this interpreter, otherwise the stable-ABI one."""
    folder = folder or directory()
    path = (not portable and _find(folder, "_native")) or _find(folder, "_native_abi3")
    if not path:
        raise InputError(f"{sys.executable} cannot load the native timer in {folder}")
    return _load(path)


def bound() -> Bound:
    """The pybind11 module, for dlbench's own interpreter."""
    module = loop()
    if module.BINDING != "pybind11":
        raise InputError("dlbench was built for another Python: run `pip install .` with this one")
    return cast(Bound, module)


def floor_ns(module: Loop) -> float:
    """What the loop reports for one call of an empty Python function."""
    calls = 1000
    return min(module.sample(lambda: None, None, calls, 20)) / calls
