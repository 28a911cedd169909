import math
import os
import signal

import numpy  # noqa: F401 (It loads the BLAS that is limited below.)
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from dlbench import native
from dlbench.results import contention
from tests.running import Dlbench

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell script's background job ignores Ctrl-C, and nohup a hang-up. Children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, lambda *_: None)
threadpool_limits(1)  # Idle BLAS threads spin, on a core that another test needs.


# The run under the sanitizers has its own build of the modules.
if os.environ.get("DLBENCH_TEST_NATIVE"):
    native.directory = lambda: os.environ["DLBENCH_TEST_NATIVE"]


@pytest.fixture(params=["pybind11", "abi3"])
def loop(request):
    module = native.loop(portable=request.param == "abi3")
    assert request.param == module.BINDING
    return module


@pytest.fixture(autouse=True)
def _unaware_of_other_tests(request, monkeypatch):
    """Tests run side by side, and would take each other's verdicts away."""
    if not request.node.get_closest_marker("contention"):
        monkeypatch.setattr(contention, "_MOST_DELAY", math.inf)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def dlbench(tmp_path):
    """The command line, run in an empty folder."""
    runner = Dlbench(tmp_path)
    yield runner
    runner.end_started()
