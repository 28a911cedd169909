"""The progress of a run: a bar on a terminal, plain lines anywhere else."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from dlbench.console.messages import say
from dlbench.engine.observer import Observer
from dlbench.report.cases import printable
from dlbench.results.records import Group

_REDRAW_S = 0.25
_LONG_S = 5.0  # A set-up that lasts longer is no part of the estimate.
_REPEAT_S = 60.0  # Between plain lines about it.
_PRIOR_S = 10.0  # Imagined as having gone to plan, which steadies the estimate early on.


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


class RunProgress(Observer):
    """Shows progress, and never during a turn, where a redraw would disturb the timing."""

    _bar: Progress | None = None

    def begin(self, estimates_s: list[float], open_ended: bool) -> None:
        self._estimates_s = estimates_s
        self._open_ended, self._began = open_ended, time.monotonic()
        self._total_s = sum(estimates_s)
        self._done_groups, self._done_s = 0, 0.0
        self._measured_s = self._drawn_at = self._share = 0.0
        console = Console(stderr=True)
        if sys.stderr.isatty() and not console.is_dumb_terminal:
            text = Column(no_wrap=True, overflow="ellipsis", ratio=1)
            self._bar = Progress(
                BarColumn(20),
                TextColumn("{task.description}", markup=False, table_column=text),
                console=console,
                auto_refresh=False,
                transient=True,
                expand=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=self._total_s or 1)
            self._bar.start()
        self._name = ""

    def begin_group(self, name: str) -> None:
        self._name, self._share = name, 0.0
        if self._bar is None:
            say(self._describe(name))
        self._draw(name)

    def end_group(self, group: Group) -> None:
        self._done_s += self._estimates_s[self._done_groups]
        self._done_groups += 1
        self._measured_s = time.monotonic() - self._began

    def starting_workers(self) -> None:
        self._draw("importing the frameworks")

    def progressed(self, share_of_group: float) -> None:
        self._share = share_of_group
        if time.monotonic() - self._drawn_at > _REDRAW_S:
            self._draw(self._name)

    @contextlib.contextmanager
    def preparing(self, name: str) -> Iterator[None]:
        ended = threading.Event()
        teller = threading.Thread(target=self._tell_of_preparing, args=(name, ended))
        teller.start()
        try:
            yield
        finally:
            ended.set()
            teller.join()

    def _tell_of_preparing(self, name: str, ended: threading.Event) -> None:
        waited_s, pause_s = 0.0, _LONG_S
        while not ended.wait(pause_s):
            waited_s, pause_s = waited_s + pause_s, 1.0 if self._bar else _REPEAT_S
            doing = f"{printable(name)} has been setting up or compiling for {_clock(waited_s)}"
            if self._bar is None:
                say(f"{self._count()} {doing}")
            else:
                self._bar.update(self._task, description=f"{self._count()} {doing}", refresh=True)

    def note(self, message: str) -> None:
        say(message)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _completed(self) -> float:
        return self._done_s + self._share * self._estimates_s[self._done_groups]

    def _count(self) -> str:
        return f"[{self._done_groups + 1}/{len(self._estimates_s)}]"

    def _describe(self, doing: str) -> str:
        if self._open_ended:
            return f"{self._count()} {doing}"
        pace = (self._measured_s + _PRIOR_S) / (self._done_s + _PRIOR_S)
        left = _clock(pace * (self._total_s - self._completed()))
        return f"{self._count()} {left} left: {doing}"

    def _draw(self, doing: str) -> None:
        self._drawn_at = time.monotonic()
        if self._bar is not None:
            description = self._describe(doing)
            self._bar.update(
                self._task, completed=self._completed(), description=description, refresh=True
            )
