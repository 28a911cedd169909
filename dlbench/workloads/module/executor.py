"""One replicate of a row of a user's model: loading it, timing it and checking it."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from dlbench.checking.arrays import Array
from dlbench.checking.diagnosis import why_untellable
from dlbench.checking.measures import measure_outputs
from dlbench.checking.quality import COSINE, OWN, agreement
from dlbench.checking.reference import NamedOutput, judge_output
from dlbench.checking.updates import Update, update_error
from dlbench.engine.executor import WorkerExecutor
from dlbench.engine.failure import Failure
from dlbench.engine.workload import Samples, Verified, Workload
from dlbench.frameworks.runner import Loading, RunFacts
from dlbench.results.records import ModuleFacts
from dlbench.specs.module import WIDE, ModuleJob
from dlbench.specs.options import spell
from dlbench.specs.settings import ITEM_BYTES, WorkerSetup
from dlbench.worker.device_time import DeviceCall
from dlbench.worker.operation import DeviceSampled, Sample
from dlbench.worker.operations.module import (
    AnswerForQuality,
    LoadModule,
    ModuleOperation,
    Profile,
    ReadProfiles,
    VerifyModule,
)
from dlbench.worker.revision_imports import Imported
from dlbench.workloads.module.preparing import (
    ModelRun,
    Prepared,
)
from dlbench.workloads.module.quality import LEAST_COSINE, LEAST_SHARE, Quality

MAX_ERROR = 0.05  # Of a model that has no quality.
_PROFILED_CALLS = 7  # In each replicate.
_MOST_REDUCED_UPDATE_ERROR = 0.25
_NO_KERNEL_TIMES = "its profiler records no times on the GPU, so its time is not split by operator"


@dataclass(eq=False)
class RowChecks:
    """What one row's replicates have found so far."""

    outputs: list[list[NamedOutput]] = field(default_factory=list)  # Its first one's, by draw.
    doubt: str = ""
    quality: Quality | None = None
    loading: Loading | None = None


@dataclass(frozen=True)
class ModuleCase(Workload):
    """All that an executor needs to know of its case."""

    run: ModelRun
    job: ModuleJob
    setup: WorkerSetup
    dtype: str
    execution: str | None
    max_error: float | None  # As given.
    min_quality: float | None
    profiled: bool = False
    vendor_kernels_named: bool = False
    prepared: Prepared | None = None  # Once its group is about to be measured.
    own_file: str = ""  # The name of the model's file, if that comes from the row's revision.
    runs_users_code: bool = True  # A runtime's graph, or transformers' own model, has none.
    checks: RowChecks = field(default_factory=RowChecks, compare=False)

    def read_bytes(self, converted: float | None) -> int | None:
        """The least that decoding a token reads, with that share of the weights in `dtype`."""
        traffic = self.prepared and self.prepared.reference.traffic
        if not traffic or self.job.phase != "decode":
            return None
        share, size = 1.0 if converted is None else converted, ITEM_BYTES.get(self.dtype, 1)
        cache = traffic.cache * ITEM_BYTES.get(self.dtype, 4)  # int8 leaves it in float32.
        return cache + round(traffic.weights * (share * size + (1 - share) * 4))


def _mean(calls: Sequence[DeviceCall | None]) -> DeviceCall | None:
    if not all(calls):
        return None
    fields = zip(*filter(None, calls), strict=True)
    return DeviceCall._make(None if None in own else round(statistics.fmean(own)) for own in fields)


class ModuleExecutor(WorkerExecutor[ModuleCase, ModuleOperation]):
    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        assert workload.prepared is not None
        self._prepared, self._reference = workload.prepared, workload.prepared.reference
        self._doubt = ""
        self._profiled_calls, self._outputs = 0, list[list[NamedOutput]]()
        self._require_setup(workload.vendor_kernels_named)
        case = LoadModule(
            workload.job,
            self._prepared.folder,
            self._prepared.converted,
            workload.dtype,
            workload.execution or "",
            self._reference.traits,
            workload.profiled,
            self._reference.mix,
        )
        self._load(case, timeout_s)

    def sample(self, calls: int, blocks: int, timeout_s: float) -> Samples:
        """Where there is a mix, one of the engine's calls runs all of its batches."""
        if not (mix := self._reference.mix):
            return super().sample(calls, blocks, timeout_s)
        each = super().sample(1, mix * calls * blocks, timeout_s)
        wall_ns = Sample(mix * calls, blocks).in_blocks(each.wall_ns)
        return dataclasses.replace(each, wall_ns=wall_ns, call_ns=each.wall_ns)

    def sample_device(self, method: str, calls: int, timeout_s: float) -> DeviceSampled:
        if not (mix := self._reference.mix):
            return super().sample_device(method, calls, timeout_s)
        each, refusal = super().sample_device(method, mix * calls, timeout_s)
        return DeviceSampled(
            [_mean(each[at : at + mix]) for at in range(0, len(each), mix)], refusal
        )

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
        error = self._judge(number)
        for draw, update in zip(draws, called.updates, strict=False):
            self._judge_update(update, draw)
        if number and reference.quality:
            self._judge_quality(timeout_s)
        assert self.runtime.module is not None
        return Verified(
            called.elapsed_ns,
            error if number or error is None else 0.0,  # The last check covers all of the draws.
            None if profiled else called.peak_resident_bytes,  # A profiler holds a second copy.
            too_inexact=bool(self._doubt or (number and self.runtime.module.is_past_limits(error))),
            operators_ns=operators_ns,
            returned=[self._first_outputs()] if self._wants_result and not number else (),
        )

    @property
    def _is_exact(self) -> bool:
        """Whether nothing but rounding may set the row apart from its reference."""
        reference = self._reference
        return (
            self.runtime.dtype in WIDE and reference.traits.widest in WIDE and not reference.narrow
        )

    def _judge_update(self, update: Update, draw: int) -> None:
        reference = self._reference
        if reference.doubt or draw >= len(reference.updates):
            return
        limit = max(reference.update_limit, 0 if self._is_exact else _MOST_REDUCED_UPDATE_ERROR)
        if not update_error(update, reference.updates[draw]) <= limit:
            cause = "the weights did not change as the optimiser changes the reference's"
            raise Failure("wrong-result", cause)

    def _judge_quality(self, timeout_s: float) -> None:
        checks, reference, study = self._workload.checks, self._reference, self._reference.quality
        assert study is not None
        assert self.runtime.module is not None
        # Such a row has just been held to rounding, which more samples would not add to.
        is_exact = self._is_exact
        if checks.quality is None:
            draws = [number for number in study.draws if number < reference.draws or not is_exact]
            answers = self._ask(AnswerForQuality(study.measure, draws), timeout_s)
            measure, made = study.measure.name, len(draws) * reference.batch_size
            if measure == OWN:
                value, choices = self._prepared.own_quality(draws, answers), made
            else:
                value, choices = agreement(measure, answers, study.answers[: len(draws)])
            least = self._workload.min_quality or (
                LEAST_COSINE if measure == COSINE else LEAST_SHARE
            )
            distinct = min(made, study.distinct)
            checks.quality = Quality(measure, value, least, distinct, choices * distinct // made)
        found, calibrating = checks.quality, len(reference.calibration) * reference.batch_size
        self._doubt = self._doubt or (
            "" if is_exact else found.doubt(0 if reference.samples_needed else calibrating)
        )
        module = replace(
            self.runtime.module,
            doubt=self._doubt,
            quality=found.value,
            quality_measure=found.measure,
            min_quality=found.least,
            quality_samples=found.samples,
        )
        self.runtime = replace(self.runtime, module=module)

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
        if workload.min_quality and not reference.quality:
            narrowed.append("this model has no quality, so --min-quality does nothing")
        self._doubt, workload.checks.loading = (
            reference.doubt or workload.checks.doubt,
            facts.loading,
        )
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
                max_error=workload.max_error or (None if reference.quality else MAX_ERROR),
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

    def _judge(self, number: int) -> float | None:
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
        if self._is_exact and any(judge_output(own.values, right).fault for own, right in pairs):
            self._require_within_slack(number, error)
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
