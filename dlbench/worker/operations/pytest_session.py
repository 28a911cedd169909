"""The messages of `dlbench pytest`. The worker stays inside pytest between them."""

import importlib.util
import sys
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from dlbench.errors import Crash, Unavailable
from dlbench.worker.server import Worker


class Collected(NamedTuple):
    tests: Dict[str, str]  # The file of each that has the `benchmark` fixture, by its node id.
    errors: Dict[str, str]  # By the node id of what could not be collected.
    left_out: List[str]  # Why other tests that have the fixture, or whole files, were not.


class OpenSession(NamedTuple):
    """Collects, unless this worker already has."""

    arguments: Tuple[str, ...]
    scratch: str  # A folder for all that pytest would write.
    seed: int

    def answer(self, worker: Worker) -> Collected:
        collected: Collected = _plugin().open_session(worker, self)
        return collected


class FirstCall(NamedTuple):
    elapsed_ns: int
    setup_ns: int  # What a call costs besides, where its test is run again for more calls.


class Passed(NamedTuple):
    asserted: bool  # The test has an assertion after the timed call.
    returned: List[Any]
    peak_resident_bytes: Optional[int]


class StartTest(NamedTuple):
    """Runs it up to its first timed call. `Sample` and `EndTest` then take it further."""

    node: str
    with_result: bool

    def answer(self, worker: Worker) -> FirstCall:
        # The test gives the FirstCall when it pauses. What is returned here answers EndTest.
        reply: FirstCall = _plugin().run_test(self)
        return reply


class EndTest(NamedTuple):
    def answer(self, worker: Worker) -> Passed:
        raise Crash("no test is under way")  # One that is would have taken this for itself.


def _plugin() -> Any:
    """Late, since the coordinator has no need of pytest."""
    if importlib.util.find_spec("pytest") is None:
        raise Unavailable(f"pytest is not installed; run `{sys.executable} -m pip install pytest`")
    return importlib.import_module("dlbench.worker.pytests.plugin")
