"""Telling the user how a run is going: a bar on a terminal, and a line now and then in a log."""

import time
from contextlib import suppress
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from jaxgen.errors import printable
from jaxgen.mcmc.run import Status

_LOG_SECONDS = 30


class Display:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        columns = TextColumn("{task.description}"), BarColumn(20), TextColumn("{task.fields[figures]}", markup=False)
        self._bar = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=2, disable=not self._live
        )
        self._task = self._bar.add_task("compiling", total=None, figures="")
        self._phase, self._began, self._logged, self._had_figures, self._first = "", 0.0, 0.0, False, 0

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._live:
            self._bar.stop()

    def say(self, text: str) -> None:
        with suppress(OSError):  # a log on a full disk must not end the run
            self._console.print(printable(text))

    def count(self, phase: str, done: int, total: int | None = None) -> None:
        """For work that has no chains."""
        self._bar.update(self._task, description=phase, completed=done, total=total, figures=f"{done:,}" * bool(done))

    def share(self, phase: str, done: int, total: int, seconds: float) -> None:
        self._update(phase, done, total, f"{done:,} of {total:,} fits, {_left(seconds * (total / done - 1))}", True)

    def show(self, status: Status) -> None:
        now = time.monotonic()
        if status.phase != self._phase:
            self._phase, self._began, self._had_figures, self._first = status.phase, now, False, status.cycles
        figures = f"{status.cycles:,} cycles"
        if status.mixing:
            figures += f", ESS {status.mixing.ess:,.0f}, R-hat {status.mixing.rhat:.3f}"
        if done := status.cycles - self._first:
            figures += f", {_left((now - self._began) * (status.expected - status.cycles) / done)}"
        self._update(status.phase, status.cycles, status.expected, figures, bool(status.mixing))

    def _update(self, phase: str, done: int, total: int, figures: str, is_news: bool) -> None:
        self._bar.update(self._task, description=phase, completed=done, total=total, figures=figures)
        if not self._live and is_news and (not self._had_figures or time.monotonic() - self._logged > _LOG_SECONDS):
            self._logged, self._had_figures = time.monotonic(), True
            self.say(f"{phase}: {figures}")


def _left(seconds: float) -> str:
    return "about {}:{:02} left".format(*divmod(round(max(seconds, 0)), 60))
