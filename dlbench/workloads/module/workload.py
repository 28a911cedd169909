"""A user's model as the engine's workload: a process for each row, held to one reference."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Sampling
from dlbench.frameworks._onnx.outline import read_outline
from dlbench.results.records import Group, Measured, Roofline, Work
from dlbench.results.rows import summarise
from dlbench.specs.settings import ITEM_BYTES, REPLAYED
from dlbench.worker.modules.outputs import PREPROCESSING
from dlbench.workloads.module.executor import ModuleCase, ModuleExecutor, RowChecks
from dlbench.workloads.module.preparing import Preparer, require_variables
from dlbench.workloads.module.saved_note import note_on, timed_line
from dlbench.workloads.module.saving import files_of
from dlbench.workloads.module.sources.source import RUNTIMES
from dlbench.workloads.module.workers import for_source
from dlbench.workloads.roofline import probe_roofline

_NATIVE_WEIGHTS = 10**7  # A model with this many spends little of its time in Python.


@dataclass(frozen=True)
class ModuleWorkload(ModuleCase):
    kind = Kind("module", takes_revisions=True, is_slow_to_prepare=True, replays=True)

    @property
    def sampling(self) -> Sampling:
        study = self.prepared and self.prepared.reference
        is_large = study.weights >= _NATIVE_WEIGHTS if study else self.job.form == "hub"
        return Sampling(
            True,
            has_slow_calls=self.runs_users_code,
            shares_import=is_large,
            mix=study.mix or 1 if study else 1,
        )

    def prepare(self, contestant: Contestant, preparation: Preparation) -> "ModuleWorkload":
        if self.refusal(contestant):
            return self
        job, name, revision = self.job, "", contestant.revision
        # The model is what a commit changes, so its file is the revision's if that has one.
        if copy := revision and preparation.pool.checkouts.copy_of(revision, Path(job.path)):
            if job.form == "file":
                require_variables(copy, [variable for variable, _ in job.assignments])
            job, name = job._replace(path=str(copy)), copy.name
        prepared = Preparer(self.run, job, contestant, self.setup, preparation).prepare(self.dtype)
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

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        size = self.read_bytes(None)
        return probe_roofline(self.setup, "float32", size, 1, cpus, again) if size else None

    def footprint_bytes(self) -> int:
        # The weights and a packed copy or, in training, gradients and the optimiser's state.
        copies = 1 if self.setup.gpu is not None else 4 if self.job.training else 2
        is_loaded_narrow = self.job.form == "hub" and "16" in self.dtype and not self.job.training
        weights = self.prepared.reference.weights if self.prepared else 0
        return (2 if is_loaded_narrow else 4) * copies * weights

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
        owner = f"{hash(self.job)} {self.dtype} {self.execution}"
        return [for_source(key, self.run.source, owner)]

    def _why_unsupported(self, framework: str) -> str | None:
        own = self.run.source.frameworks
        if self.execution == REPLAYED and framework == "torch" and self.job.form != "keras":
            if self.setup.gpu is None:
                return f"{REPLAYED} needs a GPU, as with --device cuda:0"
            if self.job.training:
                return f"dlbench replays no training step as a {REPLAYED}"
        elif self.execution == REPLAYED:
            return f"{REPLAYED} is for a PyTorch model, in torch"
        if framework in own:
            return None
        if framework == "torch":
            return "PyTorch cannot run an ONNX file"
        if framework not in RUNTIMES:
            return f"your own model runs in {', '.join([*own, RUNTIMES[0]])} and {RUNTIMES[1]}"
        if self.job.attention:
            return f"{framework} chooses its own attention, and --attention is PyTorch's"
        if self.job.training:
            return f"{framework} does not train"
        if framework == "openvino" and self.setup.gpu is not None:
            return "dlbench runs OpenVINO on the CPU only"
        if self.execution not in (None, "graph"):
            return f"{framework} always runs a graph, and has no {self.execution} mode"
        return None

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return ModuleExecutor(self, pool, keys, seed)

    def deliver(self, group: Group, position: int) -> Measured:
        measured, saver = group.rows[position], self.run.saver
        runtime, prepared, loading = measured.runtime, self.prepared, self.checks.loading
        if not (saver and runtime and runtime.module and prepared):
            return measured
        saved, failure = "", ""
        if measured.status == "ok" and prepared.converted and loading:
            row, outline = (
                summarise(group)[position],
                prepared.converted.outline or read_outline(prepared.exported),
            )
            note = note_on(
                row, outline.inputs, outline.outputs, loading, prepared.reference.preparing
            )
            case = row.entry.case.removeprefix(f"{row.entry.benchmark}/")
            try:
                files = files_of(prepared.converted, os.path.join(prepared.folder, PREPROCESSING))
                saved = str(saver.save(row.entry.label, case, files, note, timed_line(row)))
            except OSError as error:
                failure = error.strerror or str(error)
        module = replace(runtime.module, saved=saved, save_failure=failure)
        return replace(measured, runtime=replace(runtime, module=module))
