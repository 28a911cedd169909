"""What the rows of one case of `judge` share: its oracle, its seed and its builds."""

import hashlib
import os
from dataclasses import dataclass, field

from dlbench.specs.judge import Problem
from dlbench.worker.judge.input_memory import room_for
from dlbench.workloads.judge.call_checker import CallCounts
from dlbench.workloads.judge.oracle import Oracle


@dataclass(frozen=True)
class JudgeSession:
    oracle: Oracle
    builds: str  # A folder, which the run's cases share.
    has_deadline: bool
    problem: Problem | None = None
    counts: dict[str, CallCounts] = field(default_factory=dict)  # By label.

    @property
    def row_bytes(self) -> int:
        """What a row holds: its outputs and its weights."""
        return self.oracle.study.output_bytes + 8 * self.oracle.study.weights

    @property
    def checking_bytes(self) -> int:
        """What the buffer and the oracle hold during a check."""
        return 3 * room_for(self.oracle.study.slots) + 4 * self.oracle.study.output_bytes


def seeded(problem: Problem, seed: int, builds: str) -> Problem:
    digest = hashlib.sha256(f"weights {seed}".encode()).digest()
    weights_path = os.path.join(builds, "weights.pt")
    return problem._replace(seed=int.from_bytes(digest[:4]), weights_path=weights_path)
