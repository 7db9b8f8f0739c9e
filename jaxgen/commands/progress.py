"""Telling the user how a run is going: a bar on a terminal, and a line now and then in a log."""

import time
from contextlib import suppress
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from jaxgen.errors import printable
from jaxgen.mcmc.run import Status

_LOG_SECONDS = 30  # between the lines of a log
_BAR_WIDTH = 20


class Display:
    """Progress on standard error. The bar is shown for as long as the display is entered as a context."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._has_bar = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(_BAR_WIDTH),
            TextColumn("{task.fields[figures]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._has_bar,
        )
        self._task = self._bar.add_task("compiling", total=None, figures="")
        self._phase = ""
        self._phase_began = 0.0  # the time at which it was first shown
        self._first_cycle = 0  # that was shown of it, which is not 0 in a resumed run
        self._last_logged: float | None = None  # the time of its last line in the log

    def __enter__(self) -> Self:
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._has_bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        with suppress(OSError):  # a log on a full disk must not end the run
            self._console.print(printable(text))

    def count(self, phase: str, done: int, total: int | None = None, remark: str = "") -> None:
        """Show the steps of work that has no chains."""
        steps = f"{done:,}" if done or total else ""
        if total:
            steps += f" of {total:,}"
        figures = ", ".join(filter(None, (steps, remark)))
        self._update_bar(phase, done, total, figures)
        if done:
            self._log(phase, figures)

    def share(self, phase: str, done: int, total: int, seconds: float) -> None:
        """Show how many of a study's fits are done, after so many seconds."""
        seconds_left = seconds * (total / done - 1)
        figures = f"{done:,} of {total:,} fits, {_time_left(seconds_left)}"
        self._update_bar(phase, done, total, figures)
        self._log(phase, figures)

    def show(self, status: Status) -> None:
        """Show how far the chains have come. A phase is logged once its mixing has been judged."""
        now = time.monotonic()
        if status.phase != self._phase:
            self._phase = status.phase
            self._phase_began = now
            self._first_cycle = status.cycles
            self._last_logged = None

        figures = f"{status.cycles:,} cycles"
        if status.mixing:
            figures += f", ESS {status.mixing.ess:,.0f}, R-hat {status.mixing.rhat:.3f}"
        cycles_timed = status.cycles - self._first_cycle
        if cycles_timed:
            seconds_left = (now - self._phase_began) * (status.expected - status.cycles) / cycles_timed
            figures += f", {_time_left(seconds_left)}"

        self._update_bar(status.phase, status.cycles, status.expected, figures)
        if status.mixing:
            self._log(status.phase, figures)

    def _update_bar(self, phase: str, done: int, total: int | None, figures: str) -> None:
        self._bar.update(self._task, description=phase, completed=done, total=total, figures=figures)

    def _log(self, phase: str, figures: str) -> None:
        """Write a line, unless there is a bar or the last line is recent."""
        now = time.monotonic()
        is_due = self._last_logged is None or now - self._last_logged > _LOG_SECONDS
        if is_due and not self._has_bar:
            self._last_logged = now
            self.say(f"{phase}: {figures}")


def _time_left(seconds: float) -> str:
    minutes, odd_seconds = divmod(round(max(seconds, 0)), 60)
    return f"about {minutes}:{odd_seconds:02} left"
