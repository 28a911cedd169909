"""A benchmark from a user's own Python file."""

import inspect
import os
import sys
import threading
import types
from typing import Any, Callable, Dict, NamedTuple, Optional

from dlbench.checking.agreement import NotComparable, judge, narrowest_dtype
from dlbench.checking.snapshots import own_copy, snapshot
from dlbench.checking.tolerances import is_narrower
from dlbench.errors import Crash
from dlbench.frameworks.backend import Settings
from dlbench.frameworks.threadpools import loaded_pools
from dlbench.native import Setup
from dlbench.specs.options import Value
from dlbench.worker.operation import (
    Action,
    Context,
    DeviceSampled,
    Operation,
    Sample,
    Sampled,
    SampleDevice,
    Timed,
)
from dlbench.worker.returned import outcome
from dlbench.worker.revision_imports import finder
from dlbench.worker.seeds import seed_all
from dlbench.worker.user_file import run_file, running_users_code
from dlbench.worker.waiting import call_once, draw_arguments, with_waits

_TIDYING_S = 2.0


class LoadScript(NamedTuple):
    path: str
    case: Dict[str, Value]

    def load(self, context: Context) -> "ScriptOperation":
        return ScriptOperation(context, *self)


class ScriptCalled(NamedTuple):
    elapsed_ns: int
    setup_ns: int
    peak_resident_bytes: Optional[int]
    settings: Settings  # As the file has left them.
    error: Optional[float] = None  # None unless the file says what to expect.
    fault: Optional[str] = None
    not_comparable: Optional[str] = None  # Why, if so.
    narrower_dtype: Optional[str] = None  # The result's, if it is below the case's.
    returned: Any = None  # If it was asked for.


class VerifyScript(NamedTuple):
    with_result: bool = False

    def answer(self, operation: "ScriptOperation") -> ScriptCalled:
        return operation.verify(self.with_result)


def _takes_arguments(expected: Optional[Callable[..., Any]]) -> bool:
    """Whether it is `expected(case, x)` or `expected(case, *arguments)`."""
    others = list(inspect.signature(expected).parameters.values())[1:] if expected else []
    return any(
        other.default is other.empty and other.kind is not other.VAR_KEYWORD for other in others
    )


class ScriptOperation(Operation):
    collects_garbage = True

    def __init__(self, context: Context, path: str, case: Dict[str, Value]) -> None:
        super().__init__(context)
        self._path, self._case = path, types.SimpleNamespace(**case)
        self._asked_dtype = str(case["dtype"])
        with running_users_code(self._path, self.backend):
            self._seed_for_revisions()
            module = run_file(self._path)
            self._seed_for_revisions()  # The file may have imported PyTorch.
            made = module.benchmark(self._case)
        self._setup: Optional[Setup]
        self._call: Action
        self._setup, self._call = (
            made if isinstance(made, tuple) and len(made) == 2 else (None, made)
        )
        self._expected = getattr(module, "expected", None)
        if not (callable(self._call) and (self._setup is None or callable(self._setup))):
            name = os.path.basename(self._path)
            raise Crash(f"{name}: benchmark(case) must return a callable, or two: (setup, call)")

    def _seed_for_revisions(self) -> None:
        if finder():
            seed_all(self._case.seed)

    def timed_call(self) -> Action:
        return self._call

    def timed(self) -> Timed:
        return with_waits(self._call, self._setup)

    def sample(self, request: Sample) -> Sampled:
        with running_users_code(self._path, self.backend):
            return super().sample(request)

    def sample_device(self, request: SampleDevice) -> DeviceSampled:
        with running_users_code(self._path, self.backend):
            return super().sample_device(request)

    def verify(self, with_result: bool) -> ScriptCalled:
        with running_users_code(self._path, self.backend):
            arguments, setup_ns = draw_arguments(self._setup, self.loop.now_ns)
            given = own_copy(arguments) if arguments and _takes_arguments(self._expected) else ()
            result, elapsed_ns = call_once(self._call, arguments, self.loop.now_ns)
            called = ScriptCalled(elapsed_ns, setup_ns, self.peak_resident_bytes, self._settings())
            if with_result:
                called = called._replace(returned=outcome(self._call, arguments, result))
            if result is None and arguments:  # It works in place.
                result = arguments[0] if len(arguments) == 1 else arguments
            if self._expected is None:
                return called
            ours, theirs = snapshot(result), snapshot(self._expected(self._case, *given))
        try:
            error, fault = judge(ours, theirs, tf32=self.backend.setup.tf32)
        except NotComparable as doubt:
            return called._replace(not_comparable=str(doubt))
        dtype = narrowest_dtype(ours)
        narrower = dtype if dtype and is_narrower(dtype, self._asked_dtype) else None
        return called._replace(error=error, fault=fault, narrower_dtype=narrower)

    def close(self) -> None:
        """The worker is about to be killed, which would leave a pool's semaphores in /dev/shm."""
        tidy = getattr(sys.modules.get("multiprocessing.util"), "_run_finalizers", None)
        if tidy:
            thread = threading.Thread(target=tidy, daemon=True)  # A full queue would block it.
            thread.start()
            thread.join(_TIDYING_S)
        super().close()

    def _settings(self) -> Settings:
        """The file may also have given threads to a library that is not its framework."""
        settings = Settings(*self.backend.settings())
        most = max((pool.threads for pool in loaded_pools()), default=0)
        return settings._replace(threads=most) if most > self.backend.setup.threads else settings
