"""A user's own Python file as the engine's workload."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import WorkerProcess, one_line
from dlbench.engine.workload import Executor, Kind, Sampling, Verified, Workload
from dlbench.errors import Unsupported
from dlbench.specs.options import Value
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.operations.script import LoadScript, ScriptCalled, ScriptOperation, VerifyScript
from dlbench.workloads.sweeps import setup_of

_MOST_PRINTED_LINES = 20
_ONLY_LATER = "; its first call was right, so if it changes its input, return (setup, call)"


@dataclass(frozen=True)
class ScriptWorkload(Workload):
    """What it does and needs is not known."""

    kind = Kind("script", takes_revisions=True)
    sampling = Sampling(has_slow_calls=True, forks=True)

    path: str
    parameters: dict[str, Value]
    setup: WorkerSetup
    vendor_kernels_named: bool = False

    def with_options(self, options: Mapping[str, str]) -> "ScriptWorkload":
        if "execution" in options:
            raise Unsupported("a file chooses its own execution mode; it can read case.label")
        settings = {**self.parameters, **options}
        return dataclasses.replace(self, parameters=settings, setup=setup_of(settings))

    def has_device_time(self) -> bool:
        return self.setup.gpu is not None

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        [key] = one_worker(contestant, self.setup, replicate)
        return [dataclasses.replace(key, owner=f"{self.path} {self.parameters}")]

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return ScriptExecutor(self, pool, keys, seed)


class ScriptExecutor(WorkerExecutor[ScriptWorkload, ScriptOperation]):
    def prepare(self, timeout_s: float) -> None:
        workload, who = self._workload, self._keys[0].contestant
        self._require_setup(workload.vendor_kernels_named)
        case: dict[str, Value] = {
            "framework": who.framework,
            "label": who.label,
            "seed": self._seed,
        }
        with self._showing_output():
            self._load(LoadScript(workload.path, {**workload.parameters, **case}), timeout_s)

    def verify(self, number: int, timeout_s: float) -> Verified:
        with contextlib.nullcontext() if number else self._showing_output():
            called = self._ask(VerifyScript(self._wants_result), timeout_s)
        self._record(called)
        if called.fault:
            reason = f"it returned {called.fault}{_ONLY_LATER if number else ''}"
            raise Failure("wrong-result", reason, called.error or None)
        return Verified(
            called.elapsed_ns,
            called.error,
            called.peak_resident_bytes,
            setup_ns=called.setup_ns,
            returned=[called.returned] if self._wants_result else (),
        )

    def _record(self, called: ScriptCalled) -> None:
        """What really ran, with a warning wherever that is not what the case says."""
        runtime, settings, asked = self.runtime, called.settings, self._setup.threads
        name, warnings = os.path.basename(self._workload.path), list(runtime.warnings)
        if settings.threads != runtime.threads:
            crowded = (settings.threads or 0) > len(runtime.cpus)
            warnings.append(
                f"{name} changed the threads from {asked} to {settings.threads}"
                + (", which outnumber its processors; use --threads" if crowded else "")
            )
        if settings.vendor_kernels != runtime.vendor_kernels:
            state = "on" if settings.vendor_kernels else "off"
            warnings.append(f"{name} turned the vendor kernels {state}")
        if called.narrower_dtype and not called.fault:
            warnings.append(
                f"{name} returned {called.narrower_dtype} where "
                f"{self._workload.parameters['dtype']} was asked for, and was checked as that"
            )
        if called.not_comparable:
            warnings.append(f"the result is not comparable: {one_line(called.not_comparable)}")
        self.runtime = replace(
            runtime,
            threads=settings.threads,
            vendor_kernels=settings.vendor_kernels,
            dtype=called.narrower_dtype or runtime.dtype,
            warnings=list(dict.fromkeys(warnings)),
        )

    @contextlib.contextmanager
    def _showing_output(self) -> Iterator[None]:
        """Shows what the first replicate prints, since the others would repeat it."""
        process, key = self._process, self._keys[0]
        assert isinstance(process, WorkerProcess)
        process.forget_output()
        try:
            yield
        finally:
            output = process.last_output() if key.replicate == 0 else ""
            if not process.alive:  # The row's reason has the error.
                output = output.partition("Traceback (most recent call last):")[0]
            lines = [line for line in output.splitlines() if line.strip()]
            who = f"{os.path.basename(self._workload.path)} ({key.contestant.label})"
            if len(lines) > _MOST_PRINTED_LINES:
                self._pool.note(f"{who} printed more than these last {_MOST_PRINTED_LINES} lines")
            for line in lines[-_MOST_PRINTED_LINES:]:
                self._pool.note(f"{who}: {one_line(line)}")
