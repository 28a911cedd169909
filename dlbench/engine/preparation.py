"""What workloads use to make a reference, an export or a build before their group is measured."""

import shutil
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.observer import Observer
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool

T = TypeVar("T")


@dataclass
class Cache:
    """A temporary folder, and what has been made for it or how that failed."""

    folder: str
    _made: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self._made:
            try:
                self._made[name] = make()
            except Failure as failure:
                self._made[name] = failure
        if isinstance(result := self._made[name], Failure):
            raise result
        return result  # type: ignore[no-any-return]


class Preparation:
    """Serves one group after another. A cache lasts for as long as each of them asks for it."""

    def __init__(self, pool: WorkerPool, observer: Observer) -> None:
        self.pool, self.observer = pool, observer
        self._caches: dict[Hashable, Cache] = {}
        self._asked: set[Hashable] = set()

    def begin(
        self,
        group: str,
        contestants: Sequence[Contestant],
        row_workers: Sequence[WorkerKey],
        timeout_s: float | None,
    ) -> None:
        """`row_workers` will serve the group's rows, and may be started meanwhile."""
        self.group, self.contestants, self._asked = group, contestants, set()
        self.row_workers = row_workers
        self.has_deadline, self.timeout_s = timeout_s is not None, timeout_s or 3600.0

    def cache(self, key: Hashable) -> Cache:
        self._asked.add(key)
        if key not in self._caches:
            self._caches[key] = Cache(self.pool.scratch.new_folder())
        return self._caches[key]

    def end(self) -> None:
        for key in self._caches.keys() - self._asked:
            shutil.rmtree(self._caches.pop(key).folder, ignore_errors=True)
