"""Waiting for what users' own code has queued, in whichever frameworks it has imported."""

import inspect
import sys
from concurrent.futures import Future
from typing import Any, Callable, List, Optional, Tuple

from dlbench.native import Setup
from dlbench.worker.operation import Action, Timed

Arguments = Tuple[Any, ...]
_MOST_PARTS = 1000  # Of a result, to look through for lazy ones.


class CannotTime(ValueError):
    """The user's callables are not of a form that can be timed."""


def _waits() -> List[Action]:
    found: List[Action] = []
    torch, mxnet, tensorflow, paddle = map(
        sys.modules.get, ("torch", "mxnet", "tensorflow", "paddle")
    )
    if torch and torch.cuda.is_initialized():
        devices = [n for n in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(n)]
        found.append(lambda: [torch.cuda.synchronize(device) for device in devices])
    if mxnet:
        found.append(mxnet.nd.waitall)
    if tensorflow and tensorflow.config.get_visible_devices("GPU"):
        # Before 2.12 there is only a copy to the host, which queues behind the work.
        sync = getattr(getattr(tensorflow.test, "experimental", None), "sync_devices", None)
        found.append(sync or (lambda: (tensorflow.constant(0.0) + 1).numpy()))
    if paddle and paddle.device.get_device() != "cpu":
        found.append(paddle.device.synchronize)
    cupy, numba = map(sys.modules.get, ("cupy", "numba.cuda"))
    if cupy and cupy.cuda.is_available():
        found.append(cupy.cuda.runtime.deviceSynchronize)
    # Numba imports its CUDA target for code on the CPU too, but then does not start the driver.
    driver: Any = getattr(sys.modules.get("numba.cuda.cudadrv.driver"), "driver", None)
    if numba and getattr(driver, "is_initialized", False) and driver.is_available:
        found.append(numba.synchronize)
    return found


def _ready(function: Callable[..., Any]) -> Callable[..., Any]:
    """JAX can wait only for a result."""
    jax = sys.modules.get("jax")
    return (lambda *arguments: jax.block_until_ready(function(*arguments))) if jax else function


def with_waits(call: Callable[..., Any], setup: Optional[Setup] = None) -> Timed:
    """Ask after the first call, which may import more."""
    waits = _waits()
    wait = next(iter(waits), None) if len(waits) < 2 else lambda: [wait() for wait in waits]
    return Timed(_ready(call), wait, setup and _ready(setup))


def _wait_for(value: object) -> None:
    ready, wait, _ = with_waits(lambda: value)
    ready()
    if wait is not None:
        wait()


def draw_arguments(setup: Optional[Setup], now_ns: Callable[[], int]) -> Tuple[Arguments, int]:
    """Draws the arguments of one call, and gives the time that they took."""
    if setup is None:
        return (), 0
    start = now_ns()
    arguments: object = setup()
    if not isinstance(arguments, tuple):
        raise CannotTime(
            "setup() must return the call's arguments as a tuple, such as (x,) or (), "
            f"and not {type(arguments).__name__}"
        )
    _wait_for(arguments)
    return arguments, now_ns() - start


def call_once(
    call: Callable[..., Any], arguments: Arguments, now_ns: Callable[[], int]
) -> Tuple[Any, int]:
    """Makes one call, and gives its result and the time until that was ready."""
    _wait_for(arguments)  # The first time, a framework may also list its devices.
    start = now_ns()
    result = call(*arguments)
    _wait_for(result)
    elapsed_ns = max(1, now_ns() - start)
    refuse_lazy(result)
    return result, elapsed_ns


def refuse_lazy(result: object) -> None:
    parts = list(result.values()) if isinstance(result, dict) else result
    for part in parts[:_MOST_PARTS] if isinstance(parts, (tuple, list)) else [result]:
        _refuse_lazy_part(part)


def _is_lazy_iterator(result: object) -> bool:
    built_in = isinstance(result, (map, filter, zip, enumerate))
    return built_in or type(result).__module__ == "itertools"


def _refuse_lazy_part(result: object) -> None:
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        remedy = "run it to its end, as in lambda: loop.run_until_complete(f())"
    elif inspect.isgenerator(result) or _is_lazy_iterator(result):
        remedy = "use it up, as in lambda: list(f())"
    elif isinstance(result, Future):
        remedy = "wait for it, as in lambda: f().result()"
    else:
        return
    if inspect.iscoroutine(result):
        result.close()  # Or Python would add a warning of its own.
    raise CannotTime(
        f"the call returns a lazy {type(result).__name__} object, whose work would not be timed; "
        + remedy
    )
