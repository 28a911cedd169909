"""A model as the engine's workload: one worker, checked against the float64 reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dlbench.data.dataset import DataSet
from dlbench.engine.contestants import Contestant
from dlbench.engine.pool import WorkerPool
from dlbench.engine.roofline import probe_roofline
from dlbench.engine.team import Failure, Samples, Seat, Verified
from dlbench.engine.worker_team import WorkerTeam, one_seat
from dlbench.frameworks.model import Task
from dlbench.reference.exercise import DISTINCT_SAMPLES, Exercise, model_exercise
from dlbench.results.records import Roofline, Work
from dlbench.specs.kernel import find_kernel
from dlbench.specs.network import Network, walk
from dlbench.specs.settings import ITEM_BYTES, Setup
from dlbench.worker import protocol

# A thousand steps on one batch would learn it, and fill the gradients with zeros and denormals.
_TIMED_LR_FACTOR = 2.0**-16


@dataclass(frozen=True, slots=True)
class Course:
    """Training on a data set."""

    data: DataSet
    epochs: int
    epoch_size: int  # In samples.


@dataclass(frozen=True)
class ModelWorkload:
    network: Network
    task: Task
    setup: Setup
    vendor_kernels_named: bool = False
    lr: float | None = None
    course: Course | None = None

    def work(self) -> Work:
        flops = self.network.flops(self.task.training) * self.task.batch_size
        # An absurd batch is refused later, by its size; its count must still fit the file.
        return Work(flops=flops if flops < 2**63 else None, samples=self.task.batch_size)

    def roofline(self, cpus: Sequence[int], again: bool = False) -> Roofline | None:
        size, shortcut = self.network.parameters(), find_kernel("conv").shortcut
        return probe_roofline(self.setup, self.task.dtype, size, shortcut, cpus, again)

    def _values(self, samples: int, copies: int) -> int:
        """Roughly, with `copies` of the weights: training keeps what every layer took."""
        layers = [layer for layer in walk(self.network.layers) if layer.kind != "residual"]
        kept = [math.prod(layer.takes) * (6 if layer.kind == "lstm" else 1) for layer in layers]
        widest = max(math.prod(layer.gives) for layer in layers)
        each = math.prod(self.network.input) + (sum(kept) + widest if self.task.training else 0)
        return samples * (each + 2 * widest) + copies * self.network.parameters()

    def gpu_bytes(self) -> int:
        copies = 3 if self.task.training else 1
        return self._values(self.task.batch_size, copies) * ITEM_BYTES[self.task.storage]

    def footprint_bytes(self) -> int:
        loading = 4 * (self.network.parameters() + self.task.batch_size * self._values(1, 0) // 8)
        data = 2 * self.course.data.size_bytes if self.course else 0
        return loading + data + (self.gpu_bytes() if self.setup.gpu is None else 0)

    def reference_bytes(self) -> int:
        return 8 * self._values(2 * DISTINCT_SAMPLES, 4 if self.task.training else 2)

    def seats(self, contestant: Contestant, replicate: int) -> list[Seat]:
        self._require_support()
        return one_seat(contestant, self.setup, replicate)

    def _require_support(self) -> None:
        for layer in walk(self.network.layers):
            values = self.task.batch_size * math.prod(layer.takes[1:])
            if layer.kind == "batchnorm" and self.task.training and values == 1:
                raise Failure("unsupported", f"{layer.name} cannot train on a single value")

    def team(self, pool: WorkerPool, seats: list[Seat], seed: int) -> "ModelTeam":
        return ModelTeam(self, pool, seats[0], seed)


class ModelTeam(WorkerTeam):
    _shares = 1  # How many of the task's batches the reference takes as one.

    def __init__(self, workload: ModelWorkload, pool: WorkerPool, seat: Seat, seed: int) -> None:
        super().__init__(pool, seat, seed)
        self._workload = workload

    def prepare(self, timeout_s: float) -> None:
        workload = self._workload
        self._require_setup(workload.vendor_kernels_named)
        request = protocol.Build(self._slot, list(workload.network), list(workload.task))
        self._process.ask(request, timeout_s)

    def work_out(self, trial: int) -> None:
        self._exercise(trial)

    def _exercise(self, trial: int) -> Exercise:
        network, task = self._workload.network, self._workload.task._replace(execution=None)
        try:
            return model_exercise(network, task, self._seed, trial, self._shares)
        except MemoryError:
            raise Failure("out-of-memory", "its float64 reference does not fit in memory") from None

    def _perform(self, exercise: Exercise, timeout_s: float) -> tuple[Any, protocol.Tensors]:
        request = protocol.Exercise(self._slot, list(exercise.draw), exercise.lr, exercise.steps)
        tensors = {"x": exercise.x, "y": exercise.y, "picks": exercise.picks}
        return self._process.ask(request, timeout_s, tensors)

    def verify(self, trial: int, timeout_s: float) -> Verified:
        workload, exercise = self._workload, self._exercise(trial)
        network, task = workload.network, workload.task
        called, arrays = self._perform(exercise, timeout_s)
        self._read_back(called, task.dtype, task.execution)
        if called.parameters != network.parameters():
            counts = f"{called.parameters:,} parameters instead of {network.parameters():,}"
            raise Failure("wrong-result", f"it has {counts}")
        if not called.finite["timed"]:
            raise Failure("wrong-result", "its weights became NaN or infinite; try a lower --lr")
        judgement = exercise.judge(arrays)
        if judgement.fault:
            raise Failure("wrong-result", judgement.fault, judgement.error)
        if trial == 0 and workload.course is None:
            lr = workload.lr or network.lr * _TIMED_LR_FACTOR
            self._process.ask(protocol.Settle(self._slot, self._seed, lr), timeout_s)
        return Verified(called.elapsed_ns, judgement.error, called.peak_resident_bytes)

    def enrol(self, data: DataSet, timeout_s: float) -> None:
        lr = self._workload.lr or self._workload.network.lr
        self._process.ask(protocol.Enrol(self._slot, self._seed, lr), timeout_s, data.tensors)

    def _trained(self, steps: int, timeout_s: float) -> protocol.Trained:
        trained: protocol.Trained = self._process.ask(protocol.Train(self._slot, steps), timeout_s)[
            0
        ]
        return trained

    def train(self, steps: int, timeout_s: float) -> Samples:
        trained = self._trained(steps, timeout_s)
        return Samples(
            [max(1, time) for time in trained.step_ns],
            trained.cpu_ns,
            phases_ns={"input": trained.input_ns},
            throttling=self._throttling(),
            losses=[float(f"{loss:.5g}") for loss in trained.losses],
        )

    def test(self, timeout_s: float) -> protocol.Tested:
        tested: protocol.Tested = self._process.ask(protocol.Test(self._slot), timeout_s)[0]
        return tested
