"""The requests of `dlbench pytest`. The worker stays inside pytest between them.

They import the plug-in late, since the coordinator has no need of pytest.
"""

import importlib.util
import sys
from typing import NamedTuple, Tuple, cast

from dlbench.errors import Unavailable
from dlbench.worker.pytests.messages import Collected, FirstCall
from dlbench.worker.server import Worker


class OpenSession(NamedTuple):
    """Collects the tests, unless this worker already has."""

    arguments: Tuple[str, ...]
    scratch: str  # A folder for all that pytest would write.
    seed: int

    def answer(self, worker: Worker) -> Collected:
        if importlib.util.find_spec("pytest") is None:
            advice = f"run `{sys.executable} -m pip install pytest`"
            raise Unavailable(f"pytest is not installed; {advice}")
        from dlbench.worker.pytests import plugin

        return plugin.open_session(worker, *self)


class StartTest(NamedTuple):
    """Runs a test up to its first timed call. `Sample` and `EndTest` then take it further."""

    node: str
    with_result: bool

    def answer(self, worker: Worker) -> FirstCall:
        from dlbench.worker.pytests import plugin

        # The test gives the FirstCall when it pauses. What is returned here answers EndTest.
        return cast(FirstCall, plugin.run_test(*self))
