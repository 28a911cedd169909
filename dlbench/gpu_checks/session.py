"""What the checks share: the GPU's contestants, their workers, and a way to measure."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from dlbench.engine.contestants import Contestant
from dlbench.engine.measuring import Measurer
from dlbench.engine.plan import PlannedGroup
from dlbench.engine.workers.pool import WorkerPool
from dlbench.options import Given
from dlbench.results.rows import Row, summarise
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.registry import require_benchmark

TIMEOUT_S = 120.0  # Of each row and each request.


@dataclass(frozen=True)
class Outcome:
    result: Literal["pass", "FAIL", "skip"]
    figures: str


def judged(passed: object, figures: str) -> Outcome:
    return Outcome("pass" if passed else "FAIL", figures)


class Skip(Exception):
    """What a check needs is not here."""


@dataclass(frozen=True)
class GpuSession:
    device: str
    contestants: Sequence[Contestant]
    pool: WorkerPool
    thorough: bool
    deadline: float = field(default=float("inf"))  # By `time.monotonic`.

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def torch(self) -> Contestant:
        for contestant in self.contestants:
            if contestant.framework == "torch":
                return contestant
        raise Skip("it needs PyTorch's CUDA build")

    def plan(
        self, command: str, who: Sequence[Contestant], **options: object
    ) -> list[PlannedGroup]:
        """Plans a command as the command line would."""
        labels = ",".join(item.label for item in who)
        options = {"framework": labels, "device": self.device, "timeout": TIMEOUT_S, **options}
        given = {
            name.rstrip("_"): Given(value if isinstance(value, list) else [str(value)])
            for name, value in options.items()
        }
        benchmark = require_benchmark(*command.split(" ", 1))
        planning = Planning(defined={item.label: item for item in who})
        return benchmark.plan(benchmark.read(given), planning)

    def measure(self, command: str, who: Sequence[Contestant], **options: object) -> list[Row]:
        groups = self.plan(command, who, **{"budget": 0.1, "replicates": 1, **options})
        measurer = Measurer(self.pool)
        return [row for group in groups for row in summarise(*measurer.measure(group))]
