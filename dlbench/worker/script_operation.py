"""A benchmark from a user's own Python file."""

import contextlib
import functools
import os
import sys
import traceback
import types
from typing import TYPE_CHECKING, Any, Callable, Iterator

from dlbench.errors import Crash, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.worker import protocol
from dlbench.worker.agreement import disagreement, snapshot
from dlbench.worker.operation import Operation, Reply
from dlbench.worker.sampling import take_turn
from dlbench.worker.waiting import call_once, with_waits

if TYPE_CHECKING:
    from dlbench.native import Loop


@functools.lru_cache(maxsize=None)
def _load(path: str) -> Any:
    """As a real module, which pickle and torch.compile look up by its name."""
    name = f"_dlbench_script_{len(sys.modules)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    sys.path.append(os.path.dirname(path))
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), vars(module))
    return module


class ScriptOperation(Operation):
    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Script
    ) -> None:
        super().__init__(backend, loop)
        self._path, self._case = request.path, types.SimpleNamespace(**request.case)
        with self._blaming():
            module = _load(self._path)
            self._call = module.benchmark(self._case)
        self._expected = getattr(module, "expected", None)
        if not callable(self._call):
            raise Crash(f"{os.path.basename(self._path)}: benchmark(case) must return a callable")

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise Unsupported(str(error) or "the file does not implement this case") from None
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError) or (
                isinstance(error, Exception) and self.backend.classify(error)
            ):
                raise
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == self._path]
            where = os.path.basename(self._path) + "".join(lines[-1:])
            raise Crash(f"{where}: {type(error).__name__}: {error}") from None

    def timed_call(self) -> Callable[[], object]:
        call: Callable[[], object] = self._call
        return call

    def sample(self, request: protocol.Sample) -> protocol.Sampled:
        with self._blaming():
            return take_turn(
                self.loop, self.backend, *with_waits(self.timed_call()), request, False
            )

    def answer(self, request: protocol.Verify, tensors: protocol.Tensors) -> Reply:
        error, fault = None, None
        with self._blaming():
            result, elapsed_ns = call_once(self._call, self.loop.now_ns)
            if self._expected is not None:
                both = snapshot(result), snapshot(self._expected(self._case))
                error, fault = disagreement(*both, tf32=self.backend.setup.tf32)
        called = protocol.Called(
            elapsed_ns,
            *("", "", "", ""),
            shapes={},
            finite={},
            peak_resident_bytes=self.peak_resident_bytes,
            fault=fault and f"it returned {fault}",
            error=error,
        )
        return called, {}
