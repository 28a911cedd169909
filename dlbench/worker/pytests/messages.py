"""The replies of a worker that is inside pytest, and the request that ends a test."""

from typing import Any, Dict, List, NamedTuple, Optional

from dlbench.errors import Crash


class Collected(NamedTuple):
    tests: Dict[str, str]  # The file of each that has the `benchmark` fixture, by its node id.
    errors: Dict[str, str]  # By the node id of what could not be collected.
    left_out: List[str]  # Why other tests that have the fixture, or whole files, were not.


class FirstCall(NamedTuple):
    elapsed_ns: int
    setup_ns: int  # What a call costs besides, where its test is run again for more calls.


class Passed(NamedTuple):
    asserted: bool  # The test has an assertion after the timed call.
    returned: List[Any]
    peak_resident_bytes: Optional[int]


class EndTest(NamedTuple):
    def answer(self, worker: object) -> Passed:
        raise Crash("no test is under way")  # One that is would have taken this for itself.
