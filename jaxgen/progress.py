"""Telling the user how a run is going: a bar on a terminal, and a line now and then in a log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from jaxgen.errors import printable
from jaxgen.sampler.run import Status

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
        self._phase, self._began, self._logged, self._had_figures = "", 0.0, 0.0, False

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._live:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def count(self, phase: str, done: int, total: int | None = None) -> None:
        """For work that has no chains."""
        self._bar.update(self._task, description=phase, completed=done, total=total, figures=f"{done:,}" * bool(done))

    def show(self, status: Status) -> None:
        now = time.monotonic()
        if status.phase != self._phase:
            self._phase, self._began, self._had_figures = status.phase, now, False
        figures = f"{status.cycles:,} cycles"
        if status.mixing:
            figures += f", ESS {status.mixing.ess:,.0f}, R-hat {status.mixing.rhat:.3f}"
        if status.cycles:
            minutes, seconds = divmod(round((now - self._began) * (status.expected / status.cycles - 1)), 60)
            figures += f", about {minutes}:{seconds:02} left"
        self._bar.update(
            self._task, description=status.phase, completed=status.cycles, total=status.expected, figures=figures
        )
        if not self._live and status.mixing and (not self._had_figures or now - self._logged > _LOG_SECONDS):
            self._logged, self._had_figures = now, True
            self.say(f"{status.phase}: {figures}")
