"""A stopwatch on the native clock."""

from types import TracebackType
from typing import Self

from dlbench import native


class Timer:
    """Times the body of a `with` block, once. It verifies nothing and gives no interval.

    >>> with Timer() as timer:
    ...     work()
    >>> timer.elapsed_s
    """

    def __init__(self) -> None:
        self._loop = native.loop()
        self._now_ns = self._loop.now_ns
        self._start_ns = 0
        self._elapsed_s: float | None = None

    def __enter__(self) -> Self:
        self._elapsed_s = None
        self._start_ns = self._now_ns()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._elapsed_s = (self._now_ns() - self._start_ns) / 1e9

    @property
    def elapsed_s(self) -> float:
        """The time that the last block took."""
        if self._elapsed_s is None:
            raise RuntimeError("elapsed_s is known only after the `with` block has ended")
        return self._elapsed_s

    @property
    def resolution_s(self) -> float:
        """The smallest step that the clock is seen to take."""
        return self._loop.resolution_ns() / 1e9

    @property
    def floor_s(self) -> float:
        """What this timer reports for an empty block, at the least."""
        empty, times = Timer(), []
        for _ in range(100):
            with empty:
                pass
            times.append(empty.elapsed_s)
        return min(times)
