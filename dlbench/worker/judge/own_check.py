"""Runs a reference file's `check`, which decides where several answers are right."""

import copy
from typing import Any, Iterator, Optional, Sequence

from dlbench.checking.arrays import copied, on_host
from dlbench.checking.walk import parts_of
from dlbench.specs.judge import encode
from dlbench.worker.judge.input_memory import as_tensor
from dlbench.worker.judge.oracle import InputDraw
from dlbench.worker.judge.reference_runner import ReferenceRunner
from dlbench.worker.judge.tensors import expose, library_of


def _like(result: Any, values: Iterator[Any], device: str) -> Any:
    """Builds a result of the same structure and types, from other values."""
    parts = parts_of(result, False)
    if parts is None:
        if result is None:
            return None
        library, dtype = library_of(result), expose(result)[0].dtype
        given = next(values)
        stored = copied(encode(given if library == "torch" else on_host(given), dtype))
        return as_tensor(stored, dtype, library, device) if library else type(result)(stored)
    items = {key: _like(item, values, device) for key, item in parts}
    if isinstance(result, (list, tuple)):
        return getattr(result, "_make", type(result))(list(items.values()))
    rebuilt = copy.copy(result)
    (rebuilt if isinstance(result, dict) else vars(rebuilt)).update(items)
    return rebuilt


def run_check(runner: ReferenceRunner, draw: InputDraw, values: Sequence[Any]) -> Optional[str]:
    """Gives the fault that `check` finds in a result. It may return False, or assert."""
    runner.run(False, runner.use(draw))
    check, expected = runner.file.function("check"), runner.last_result
    assert check is not None
    result = _like(expected, iter(values), runner.device)
    args, kwargs = runner.source.arguments_of(draw)
    try:
        verdict = check(result, expected, *args, **kwargs)
        return None if verdict is None or verdict else "returns False"
    except MemoryError:
        raise
    except Exception as error:  # A wrong result can make it fail in any way.
        return " ".join(f"raises {type(error).__name__}: {error}".split())[:200].rstrip(": ")
