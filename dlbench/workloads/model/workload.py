"""A model as the engine's workload: one worker, checked against the float64 reference."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.checking.tolerances import MODEL_LIMITS
from dlbench.data.dataset import DataSet
from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import WorkerExecutor, one_worker
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workload import Executor, Kind, Samples, Sampling, Verified, Workload
from dlbench.errors import Unsupported
from dlbench.frameworks.model import Task
from dlbench.reference.model_check import DISTINCT_SAMPLES, ModelCheck, model_check
from dlbench.reference.winograd import winograd_hint, without_inexact_winograd
from dlbench.results.records import Epoch, Roofline, Work
from dlbench.specs.kernel import find_kernel
from dlbench.specs.network import Network, walk
from dlbench.specs.settings import ITEM_BYTES, WorkerSetup
from dlbench.worker.operation import Sampled
from dlbench.worker.operations.model import (
    Evaluate,
    LoadDataset,
    LoadModel,
    ModelCalled,
    ModelOperation,
    ResetForTiming,
    Train,
)
from dlbench.worker.trainer import Trained
from dlbench.workloads.roofline import probe_roofline

# A thousand steps on one batch would learn it, and fill the gradients with zeros and denormals.
_TIMED_LR_FACTOR = 2.0**-16
_NATIVE_FLOPS = 2e8  # A step with this much arithmetic spends little of its time in Python.
DTYPES_OF_MODELS = f"models take {', '.join(MODEL_LIMITS)}, and not float16"


@dataclass(frozen=True, slots=True)
class TrainingPlan:
    """Training on a data set."""

    data: DataSet
    epochs: int
    epoch_size: int  # In samples.

    def steps(self, work: Work) -> int:
        """Counts the steps in an epoch."""
        return max(1, self.epoch_size // (work.samples or 1))


@dataclass(frozen=True)
class ModelWorkload(Workload):
    kind = Kind("model", once_in_a_job=True)

    network: Network
    task: Task
    setup: WorkerSetup
    vendor_kernels_named: bool = False
    lr: float | None = None
    training_plan: TrainingPlan | None = None

    def with_options(self, options: Mapping[str, str]) -> "ModelWorkload":
        if (dtype := options.get("dtype", self.task.dtype)) not in MODEL_LIMITS:
            raise Unsupported(DTYPES_OF_MODELS)
        execution = options.get("execution", self.task.execution)
        task = self.task._replace(dtype=dtype, execution=execution)
        return dataclasses.replace(self, task=task, setup=self.setup._replace(tf32=dtype == "tf32"))

    def has_device_time(self) -> bool:
        return self.setup.gpu is not None and self.training_plan is None

    @property
    def sampling(self) -> Sampling:
        if (plan := self.training_plan) is None:
            return Sampling(shares_import=(self.work().flops or 0) >= _NATIVE_FLOPS)
        return Sampling(epochs=plan.epochs, steps=plan.steps(self.work()))

    def work(self) -> Work:
        flops = self.network.flops(self.task.training) * self.task.batch_size
        # An absurd batch is refused later, by its size; its count must still fit the file.
        return Work(flops=flops if flops < 2**63 else None, samples=self.task.batch_size)

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        size, shortcut = self.network.parameters(), find_kernel("conv").shortcut
        return probe_roofline(self.setup, self.task.dtype, size, shortcut, cpus, again)

    def _values(self, samples: int, copies: int) -> int:
        """Estimates the values held, with `copies` of the weights and what training keeps."""
        layers = [layer for layer in walk(self.network.layers) if layer.kind != "residual"]
        kept = [
            math.prod(layer.input_shape) * (6 if layer.kind == "lstm" else 1) for layer in layers
        ]
        widest = max(math.prod(layer.output_shape) for layer in layers)
        each = math.prod(self.network.input) + (sum(kept) + widest if self.task.training else 0)
        return samples * (each + 2 * widest) + copies * self.network.parameters()

    def gpu_bytes(self) -> int:
        copies = 3 if self.task.training else 1
        return self._values(self.task.batch_size, copies) * ITEM_BYTES[self.task.storage]

    def footprint_bytes(self) -> int:
        loading = 4 * (self.network.parameters() + self.task.batch_size * self._values(1, 0) // 8)
        data = 2 * self.training_plan.data.size_bytes if self.training_plan else 0
        return loading + data + (self.gpu_bytes() if self.setup.gpu is None else 0)

    def loading_s(self) -> float:
        """The weights are drawn and placed three times, and each layer is traced."""
        return 8e-8 * self.network.parameters() + 0.02 * len(self.network.tensors())

    def reference_bytes(self) -> int:
        return 8 * self._values(2 * DISTINCT_SAMPLES, 4 if self.task.training else 2)

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        self._require_support()
        setup = without_inexact_winograd(self.network, self.task.dtype, self.setup)
        return one_worker(contestant, setup, replicate)

    def _require_support(self) -> None:
        for layer in walk(self.network.layers):
            values = self.task.batch_size * math.prod(layer.input_shape[1:])
            if layer.kind == "batchnorm" and self.task.training and values == 1:
                raise Failure("unsupported", f"{layer.name} cannot train on a single value")

    def executor(self, pool: WorkerPool, keys: list[WorkerKey], seed: int) -> Executor:
        return ModelExecutor(self, pool, keys, seed)


class ModelExecutor(WorkerExecutor[ModelWorkload, ModelOperation]):
    def _shares(self) -> int:
        """How many of the task's batches the reference takes as one."""
        return 1

    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        self._require_setup(workload.vendor_kernels_named)
        self._load(LoadModel(workload.network, workload.task), timeout_s)
        self._epochs: list[Epoch] = []
        self._steps = self._turns = 0  # Of the epoch so far.

    def compute_reference(self, number: int) -> ModelCheck:
        network, task = self._workload.network, self._workload.task._replace(execution=None)
        return model_check(network, task, self._seed, number, self._shares())

    def _perform(self, check: ModelCheck, timeout_s: float) -> ModelCalled:
        return self._ask(check.request(check.picks), timeout_s)

    def verify(self, number: int, timeout_s: float) -> Verified:
        """Checks the model. Training on data has both checks first, since either would undo it."""
        if self._workload.training_plan is None:
            return self._check(number, timeout_s)
        if number:
            return Verified(0, 0.0, self._tested.peak_resident_bytes, epochs=self._epochs)
        first, second = self._check(0, timeout_s), self._check(1, timeout_s)
        return dataclasses.replace(first, error=max(first.error or 0.0, second.error or 0.0))

    def _check(self, number: int, timeout_s: float) -> Verified:
        workload, check = self._workload, self.compute_reference(number)
        network, task = workload.network, workload.task
        called, outputs, parameters, stayed_finite = self._perform(check, timeout_s)
        self.runtime = replace(self.runtime, parameters=parameters)
        self._require_as_asked(called, task.dtype, task.execution)
        if parameters != network.parameters():
            counts = f"{parameters:,} parameters instead of {network.parameters():,}"
            raise Failure("wrong-result", f"it has {counts}")
        if not stayed_finite:
            raise Failure("wrong-result", "its weights became NaN or infinite; try a lower --lr")
        judgement = check.judge(outputs)
        if judgement.fault:
            hint = winograd_hint(network, task.dtype, self._setup, judgement.error)
            raise Failure("wrong-result", judgement.fault + hint, judgement.error)
        if number == 0 and workload.training_plan is None:
            lr = workload.lr or network.lr * _TIMED_LR_FACTOR
            self._ask(ResetForTiming(self._seed, lr), timeout_s)
        return Verified(called.elapsed_ns, judgement.error, called.peak_resident_bytes)

    def begin_epochs(self, timeout_s: float) -> None:
        plan, lr = self._workload.training_plan, self._workload.lr or self._workload.network.lr
        assert plan is not None
        self._ask(LoadDataset(self._seed, lr, plan.data.tensors), timeout_s)

    def _trained(self, steps: int, timeout_s: float) -> Trained:
        return self._ask(Train(steps), timeout_s)

    def take_steps(self, steps: int, timeout_s: float) -> Samples:
        step_ns, input_ns, cpu_ns, losses = self._trained(steps, timeout_s)
        self._require_finite(losses)
        self._steps, self._turns = self._steps + steps, self._turns + 1
        samples = self._samples(Sampled(step_ns, cpu_ns, {"input": input_ns}))
        return dataclasses.replace(samples, losses=[float(f"{loss:.5g}") for loss in losses])

    def after_turn(self, timeout_s: float) -> None:
        """Tests the model at the end of an epoch."""
        if self._steps and self._steps == self._workload.sampling.steps:
            self._tested = tested = self._ask(Evaluate(), timeout_s)
            self._require_finite([tested.loss or 0.0])
            epoch = Epoch(turns=self._turns, test_loss=tested.loss, accuracy=tested.accuracy)
            self._epochs.append(epoch)
            self._steps = self._turns = 0

    def _require_finite(self, losses: list[float]) -> None:
        if not all(map(math.isfinite, losses)):
            when = f"in epoch {len(self._epochs) + 1}"
            raise Failure("wrong-result", f"the loss became NaN or infinite {when}; lower --lr")
