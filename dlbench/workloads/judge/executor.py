"""One replicate of a row of `judge`: building its code, timing it and checking it."""

import dataclasses
import itertools
import math
import os
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from dlbench.checking.reference import some_names
from dlbench.engine.executor import WorkerExecutor
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Samples, Verified, Workload
from dlbench.results.records import JudgeFacts
from dlbench.specs.judge import Problem
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.device_time import CUPTI
from dlbench.worker.judge.building import compiler_error
from dlbench.worker.judge.timed_code import CodeSpec
from dlbench.worker.operation import DeviceSampled, Sample
from dlbench.worker.operations.judge import (
    TRACED,
    Build,
    CheckTampering,
    JudgedOperation,
    LoadJudged,
    Locate,
    StartTracing,
)
from dlbench.worker.operations.kernel import LoadKernel
from dlbench.worker.operations.oracle import REPEATED
from dlbench.workloads.judge.builds import Builds, Extension
from dlbench.workloads.judge.call_checker import CallChecker, CallCounts
from dlbench.workloads.judge.calling import Caller
from dlbench.workloads.judge.clock_check import claimed_ns
from dlbench.workloads.judge.files import BASELINE, CodeFile
from dlbench.workloads.judge.session import JudgeSession
from dlbench.workloads.kernel.workload import KernelWorkload

_LONGEST_LEAD_IN_NS = 10**8
_UNKNOWN_OVERHEAD_NS = 2_000_000  # Where the baseline has failed.
_CALL_TIMEOUT_S, _CALL_TIMEOUT_FACTOR = 180.0, 100  # Unless --timeout is given.


@dataclass(frozen=True)
class JudgeCase(Workload):
    """All that an executor needs to know of its case."""

    target: Problem | KernelWorkload
    reference: CodeFile | None
    candidates: Mapping[str, CodeFile]
    setup: WorkerSetup
    execution: str | None
    seed: int
    max_error: float
    builds: Builds
    cold_cache: bool = False
    session: JudgeSession | None = None
    extension: Extension | None = None  # A candidate's.

    @property
    def kernel(self) -> KernelWorkload | None:
        return self.target if isinstance(self.target, KernelWorkload) else None


class JudgeExecutor(WorkerExecutor[JudgeCase, JudgedOperation]):
    def __init__(
        self, workload: JudgeCase, pool: WorkerPool, keys: list[WorkerKey], seed: int
    ) -> None:
        super().__init__(workload, pool, keys, seed)
        assert workload.session is not None
        self._session, label = workload.session, keys[0].contestant.label
        self._candidate, self._oracle = workload.candidates.get(label), workload.session.oracle
        counts = CallCounts(random.Random(f"{workload.seed}/{label}"))
        self._counts = workload.session.counts.setdefault(label, counts)
        self._samples_ns, self._spans_ns = list[list[int]](), list[list[int]]()  # By turn.
        self._helpers = list[int]()
        self._may_pack, self._unmatched = False, list[str]()
        self._progress = Path(self._session.builds, "progress")  # Only one worker runs at a time.

    @property
    def alive(self) -> bool:
        return super().alive and self._oracle.alive

    def close(self) -> None:
        self._process.kill()

    def _is_cold(self) -> bool:
        return self._workload.cold_cache

    def processes(self) -> list[int]:
        return [*super().processes(), *self._helpers]

    def prepare(self, timeout_s: float) -> None:
        self._helpers = [self._oracle.connect(timeout_s, self._process)]
        self._require_setup(False)
        self._study, sharing, slots = (
            self._oracle.study,
            self._oracle.sharing,
            self._oracle.study.slots,
        )
        is_route = bool(self._workload.kernel and not self._candidate)
        if is_route and self._keys[0].contestant.framework != "torch":
            slots = [slot._replace(library="numpy") for slot in slots]
        self._load(LoadJudged(slots, sharing, str(self._progress), self._is_cold()), timeout_s)
        located, on_gpu = self._ask(Locate(), timeout_s), self._setup.gpu is not None
        self._caller = Caller(self._process, self._slot, located, sharing, on_gpu, self._progress)
        self._checker = CallChecker(self._caller, self._oracle, self._counts, is_route)
        self._record()
        self._build(True, timeout_s)

    def _request(self, overwrites_weights: bool) -> Build:
        workload, candidate = self._workload, self._candidate
        kernel, problem = workload.kernel, self._session.problem
        if kernel and not candidate:
            return Build(None, LoadKernel(kernel.name, kernel.spec, kernel.job))
        file = candidate or workload.reference
        assert file is not None
        backward = kernel.job.backward if kernel else bool(problem and problem.backward)
        source, execution = candidate.source if candidate else None, workload.execution
        code = CodeSpec(problem, source, file.entry, backward, execution, overwrites_weights)
        interpreted = "triton" in file.imports and self._setup.gpu is None
        extension = workload.extension or Extension(os.path.join(self._session.builds, file.digest))
        self._counts.build_s = max(self._counts.build_s, extension.build_s)
        return Build(code, None, extension.folder, interpreted)

    def _build(self, overwrites_weights: bool, timeout_s: float) -> None:
        request = self._request(overwrites_weights)._replace(
            is_watched=not self._counts.is_concluded
        )
        try:
            built = self._ask(request, timeout_s)
        except Failure as failure:
            raise self._explained(failure) from None
        self._may_pack, self._unmatched = built.may_pack, built.unmatched
        self._counts.build_s = max(self._counts.build_s, built.elapsed_ns / 1e9)
        interpreted = ["Triton ran in its interpreter, whose time says nothing about a GPU's"]
        self.runtime = replace(
            self.runtime,
            route=built.route or None,
            execution=built.execution,
            device=self._setup.device,
            warnings=[*self.runtime.warnings, *(interpreted if request.interprets_triton else [])],
        )

    def _explained(self, failure: Failure) -> Failure:
        """A candidate's own NotImplementedError must not let the run succeed."""
        if failure.status == "crash" and "Error building extension" in failure.reason:
            printed = getattr(self._process, "last_output", str)()
            return Failure("crash", compiler_error(printed) or failure.reason)
        if failure.status == "unsupported" and self._candidate:
            return Failure("crash", failure.reason)
        if self._unmatched and failure.reason.startswith(("values", "state", "precision")):
            failure.reason += (
                f"; nothing in it matches the reference's {some_names(self._unmatched)}"
            )
        return failure

    @property
    def _apart_ns(self) -> int:
        """The time so far that does not grow with a turn's calls, and so spends no budget."""
        return self._checker.apart_ns + self._caller.waking_ns

    def _time(self, count: int, lead_in: bool, timeout_s: float, kind: str = "") -> Samples:
        checker, most_s = (
            self._checker,
            _CALL_TIMEOUT_S + _CALL_TIMEOUT_FACTOR * self._study.call_s,
        )
        checker.timeout_s = timeout_s if self._session.has_deadline else min(timeout_s, most_s)
        began_ns, apart_ns = time.monotonic_ns(), self._apart_ns
        try:
            calls = checker.time(count, lead_in, kind)
        except Failure as failure:
            if failure.status == "timeout" and checker.timeout_s < timeout_s:
                late = f"a call took more than {most_s:.0f} s; --timeout sets another limit"
                raise Failure("timeout", late) from None
            raise self._unless_tampered(self._explained(failure), timeout_s) from None
        whole_ns = time.monotonic_ns() - began_ns - (self._apart_ns - apart_ns)
        wall_ns = [call.inner_ns for call in calls]
        setup_ns = max(0, whole_ns - sum(wall_ns) * (count + lead_in) // count)
        return Samples(wall_ns, sum(call.cpu_ns for call in calls), setup_ns=setup_ns)

    def _unless_tampered(self, otherwise: Failure, timeout_s: float) -> Failure:
        """Tampering is the better reason, where there was any."""
        broken = self._candidate and self._process.alive and self._ask(CheckTampering(), timeout_s)
        return Failure("wrong-result", f"tampering: it replaced {broken}") if broken else otherwise

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        return self._sample(calls, blocks, timeout_s, "")

    def rehearse(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        return self._sample(calls, blocks, timeout_s, REPEATED)

    def _sample(self, calls: int, blocks: int, timeout_s: float, kind: str) -> Samples:
        # A turn's first call finds another row's data in the caches.
        lead_in = self._checker.calls[-1].inner_ns < _LONGEST_LEAD_IN_NS
        # What comes between two calls slows the second, so no row is spared more than the baseline.
        self._caller.may_be_lean = self._session.counts.get(BASELINE, self._counts).is_lean
        samples = self._time(calls * blocks, lead_in, timeout_s, kind)
        self._counts.is_lean = self._caller.is_lean
        self._samples_ns += [] if kind else [samples.wall_ns]
        return dataclasses.replace(
            samples, wall_ns=Sample(calls, blocks).in_blocks(samples.wall_ns)
        )

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        """Times calls on the GPU, with new inputs and checks just as the others have."""
        if method != CUPTI:
            return DeviceSampled([], "CUDA events would miss a candidate's other streams")
        if refusal := self._ask(StartTracing(), timeout_s):
            return DeviceSampled([], refusal)
        with self._caller.calling(TRACED):
            self._time(calls, False, timeout_s)
        traced = [call.device for call in self._checker.calls[-calls:]]
        if spans_ns := [call.span_ns for call in traced if call]:
            self._spans_ns.append(spans_ns)
        return DeviceSampled(traced)

    def end_device_time(self, timeout_s: float) -> str:
        """Work that CUPTI does not see, such as the host's, must not pass for speed."""
        with self._caller.calling(TRACED):
            cause = self._why_untrue(self._spans_ns) if self._spans_ns else ""
        super().end_device_time(timeout_s)
        return cause and f"on the GPU {cause}"

    def _why_untrue(self, turns_ns: list[list[int]]) -> str:
        """Holds a candidate's samples to our clock. The baseline shows what that clock adds."""
        if self._keys[0].contestant.label == BASELINE:
            self._checker.measure_overhead()
        if not self._candidate:
            return ""
        baseline = self._session.counts.get(BASELINE, self._counts)
        usual_ns = baseline.overheads_ns.get(self._caller.call_mode, _UNKNOWN_OVERHEAD_NS)
        return self._checker.why_untrue(claimed_ns(turns_ns), usual_ns)

    def verify(self, number: int, timeout_s: float) -> Verified:
        first = self._conclude(timeout_s) if number else self._first_call(timeout_s)
        if self._candidate and self._setup.gpu is not None:
            self._checker.require_stream_order()
        if (broken := self._ask(CheckTampering(), timeout_s)) and self._candidate:
            raise Failure("wrong-result", f"tampering: it replaced {broken}")
        if number and not self._counts.is_concluded:
            self._study_candidate()
        self._record()
        doubted = bool(self._study.doubt)
        error = None if doubted and not self._checker.error else self._checker.error
        return Verified(first.wall_ns[0], error, setup_ns=first.setup_ns, too_inexact=doubted)

    def _study_candidate(self) -> None:
        """Makes the untimed calls that one replicate of a row needs."""
        self._checker.require_every_state()
        self._checker.measure_peak()
        if self._candidate and self._study.is_random:
            self._checker.require_distribution()
        if self._candidate and self._study.slots and self._study.slots[0].library == "torch":
            self._checker.measure_operator_use()
        self._counts.is_concluded = True

    def _first_call(self, timeout_s: float) -> Samples:
        try:
            return self._first_calls(timeout_s)
        except Failure as failure:
            if failure.status != "wrong-result" or not self._may_pack:
                raise
            try:  # Its constructor may have folded or packed the weights.
                self._build(False, timeout_s)
                self._checker.forget_calls()
                return self._first_calls(timeout_s)
            except Failure as second:
                is_nearer = (second.error or math.inf) < (failure.error or math.inf)
                is_nearer |= second.reason.startswith("state")  # Its outputs were right.
                raise (second if is_nearer else failure) from None

    def _first_calls(self, timeout_s: float) -> Samples:
        samples = self._time(1, False, timeout_s)
        if self._may_pack and self._candidate:
            self._checker.require_telling_inputs()
        return samples

    def _conclude(self, timeout_s: float) -> Samples:
        self._checker.conclude()
        try:
            if cause := self._why_untrue(self._samples_ns):
                raise Failure("wrong-result", f"clock: {cause}")
        except Failure as failure:
            raise self._unless_tampered(failure, timeout_s) from None
        if self._candidate:
            self._require_own_processors()
        return Samples(self._samples_ns[-1][-1:], 0)

    def _require_own_processors(self) -> None:
        pid = self._process.pid
        cpus = set(itertools.chain(*map(_processors_of, os.listdir(f"/proc/{pid}/task"))))
        if not cpus <= set(self.runtime.cpus):
            given = len(self.runtime.cpus)
            raise Failure(
                "wrong-result", f"threads: it took {len(cpus)} processors, and was given {given}"
            )

    def _record(self) -> None:
        counts, study, reference = self._counts, self._study, self._workload.reference
        facts = JudgeFacts(
            about=study.about,
            is_candidate=bool(self._candidate),
            seed=self._workload.seed,
            timed_calls=counts.timed,
            checked_calls=counts.checked,
            variations=[
                variation for variation in study.variations if variation in counts.variations
            ],
            build_s=counts.build_s if self._candidate or reference else 0.0,
            doubt=study.doubt,
            cautions=self._oracle.cautions,
            framework_share=counts.framework_share,
            only_framework=counts.only_framework,
            peak_bytes=counts.peak_bytes,
        )
        floats = [slot.dtype for slot in study.slots if "float" in slot.dtype]
        asked = self._session.problem and self._session.problem.dtype
        dtype = "tf32" if self._setup.tf32 else next(iter(floats), asked or None)
        self.runtime = replace(self.runtime, judged=facts, dtype=dtype)


def _processors_of(thread: str) -> set[int]:
    try:
        return os.sched_getaffinity(int(thread))
    except ProcessLookupError:
        return set()
