"""What hears of a run's progress. This base class says nothing."""

import contextlib

from dlbench.results.records import Group


class Observer:
    """Is told of progress, and never during a turn."""

    def begin(self, estimates_s: list[float], open_ended: bool) -> None:
        """Starts a run. If it is open-ended, its groups themselves tell how long they take."""

    def begin_group(self, name: str) -> None: ...

    def starting_workers(self) -> None: ...

    def preparing(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Surrounds a row's set-up and first calls, which may compile for minutes."""
        return contextlib.nullcontext()

    def progressed(self, share_of_group: float) -> None: ...

    def note(self, message: str) -> None: ...

    def end_group(self, group: Group) -> None: ...

    def end(self) -> None: ...
