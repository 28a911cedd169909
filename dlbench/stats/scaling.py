"""Where the time of a data-parallel step goes."""

from collections.abc import Mapping, Sequence

import numpy as np


def split_steps(
    shared_ns: Sequence[int], by_rank: Sequence[Mapping[str, Sequence[int]]]
) -> dict[str, list[int]]:
    """The parts of each block of steps. The first three add up to it.

    Each rank gives the times of as many single steps `alone`, and of as many bare `allreduce`s.
    """
    shape = (len(by_rank), len(shared_ns), -1)
    alone, bare = (
        np.reshape([phases[key] for phases in by_rank], shape) for key in ("alone", "allreduce")
    )
    mean, slowest = alone.mean(0).sum(1).astype(np.int64), alone.max(0).sum(1)
    parts = {
        "compute": mean,
        "waiting": slowest - mean,
        "communication": np.array(shared_ns) - slowest,
        "allreduce": bare.max(0).sum(1),
    }
    return {name: part.tolist() for name, part in parts.items()}
