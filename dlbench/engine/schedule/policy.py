"""All that the scheduler is told about how to sample a group, and where its executors come from."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.engine.plan import PlannedRow
from dlbench.engine.quiet import QuietWaiter
from dlbench.engine.workload import Executor


@dataclass(frozen=True)
class GroupPolicy:
    replicates: int
    most_replicates: int  # If the pilot shows that they are cheap.
    least_calls: int = 8  # In a replicate, for there to be more replicates than usual.
    equal_calls: bool = False  # Rows that are alike make equal numbers of calls.
    short_turns: bool = False
    is_gated: bool = False  # A pass will be taken on trust, so rare slow calls must be met.

    def affordable(self, budget_s: float, call_s: float, beginning_s: float) -> int:
        """Counts the replicates, given the slowest row's time for a call and for beginning one."""
        cheap = budget_s / max(self.least_calls * call_s, beginning_s / 2)
        return max(self.replicates, min(self.most_replicates, int(cheap)))


class Executors(abc.ABC):
    """Starts the executors of a group's rows: in workers, in this process, or as fakes."""

    quiet_waiter = QuietWaiter()
    cpus: Sequence[int] = ()

    @property
    def starting_s(self) -> float:
        """The time that imports have taken so far, which is on no group's clock."""
        return 0.0

    def admit(self, row: PlannedRow) -> None:  # noqa: B027
        """Raises Failure if the row does not fit beside those admitted before it."""

    def make_room(self) -> None:  # noqa: B027
        """Frees what a replicate will need, before any of its rows starts."""

    @abc.abstractmethod
    def start(
        self,
        row: PlannedRow,
        replicates: range,
        live: Sequence[PlannedRow],
        waiting: Sequence[PlannedRow],
    ) -> Executor:
        """Starts the first of the replicates that are left. Raises Failure.

        Of the rows that have not failed, those that are `waiting` have no executor yet.
        """
