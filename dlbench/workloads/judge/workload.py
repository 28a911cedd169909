"""A case of `judge` as the engine's workload. Its contestants' labels say whose code each runs."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Sampling
from dlbench.errors import Unsupported
from dlbench.results.records import Roofline, Work
from dlbench.specs.judge import LIBRARIES, Problem
from dlbench.system import disk
from dlbench.workloads.judge import memory
from dlbench.workloads.judge.builds import BuildJob
from dlbench.workloads.judge.executor import JudgeCase, JudgeExecutor
from dlbench.workloads.judge.files import MISSING
from dlbench.workloads.judge.kernel_oracle import KernelOracle
from dlbench.workloads.judge.session import JudgeSession, study_problem


@dataclass(frozen=True)
class JudgeWorkload(JudgeCase):
    kind = Kind("judge", is_slow_to_prepare=True)
    sampling = Sampling(times_each_call=True, has_slow_calls=True)

    @property
    def _problem(self) -> Problem | None:
        return self.target if isinstance(self.target, Problem) else None

    def plan_build(self, contestant: Contestant) -> None:
        if (candidate := self.candidates.get(contestant.label)) and not self.refusal(contestant):
            self.builds.plan(BuildJob(candidate, self._problem, self.workers(contestant, 0)[0]))

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "JudgeWorkload":
        builds, first = preparation.cache(("builds", self.seed)).folder, preparation.contestants[0]
        self.workers(first, 0)  # What the reference cannot do here, no candidate can.
        extension, candidate = None, self.candidates.get(contestant.label)
        if candidate and not self.refusal(contestant):
            extension = self.builds.extension(candidate, self._problem, builds, preparation)
            if extension.failure:
                raise extension.failure
        try:
            session = preparation.cache((preparation.group, self.seed)).once(
                "session", lambda: self._open_session(builds, preparation)
            )
        except Failure as failure:
            if contestant == first or failure.reason.startswith(disk.FULL):
                raise
            raise Failure("unavailable", "the reference failed, so it was not judged") from None
        return dataclasses.replace(self, session=session, extension=extension)

    def _open_session(self, builds: str, preparation: Preparation) -> JudgeSession:
        first = preparation.contestants[0]
        memory.reuse_freed_blocks()
        if not isinstance(self.target, Problem):
            oracle = KernelOracle(self.target, first.framework, self.max_error)
            return JudgeSession(oracle, builds, preparation.has_deadline)
        able = [who for who in preparation.contestants if not self.refusal(who)]
        keys = [
            self._forked(
                WorkerKey(first, self.setup, 0, owner=f"the oracle of {preparation.group}")
            )
        ]
        # Each replicate has an import of its own. These start them together.
        replicates = range(preparation.replicates)
        keys += [
            key for who in able[:1] for number in replicates for key in self.workers(who, number)
        ]
        problem = self.target._replace(max_error=self.max_error)
        return study_problem(problem, self.seed, builds, keys, preparation)

    def with_options(self, options: Mapping[str, str]) -> "JudgeWorkload":
        if "dtype" in options:
            raise Unsupported("all of a case's rows get the same inputs, so none has its own dtype")
        target = self.kernel.with_options(options) if self.kernel else self.target
        return dataclasses.replace(self, target=target, execution=options["execution"])

    def work(self) -> Work:
        return self.kernel.work() if self.kernel else Work()

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        return self.kernel.roofline(cpus, again) if self.kernel else None

    def footprint_bytes(self) -> int:
        own = self.kernel.footprint_bytes() if self.kernel else 0
        if not self.session:
            return own
        oracle = self.session.oracle
        ring = oracle.ring_length * oracle.call_bytes if oracle.ring_length > 1 else 0
        return ring + (own or oracle.call_bytes + 8 * self.session.weights)

    def reference_bytes(self) -> int:
        if self.kernel:
            return self.kernel.reference_bytes() + 2 * self.kernel.footprint_bytes()
        return self.session.checking_bytes if self.session else 0

    def has_device_time(self) -> bool:
        return self.setup.gpu is not None

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        candidate = self.candidates.get(contestant.label)
        if candidate is MISSING or all(file is MISSING for file in self.candidates.values()):
            raise Failure("unavailable", MISSING.fault)
        for file in (self.reference, candidate):
            if file and file.fault:
                raise Failure("crash", file.fault)
        if self.cold_cache and self.setup.gpu is None:
            raise Failure("unsupported", "the cold cache is a GPU's L2")
        if (candidate or not self.kernel) and contestant.framework not in LIBRARIES:
            raise Failure("unsupported", f"a file for judge runs in {', '.join(LIBRARIES)}")
        if self.kernel:
            self.kernel.workers(contestant, replicate)
        [key] = one_worker(contestant, self.setup, replicate)
        others = self.session.oracle.keys if self.session else ()
        return [self._forked(dataclasses.replace(key, owner=contestant.label)), *others]

    def _forked(self, key: WorkerKey) -> WorkerKey:
        """A replicate's rows are forks of a process that has only imported their framework."""
        who = key.contestant
        source = who.framework, who.python, who.variables
        return dataclasses.replace(key, parent=(source, key.setup, key.replicate))

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return JudgeExecutor(self, pool, keys, seed)
