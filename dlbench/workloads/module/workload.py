"""A user's model as the engine's workload: a process for each row, held to one reference."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from dlbench.checking.arrays import Array
from dlbench.checking.diagnosis import why_untellable
from dlbench.checking.measures import measure_outputs
from dlbench.checking.reference import NamedOutput, judge_output
from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Sampling, Verified, Workload
from dlbench.frameworks.runner import RunFacts
from dlbench.results.records import ModuleFacts, Roofline, Work
from dlbench.specs.module import WIDE, ModuleJob
from dlbench.specs.options import spell
from dlbench.specs.settings import ITEM_BYTES, WorkerSetup
from dlbench.worker.operations.module import (
    LoadModule,
    ModuleOperation,
    Profile,
    ReadProfiles,
    VerifyModule,
)
from dlbench.worker.revision_imports import Imported
from dlbench.workloads.module.preparing import (
    RUNTIMES,
    ModelRun,
    Prepared,
    Preparer,
    imports_for,
    require_variables,
)
from dlbench.workloads.roofline import probe_roofline

_PROFILED_CALLS = 7  # In each replicate.
_NATIVE_WEIGHTS = 10**7  # A model with this many spends little of its time in Python.
_MOST_UPDATE_ERROR = 0.01
_NO_KERNEL_TIMES = "its profiler records no times on the GPU, so its time is not split by operator"


@dataclass(eq=False)
class RowChecks:
    """What one row's replicates have found so far."""

    outputs: list[list[NamedOutput]] = field(default_factory=list)  # Its first one's, by draw.
    doubt: str = ""


@dataclass(frozen=True)
class ModuleWorkload(Workload):
    kind = Kind("module", takes_revisions=True, is_slow_to_prepare=True)

    run: ModelRun
    job: ModuleJob
    setup: WorkerSetup
    dtype: str
    execution: str | None
    max_error: float
    profiled: bool = False
    vendor_kernels_named: bool = False
    prepared: Prepared | None = None  # Once its group is about to be measured.
    own_file: str = ""  # The name of the model's file, if that comes from the row's revision.
    runs_users_code: bool = True  # A runtime's graph, or transformers' own model, has none.
    checks: RowChecks = field(default_factory=RowChecks, compare=False)

    @property
    def sampling(self) -> Sampling:
        study = self.prepared and self.prepared.reference
        is_large = study.weights >= _NATIVE_WEIGHTS if study else self.job.form == "hub"
        return Sampling(True, has_slow_calls=self.runs_users_code, shares_import=is_large)

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "ModuleWorkload":
        if self.refusal(contestant):
            return self
        job, name, revision = self.job, "", contestant.revision
        # The model is what a commit changes, so its file is the revision's if that has one.
        if copy := revision and preparation.pool.checkouts.copy_of(revision, Path(job.path)):
            if job.form == "file":
                require_variables(copy, [variable for variable, _ in job.assignments])
            job, name = job._replace(path=str(copy)), copy.name
        prepared = Preparer(self.run, job, contestant, preparation).prepare(self.dtype, self.setup)
        is_users = contestant.framework == "torch" and bool(job.form == "file" or revision)
        return dataclasses.replace(
            self,
            job=job,
            own_file=name,
            prepared=prepared,
            runs_users_code=is_users,
            checks=RowChecks(),
        )

    def with_options(self, options: Mapping[str, str]) -> "ModuleWorkload":
        dtype, execution = (
            options.get("dtype", self.dtype),
            options.get("execution", self.execution),
        )
        setup = self.setup._replace(tf32=dtype == "tf32")
        return dataclasses.replace(self, setup=setup, dtype=dtype, execution=execution)

    def work(self) -> Work:
        job, samples = self.job, self.prepared.reference.batch_size if self.prepared else None
        each = {"prefill": job.sequence_length, "decode": 1}.get(job.phase)
        return Work(samples=samples, tokens=samples and each and samples * each)

    def read_bytes(self, converted: float | None) -> int | None:
        """The least that decoding a token reads, with that share of the weights in `dtype`."""
        traffic = self.prepared and self.prepared.reference.traffic
        if not traffic or self.job.phase != "decode":
            return None
        share, size = 1.0 if converted is None else converted, ITEM_BYTES.get(self.dtype, 1)
        cache = traffic.cache * ITEM_BYTES.get(self.dtype, 4)  # int8 leaves it in float32.
        return cache + round(traffic.weights * (share * size + (1 - share) * 4))

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        size = self.read_bytes(None)
        return probe_roofline(self.setup, "float32", size, 1, cpus, again) if size else None

    def footprint_bytes(self) -> int:
        # The weights in float32 and a packed copy or, in training, gradients and AdamW's state.
        copies = 4 if self.job.training else 2
        return 4 * copies * self.prepared.reference.weights if self.prepared else 0

    def has_device_time(self) -> bool:
        return self.setup.gpu is not None

    def gpu_bytes(self) -> int:
        if self.prepared is None:
            return 0
        reference = self.prepared.reference
        if self.job.training:  # Autocast leaves the weights, gradients and state in float32.
            return 4 * max(4, ITEM_BYTES.get(self.dtype, 4)) * reference.weights
        return ITEM_BYTES.get(reference.narrow or self.dtype, 1) * reference.weights

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        if reason := self._why_unsupported(contestant.framework):
            raise Failure("unsupported", reason)
        [key] = one_worker(contestant, self.setup, replicate)
        owner = f"{self.job} {self.dtype} {self.execution}"
        return [dataclasses.replace(key, owner=owner, imports=imports_for(self.job, contestant))]

    def _why_unsupported(self, framework: str) -> str | None:
        if framework == "torch":
            return "PyTorch cannot run an ONNX file" if self.job.form == "onnx" else None
        if framework not in RUNTIMES:
            return f"your own model runs in torch, {' and '.join(RUNTIMES)}"
        if self.job.training:
            return f"{framework} does not train"
        if framework == "openvino" and self.setup.gpu is not None:
            return "dlbench runs OpenVINO on the CPU only"
        if self.execution not in (None, "graph"):
            return f"{framework} always runs a graph, and has no {self.execution} mode"
        return None

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return ModuleExecutor(self, pool, keys, seed)


class ModuleExecutor(WorkerExecutor[ModuleWorkload, ModuleOperation]):
    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        assert workload.prepared is not None
        self._prepared, self._reference = workload.prepared, workload.prepared.reference
        self._profiled_calls, self._outputs = 0, list[list[NamedOutput]]()
        self._require_setup(workload.vendor_kernels_named)
        case = LoadModule(
            workload.job,
            self._prepared.folder,
            self._prepared.converted,
            workload.dtype,
            workload.execution or "eager",
            self._reference.traits,
            workload.profiled,
        )
        self._load(case, timeout_s)

    def after_turn(self, timeout_s: float) -> None:
        # On a GPU, a profiler that has once started slows every later launch, and holds CUPTI.
        due = self._setup.gpu is None and self._profiled_calls < _PROFILED_CALLS
        if self._workload.profiled and due:
            self._profiled_calls += 1
            self._ask(Profile(), timeout_s)

    def _operators_ns(self, timeout_s: float) -> dict[str, float]:
        on_gpu = self._setup.gpu is not None
        for _ in range(_PROFILED_CALLS if on_gpu else 0):
            self._ask(Profile(), timeout_s)
        operators_ns = self._ask(ReadProfiles(), timeout_s)
        if on_gpu and not operators_ns:
            warnings = [*self.runtime.warnings, _NO_KERNEL_TIMES]
            self.runtime = replace(self.runtime, warnings=warnings)
        return operators_ns

    def verify(self, number: int, timeout_s: float) -> Verified:
        """Checks the first draw before the sampling, and the others after it.

        Those past the second measure the row and not its process, so only one replicate runs them.
        """
        reference, workload, profiled = self._reference, self._workload, self._workload.profiled
        operators_ns = self._operators_ns(timeout_s) if number and profiled else {}
        last = min(2, reference.draws) if workload.checks.outputs else reference.draws
        draws = list(range(1, last)) if number else [0]
        called = self._ask(VerifyModule(draws, reference.kept), timeout_s)
        self._outputs += called.outputs
        self._record(called.facts)
        if number and not workload.checks.outputs:
            workload.checks.outputs = self._outputs
        error = self._judge(called.facts, number)
        return Verified(
            called.elapsed_ns,
            error if number or error is None else 0.0,  # The last check covers all of the draws.
            None if profiled else called.peak_resident_bytes,  # A profiler holds a second copy.
            too_inexact=bool(self._doubt or (number and (error or 0) > workload.max_error)),
            operators_ns=operators_ns,
            returned=[self._first_outputs()] if self._wants_result and not number else (),
        )

    def _first_outputs(self) -> dict[str, Array] | None:
        """Gives the reference's outputs, which the row is held to whatever its precision."""
        firsts = [output for outputs in self._reference.expected[:1] for output in outputs]
        return {o.name: Array(o.values, o.dtype) for o in firsts if not o.is_random} or None

    def imported(self, timeout_s: float) -> Imported:
        """A runtime runs only the file that the revision's code was exported to."""
        if self._prepared.converted and self._prepared.imported:
            imported = self._prepared.imported
        else:
            imported = super().imported(timeout_s)
        own_file = [self._workload.own_file] if self._workload.own_file else []
        return imported._replace(packages=[*own_file, *imported.packages])

    def _record(self, facts: RunFacts) -> None:
        workload, reference = self._workload, self._reference
        dtype, narrowed = facts.dtype, []
        if reference.narrow and workload.job.form == "onnx" and dtype != reference.narrow:
            narrowed = [f"the file's {reference.narrow} weights are multiplied in {dtype}"]
        elif reference.narrow:
            dtype = reference.narrow if dtype == "float32" else dtype
            narrowed = (
                [f"the model computes in {dtype} by itself"] if dtype != workload.dtype else []
            )
        self._doubt = reference.doubt or workload.checks.doubt
        if facts.is_calibrated and reference.samples_needed and not reference.narrow:
            self._doubt = self._doubt or (
                "int8 had to be calibrated on the samples that check it; it needs at least "
                f"{reference.samples_needed} different samples"
            )
        self.runtime = replace(
            self.runtime,
            route=facts.route,
            execution=facts.execution,
            device=facts.device,
            dtype=dtype,
            threads=facts.threads,
            parameters=reference.weights,
            warnings=list(dict.fromkeys([*self.runtime.warnings, *narrowed])),
            module=ModuleFacts(
                about=reference.about,
                reference=reference.name,
                max_error=workload.max_error,
                doubt=self._doubt,
                checked_samples=reference.draws * reference.batch_size,
                without_dropout=reference.traits.has_dropout,
                converted=facts.converted,
                export_s=self._prepared.export_s,
                graph_breaks=facts.graph_breaks,
                fall_backs=list(facts.fall_backs),
                read_bytes=workload.read_bytes(facts.converted),
            ),
        )
        self._require_setup(workload.vendor_kernels_named)
        if facts.device != (device := self._setup.device):
            raise Failure("wrong-result", f"it ran on {facts.device} instead of {device}")
        is_files_own = reference.narrow and workload.job.form == "onnx"
        if facts.dtype not in (workload.dtype, reference.narrow) and not is_files_own:
            raise Failure(
                "wrong-result", f"it computes in {facts.dtype} instead of {workload.dtype}"
            )
        if workload.execution not in (None, facts.execution):
            cause = "".join(f": {back}" for back in facts.fall_backs[:1])
            raise Failure(
                "unsupported", f"it ran as {facts.execution} instead of {workload.execution}{cause}"
            )

    def _judge(self, facts: RunFacts, number: int) -> float | None:
        """Gives the error, which may be of any size in reduced precision, and not in float32."""
        reference, draws, pairs = self._reference, self._outputs, []
        for outputs, expected in zip(draws, reference.expected, strict=False):
            if len(outputs) != len(expected):
                counts = f"{len(outputs)} outputs instead of {len(expected)}"
                raise Failure("wrong-result", f"it has {counts}")
            for output, right in zip(outputs, expected, strict=True):
                if not right.is_random:
                    pairs.append((output, right))
                elif fault := judge_output(output.values, right).fault:
                    raise Failure("wrong-result", f"{right.name} has {fault}")
        for output, right in pairs:
            if output.shape != right.shape:
                shapes = f"{spell(output.shape)} instead of {spell(right.shape)}"
                raise Failure("wrong-result", f"{right.name} is {shapes}")
        if not pairs:
            return None
        training = self._workload.job.training
        others = self._workload.checks.outputs[len(draws) :] if number else []
        error, cosine, top1 = measure_outputs(
            [*draws, *others], reference.expected, reference.batch_size, training
        )
        is_exact = self.runtime.dtype in WIDE and not reference.narrow
        if is_exact and any(judge_output(output.values, right).fault for output, right in pairs):
            self._require_within_slack(number, error)
        if not facts.update_error <= _MOST_UPDATE_ERROR:
            raise Failure("wrong-result", "the weights did not change as AdamW should change them")
        assert self.runtime.module is not None
        module = replace(self.runtime.module, cosine=cosine, top1_agreement=top1, doubt=self._doubt)
        self.runtime = replace(self.runtime, module=module)
        return error

    def _require_within_slack(self, number: int, error: float) -> None:
        is_stand_in = self._workload.job.form == "onnx"  # Its reference rounds too.
        for outputs, expected in zip(self._outputs, self._prepared.with_slack(), strict=False):
            for output, right in zip(outputs, expected, strict=True):
                if fault := judge_output(output.values, right).fault:
                    if not (excuse := is_stand_in and why_untellable(output.values, right)):
                        when = "it was right at first, but on new inputs " if number else ""
                        raise Failure("wrong-result", f"{when}{right.name} has {fault}", error)
                    doubt = f"on these inputs, {right.name} {excuse}; try real ones, with --inputs"
                    self._workload.checks.doubt, self._doubt = doubt, self._doubt or doubt
