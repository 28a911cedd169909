"""That a row ran its own revision's code, and whether it returned what its baseline did."""

from collections.abc import Sequence
from typing import Any

from dlbench.checking.agreement import NotComparable, judge
from dlbench.engine.failure import Failure
from dlbench.engine.revisions import Revision
from dlbench.engine.workers.process import one_line
from dlbench.worker.returned import without_values
from dlbench.worker.revision_imports import Imported

Returned = Sequence[Sequence[object]]  # For a row's first replicates, the result of each check.


def require_own_code(revision: Revision, imported: Imported) -> None:
    if imported.strays:
        raise Failure(
            "wrong-result",
            f"it loaded {one_line(imported.strays[0])} from the working tree, and not from its "
            "revision; import that by name, or find it from a module that is",
        )
    if imported.changed_data:
        raise Failure(
            "unavailable",
            f"it read {one_line(imported.changed_data[0])} from the working tree, and this "
            "revision has another; find it from a module's __file__ or, if all revisions are to "
            "share it, keep it in a folder called benchmarks",
        )
    if not imported.packages:
        raise Failure(
            "unsupported",
            f"it imports nothing from this revision of {revision.repository.name}, and its own "
            "file always comes from the working tree",
        )


def agreement(ours: Returned, baseline: Returned) -> tuple[bool | None, str]:
    """Tells whether a row returned what its baseline did, and how they differ or why it can't."""
    if not (ours and baseline) or ours[0][0] is baseline[0][0] is None:
        return None, ""
    first, theirs = ours[0][0], baseline[0][0]
    try:
        if _varies(firsts := [results[0] for results in baseline]):
            fault = judge(_steady(first, firsts), _steady(theirs, firsts)).fault
            if not fault:
                return None, "it changes from one process to the next"
        else:
            fault = _first_fault([results[0] for results in ours], theirs)
        # Unless each call draws new inputs, the last one must still give the same.
        if not (fault or _varies([result for results in baseline for result in results])):
            late = _first_fault([results[-1] for results in ours], theirs)
            fault = late and f"{late}, after its timed calls"
    except NotComparable as doubt:
        return None, one_line(str(doubt))
    return (False, one_line(f"it returned {fault}")) if fault else (True, "")


def _steady(result: Any, baselines: Sequence[Any]) -> object:
    """Keeps the values of only those parts that are the same in all of the baseline's results."""
    if not _varies(baselines):
        return result
    every = [result, *baselines]
    if all(type(other) is dict and other.keys() == result.keys() for other in every):
        return {key: _steady(result[key], [other[key] for other in baselines]) for key in result}
    if all(type(other) is list and len(other) == len(result) for other in every):
        return [_steady(part, others) for part, *others in zip(*every, strict=True)]
    return without_values(result)


def _varies(results: Sequence[object]) -> bool:
    return bool(_first_fault(results[1:], results[0]))


def _first_fault(results: Sequence[object], expected: object) -> str | None:
    return next(filter(None, (judge(result, expected).fault for result in results)), None)
