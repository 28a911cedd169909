"""One pytest session in a worker, which runs a test only when the coordinator asks for it."""

import gc
import os
import re
import sys
import traceback
from typing import Any, Dict, Generator, List, Optional, Sequence

import pytest

from dlbench.errors import Crash, Unsupported, WrongResult
from dlbench.worker import process, revision_imports
from dlbench.worker.pytests import settings
from dlbench.worker.pytests.fixture import BenchmarkFixture, asserts_after
from dlbench.worker.pytests.messages import Collected, Passed
from dlbench.worker.pytests.selection import uses_benchmark
from dlbench.worker.pytests.turns import Turns
from dlbench.worker.seeds import seed_all
from dlbench.worker.server import Finished, Worker
from dlbench.worker.waiting import CannotTime

_opened: List["_Session"] = []


def open_session(worker: Worker, given: Sequence[str], scratch: str, seed: int) -> Collected:
    if _opened:
        return _opened[0].collected
    os.environ["PYTEST_DEBUG_TEMPROOT"] = scratch
    cache = os.path.join(scratch, f"cache-{os.getpid()}")
    arguments = [*settings.FIXED_ARGUMENTS, "-o", f"cache_dir={cache}", *given]
    session = _Session(worker, seed)
    process.unpin()  # Workers collect side by side.
    seed_all(seed)
    process.shuffle_heap()
    sys.argv = ["pytest", *arguments]
    revision_imports.leave_copy()  # pytest finds its settings and names its tests from there.
    status = pytest.main(arguments, [session])
    if _opened:
        raise Finished
    raise Crash(session.refusal or f"pytest ended with status {int(status)}")


def run_test(node: str, with_result: bool) -> Passed:
    return _opened[0].run(node, with_result)


def _describe(error: BaseException, file: str) -> str:
    """Describes an error, with its last line in `file` or else in a conftest.py."""
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__cause__:
        error = error.__cause__
    if isinstance(error, pytest.UsageError):
        return "pytest: " + re.sub(r"(?s)usage:.*error: ", "", str(error)).partition("\n")[0]
    if isinstance(error, SyntaxError):
        return f"{os.path.basename(error.filename or file)}:{error.lineno or 1}: {error.msg}"
    if isinstance(error, pytest.FixtureLookupError):
        return f"{os.path.basename(file)}: there is no fixture {error.argname!r}"
    frames = traceback.extract_tb(error.__traceback__)
    in_file = [frame for frame in frames if frame.filename == file]
    in_file = in_file or [frame for frame in frames if frame.filename.endswith("conftest.py")]
    place = f"{in_file[-1].filename}:{in_file[-1].lineno}" if in_file else file
    cause = " ".join(str(error).strip().splitlines()[:3])
    return ": ".join(filter(None, [os.path.basename(place), type(error).__name__, cause]))


class _Fixtures:
    def __init__(self, session: "_Session") -> None:
        self._session = session

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        return self._session.new_fixture(request.node)

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave


class _Session:
    def __init__(self, worker: Worker, seed: int) -> None:
        self._worker, self._seed, self._cpus = worker, seed, sorted(os.sched_getaffinity(0))
        self._items: Dict[str, Any] = {}
        self._fixture: Optional[BenchmarkFixture] = None
        self._outcome: Optional[Exception] = None
        self.collected = Collected({}, {}, [])
        self._markers = ""
        self.refusal = ""  # Why pytest did not get as far as the tests.

    def pytest_addoption(self, parser: Any) -> None:
        settings.accept_benchmark_options(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        revision_imports.install()  # pytest has put its own finder first.
        revision_imports.enter_copy()
        settings.turn_off_disturbances(early_config.known_args_namespace)
        # After other plug-ins' fixtures of the same name, and before the project's own.
        early_config.pluginmanager.register(_Fixtures(self))
        self._note_refusal((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self._note_refusal((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        self._note_refusal((yield))

    def _note_refusal(self, outcome: Any) -> None:
        if outcome.excinfo and not self.refusal:
            self.refusal = _describe(outcome.excinfo[1], "")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        settings.turn_off_disturbances(config.option)
        self._markers = config.option.markexpr
        settings.select_benchmarks(config.option)
        config.addinivalue_line("markers", "benchmark: settings of pytest-benchmark")
        self._note_refusal((yield))

    def pytest_plugin_registered(self, manager: Any) -> None:
        settings.accept_benchmark_hooks(manager)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True  # pytest-timeout's clock would run on during other rows' turns.

    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.Module):
            revision_imports.keep_from_working_tree(str(collector.path))

    def pytest_internalerror(self, excinfo: Any) -> None:
        self.refusal = self.refusal or f"pytest: {_describe(excinfo.value, '')}"

    def pytest_deselected(self, items: List[Any]) -> None:
        if any(map(uses_benchmark, items)):
            option = items[0].config.option
            given = {"-m": self._markers, "-k": option.keyword, "--deselect": option.deselect}
            causes = " or ".join(f"{flag} {text!r}" for flag, text in given.items() if text)
            count = sum(map(uses_benchmark, items))
            self.collected.left_out.append(f"{causes or 'a conftest.py'} leaves out {count}")

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self.collected.left_out.append(f"{report.nodeid}: {report.longrepr[-1]}")

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            self.collected.errors[node.nodeid] = _describe(call.excinfo.value, str(node.path))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        for item in session.items:
            if uses_benchmark(item):
                self._items[item.nodeid] = item
                self.collected.tests[item.nodeid] = str(item.path)
        _opened.append(self)
        process.pin(self._cpus)
        try:
            self._worker.pause(self.collected, ())
        finally:
            process.unpin()
            getattr(gc, "freeze", gc.disable)()  # pytest ends with several full collections.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        made = yield
        report, error = made.get_result(), call.excinfo and call.excinfo.value
        if self._outcome or not error:
            return
        if hasattr(report, "wasxfail"):
            self._outcome = Unsupported("it is expected to fail")
        elif report.skipped or isinstance(error, CannotTime):
            self._outcome = Unsupported(f"skipped: {error}" if report.skipped else str(error))
        else:
            asserted = isinstance(error, (AssertionError, pytest.fail.Exception))
            kind = WrongResult if asserted and self._was_used() else Crash
            self._outcome = kind(_describe(error, str(item.path)))

    def new_fixture(self, item: Any) -> BenchmarkFixture:
        self._fixture = BenchmarkFixture(item, self._turns)
        return self._fixture

    def _was_used(self) -> bool:
        return bool(self._fixture and self._fixture.callers)

    def run(self, node: str, with_result: bool) -> Passed:
        item = self._find(node)
        state = item.session._setupstate  # No public call ends the last test's wider fixtures.
        state.teardown_exact(item)
        process.shuffle_heap()
        self._turns = turns = Turns(self._worker, with_result)
        while not turns.has_ended:
            self._fixture, self._outcome = None, None
            seed_all(self._seed)
            # With its parent as the next item, only the fixtures of the function itself end.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            self._raise_outcome(state)
        assert self._fixture is not None
        asserted = any(asserts_after(*caller) for caller in self._fixture.callers)
        return Passed(asserted, turns.returned, turns.peak_resident_bytes)

    def _raise_outcome(self, state: Any) -> None:
        if self._outcome and not isinstance(self._outcome, Unsupported):
            state.teardown_exact(None)  # The worker is about to be killed.
        if self._outcome:
            raise self._outcome
        if not (self._fixture and self._fixture.was_timed):
            raise Unsupported("the test timed nothing")

    def _find(self, node: str) -> Any:
        if node in self._items:
            return self._items[node]
        for parent, error in self.collected.errors.items():
            if node.startswith(parent):
                raise Crash(error)
        raise Unsupported("it is not collected here")
