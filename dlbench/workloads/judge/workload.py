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
from dlbench.specs.kernel import find_kernel
from dlbench.system import disk
from dlbench.worker.judge.kernel_oracle import KernelProblem
from dlbench.workloads.judge.builds import BuildJob
from dlbench.workloads.judge.executor import JudgeCase, JudgeExecutor
from dlbench.workloads.judge.files import MISSING
from dlbench.workloads.judge.oracle import Oracle
from dlbench.workloads.judge.session import JudgeSession, seeded

_IMPORTS = ("dlbench.worker.operations.judge", "dlbench.worker.operations.oracle")


@dataclass(frozen=True)
class JudgeWorkload(JudgeCase):
    kind = Kind("judge", is_slow_to_prepare=True)
    sampling = Sampling(
        times_each_call=True,
        has_slow_calls=True,
        forks=True,
        shares_import=True,
    )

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
        able = [who for who in preparation.contestants if not self.refusal(who)]
        rows = preparation.row_workers
        like = (
            next(iter(rows), None) or self.workers(first, 0)[0]
        )  # It is a fork of the same import.
        key = dataclasses.replace(like, owner=f"the oracle of {preparation.group}")
        problem: Problem | KernelProblem
        if isinstance(self.target, Problem):
            problem = seeded(self.target._replace(max_error=self.max_error), self.seed, builds)
        else:
            spec, job, in_place = (
                self.target.spec,
                self.target.job,
                find_kernel(self.target.name).in_place,
            )
            problem = KernelProblem(spec, job, in_place, first.framework, self.max_error)
        oracle = Oracle(problem, preparation.pool, key, [who.framework for who in able])
        with preparation.observer.preparing("the reference"):
            preparation.pool.ensure_started([key], rows, 0)
            oracle.connect(preparation.timeout_s)
        own = problem if isinstance(problem, Problem) else None
        return JudgeSession(oracle, builds, preparation.has_deadline, own)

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
        if self.kernel:
            return self.kernel.footprint_bytes()
        return self.session.row_bytes if self.session and self.setup.gpu is None else 0

    def reference_bytes(self) -> int:
        if self.kernel:
            return self.kernel.reference_bytes() + 2 * self.kernel.footprint_bytes()
        return self.session.checking_bytes if self.session and self.setup.gpu is None else 0

    def gpu_bytes(self) -> int:
        return self.session.row_bytes if self.session else 0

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
            [key] = self.kernel.workers(contestant, replicate)
        else:
            [key] = one_worker(contestant, self.setup, replicate)
        others = [self.session.oracle.key] if self.session else []
        return [dataclasses.replace(key, owner=contestant.label, imports=_IMPORTS), *others]

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return JudgeExecutor(self, pool, keys, seed)
