"""The `benchmark` fixture, as tests that were written for pytest-benchmark use it."""

import ast
import functools
import os
import sys
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from dlbench.worker.pytests.stats import Stats
from dlbench.worker.pytests.turns import Turns
from dlbench.worker.waiting import CannotTime

Function = Callable[..., Any]
_ABOUT = ("group", "name", "fullname", "params", "param", "extra_info")


def _bound(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Function:
    return functools.partial(function, *args, **kwargs) if args or kwargs else function


class BenchmarkFixture:
    disabled, enabled, skipped, has_error = False, True, False, False

    def __init__(self, item: Any, turns: Turns) -> None:
        self._turns, self._iterations = turns, 1
        self._times_s: List[float] = []
        marker, callspec = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.group = marker.kwargs.get("group") if marker else None
        self.param, self.params = getattr(callspec, "id", None), getattr(callspec, "params", None)
        self.extra_info: Dict[str, Any] = {}
        self.callers: List[Any] = []  # The file and the line of each frame that led to its use.

    @property
    def was_timed(self) -> bool:
        return bool(self._times_s)

    @property
    def stats(self) -> Optional[Stats]:
        about = {name: getattr(self, name) for name in _ABOUT}
        return Stats(self._times_s, self._iterations, about) if self._times_s else None

    def _use(self) -> None:
        if self.callers:
            raise RuntimeError("the benchmark fixture can be used only once in a test")
        frame: Any = sys._getframe(2)
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] != "_pytest":
            self.callers.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back

    def __call__(self, function_to_benchmark: Function, *args: Any, **kwargs: Any) -> Any:
        self._use()
        return self._turns.repeat(_bound(function_to_benchmark, args, kwargs), self._times_s)

    def pedantic(
        self,
        target: Function,
        args: Sequence[Any] = (),
        kwargs: Optional[Mapping[str, Any]] = None,
        setup: Optional[Function] = None,
        teardown: Optional[Function] = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Makes the very calls that the test counts on. For more, the whole test is run again."""
        self._use()
        if min(rounds, iterations, warmup_rounds + 1) < 1 or (setup and iterations > 1):
            raise ValueError("rounds and iterations must be positive, and setup needs 1 iteration")
        self._iterations = iterations

        def one_round(run: Callable[[Function], Any]) -> Any:
            made = setup() if setup else None
            if made and (args or kwargs):
                raise TypeError("setup returns the arguments, so args and kwargs cannot be given")
            positional, named = made or (args, kwargs or {})
            result = run(_bound(target, positional, named))
            if teardown:
                teardown(*positional, **named)
            return result

        for _ in range(warmup_rounds):
            one_round(lambda call: [call() is None for _ in range(iterations)])
        for _ in range(rounds):
            result = one_round(lambda call: self._turns.time_round(call, iterations, self._times_s))
        if iterations > 1:
            result = one_round(lambda call: call())
        self._turns.keep(result)
        return result

    def weave(self, *arguments: object, **options: object) -> None:
        raise CannotTime("benchmark.weave is not supported; call benchmark on the function")

    patch = weave


def _is_assertion(node: ast.AST) -> bool:
    """An `assert`, or a call such as `np.testing.assert_allclose`."""
    called = node.func if isinstance(node, ast.Call) else None
    name = getattr(called, "attr", None) or getattr(called, "id", "")
    if not (isinstance(node, ast.Assert) or name.lstrip("_").startswith("assert")):
        return False
    return all(getattr(part, "attr", "") != "stats" for part in ast.walk(node))


def _last_line(node: ast.AST) -> int:
    return max(getattr(part, "lineno", 0) for part in ast.walk(node))


@functools.lru_cache(maxsize=None)
def _functions_in(path: str) -> List[ast.AST]:
    try:
        with open(path, "rb") as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError):  # The code was generated.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def asserts_after(path: str, line: int) -> bool:
    """Whether the function that has this line asserts there, or later, on more than the time."""
    if "site-packages" in path or path.startswith(os.path.dirname(os.__file__)):
        return False  # A library that wraps the test has asserts of its own.
    return any(
        _is_assertion(node) and _last_line(node) >= line
        for function in _functions_in(path)
        if getattr(function, "lineno", 0) <= line <= _last_line(function)
        for node in ast.walk(function)
    )
