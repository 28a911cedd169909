"""What tells one worker from another."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from dlbench.engine.contestants import Contestant
from dlbench.frameworks.catalogue import find_framework
from dlbench.specs.settings import WorkerSetup

Launcher = Literal["local", "mpirun", "srun", "job"]


@dataclass(frozen=True)
class Layout:
    launcher: Launcher
    hosts: tuple[str, ...]  # One for each rank.
    gpus: tuple[int, ...] = ()  # That the ranks of each host take, in order.

    @property
    def ranks(self) -> int:
        return len(self.hosts)

    @property
    def may_be_elsewhere(self) -> bool:
        """Whether ranks may be on other hosts, of which this one's GPUs and cores say nothing."""
        return self.launcher in ("mpirun", "srun")

    @property
    def most_on_a_host(self) -> int:
        return max(Counter(self.hosts).values())


@dataclass(frozen=True)
class WorkerKey:
    """Names one worker process. Rows that need the same key share the process."""

    contestant: Contestant
    setup: WorkerSetup
    replicate: int
    role: str = ""  # Tells apart the workers of one executor.
    layout: Layout | None = None  # With it, the key is that of a whole world of ranks.
    # Names the one row that it serves, if it runs users' code. It ends with that row's replicate.
    owner: str = ""
    imports: tuple[str, ...] = ()  # Modules that it imports as it starts, after its framework.
    # A request that it answers as it starts, and stays inside: users' tests, which serve many rows.
    session: Hashable = None
    parent: tuple[Hashable, WorkerSetup, int] | None = None  # Its fork server, which others share.
    instance: int = 0  # Among workers that run at once, each on processors of its own.

    @property
    def needless(self) -> Sequence[str]:
        """The modules that its framework is to do without. Users' code may need any."""
        is_exclusive = self.owner or self.session
        return () if is_exclusive else find_framework(self.contestant.framework).needless

    @property
    def local_gpu(self) -> int | None:
        return None if self.layout and self.layout.may_be_elsewhere else self.setup.gpu
