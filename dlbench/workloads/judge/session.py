"""What the rows of one case of `judge` share: its oracle, its seed and its builds."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.specs.judge import Problem
from dlbench.specs.tensors import volume
from dlbench.workloads.judge.call_checker import CallCounts
from dlbench.workloads.judge.file_oracle import FileOracle
from dlbench.workloads.judge.oracle import Oracle

_INPUT_BYTES, _OUTPUT_BYTES = 24, 64  # To check one element.


@dataclass(frozen=True)
class JudgeSession:
    oracle: Oracle
    builds: str  # A folder, which the run's cases share.
    has_deadline: bool
    problem: Problem | None = None
    checking_bytes: int = 0
    weights: int = 0
    counts: dict[str, CallCounts] = field(default_factory=dict)  # By label.


def study_problem(
    problem: Problem, seed: int, builds: str, keys: Sequence[WorkerKey], preparation: Preparation
) -> JudgeSession:
    """Starts the first of `keys` as the oracle, and the others with it as far as memory allows."""
    digest = hashlib.sha256(f"weights {seed}".encode()).digest()
    weights_path = os.path.join(builds, "weights.pt")
    problem = problem._replace(seed=int.from_bytes(digest[:4]), weights_path=weights_path)
    oracle = FileOracle(problem, preparation.pool, keys[0])
    with preparation.observer.preparing("the reference"):
        preparation.pool.ensure_started(keys[:1], keys[1:], 0)
        oracle.connect(preparation.timeout_s)
    checking_bytes = _INPUT_BYTES * sum(volume(slot.shape) for slot in oracle.slots)
    checking_bytes += _OUTPUT_BYTES * oracle.study.output_elements
    return JudgeSession(
        oracle, builds, preparation.has_deadline, problem, checking_bytes, oracle.study.weights
    )
