"""Refuses the rows of a group that do not fit in memory, before anything is allocated."""

from collections import Counter

from dlbench.engine.failure import Failure
from dlbench.engine.plan import PlannedGroup, PlannedRow
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool


class Admission:
    def __init__(self, pool: WorkerPool, capacity_bytes: int | None = None) -> None:
        self.gpu_bytes: Counter[int] = Counter()  # What the admitted rows need, by CUDA ordinal.
        self._pool = pool
        self._capacity_bytes = pool.capacity_bytes() if capacity_bytes is None else capacity_bytes
        self._host_bytes = 0
        self._started: set[WorkerKey] = set()

    def admit(self, row: PlannedRow) -> None:
        """Raises Failure if the row does not fit beside those admitted before it."""
        keys = set(row.workload.workers(row.contestant, 0))
        ordinals = {key.local_gpu for key in keys if key.local_gpu is not None}
        for ordinal in ordinals:
            capacity, taken = self._pool.gpu(ordinal).capacity_bytes, self.gpu_bytes[ordinal]
            if capacity is not None:
                _require(row.workload.gpu_bytes(), taken, capacity, f"cuda:{ordinal}'s memory")
        workers = sum(map(self._pool.idle_bytes, keys - self._started))
        needed = row.workload.footprint_bytes() + workers
        _require(
            needed + row.workload.reference_bytes(),
            self._host_bytes,
            self._capacity_bytes,
            "memory",
        )
        self._host_bytes += needed
        self._started |= keys
        self.gpu_bytes.update(dict.fromkeys(ordinals, row.workload.gpu_bytes()))


def foresee_refusals(
    group: PlannedGroup, pool: WorkerPool, capacity_bytes: int
) -> list[Failure | None]:
    """Gives what a run would refuse each row for. As in a run, the smallest come first."""
    admission, rows = Admission(pool, capacity_bytes), group.rows
    failures: list[Failure | None] = [None] * len(rows)
    for index in sorted(range(len(rows)), key=lambda n: rows[n].workload.footprint_bytes()):
        try:
            admission.admit(rows[index])
        except Failure as failure:
            failures[index] = failure
    return failures


def _require(needed: int, taken: int, capacity: int, what: str) -> None:
    if needed > capacity - taken:
        beside = "" if needed > capacity else " beside the group's other rows; run fewer at once"
        raise Failure(
            "out-of-memory",
            f"it needs about {needed / 2**30:.3g} GiB of {what}, and "
            f"{(capacity - taken) / 2**30:.3g} GiB is free{beside}",
        )
