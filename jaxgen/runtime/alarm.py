"""When a run saves a checkpoint, and when it stops early: on a signal, or when its time is up."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from jaxgen.errors import InputError
from jaxgen.runtime import cluster

Duration = float | str
"""A number of seconds, or text like '90m', '2h' or '1:30:00'."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def seconds(duration: Duration | None, name: str) -> float:
    """The duration in seconds, or infinity if there is none. `name` is the option to blame for a bad one."""
    if duration is None:
        return math.inf
    try:
        is_number = str(duration).replace(".", "", 1).isdecimal()
        length = float(duration) if is_number else pd.Timedelta(duration).total_seconds()
    except ValueError:
        length = math.nan
    if not length > 0:
        raise InputError(f"{name} = '{duration}' is not a length of time. Write it like 600, 90m, 2h or 1:30:00.")
    return length


class Alarm:
    """Watches the clock and the signals for a run, which asks it between chunks of cycles whether to save or stop.

    All processes of the run must ask together, and all get the same answer.
    """

    def __init__(self, max_time: Duration | None, checkpoint_every: Duration) -> None:
        self._last_saved = time.monotonic()
        self._checkpoint_interval = seconds(checkpoint_every, "checkpoint_every")
        self._deadline = self._last_saved + seconds(max_time, "max_time")
        self._is_signalled = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Inside this block a signal to stop is only noted, until the run next asks. A second Ctrl-C acts at once."""
        earlier_handlers: dict[signal.Signals, Any] = {}

        def note_signal(*_: object) -> None:
            self._is_signalled = True
            signal.signal(signal.SIGINT, earlier_handlers[signal.SIGINT] or signal.SIG_DFL)

        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            for stop_signal in _STOP_SIGNALS:
                earlier_handlers[stop_signal] = signal.signal(stop_signal, note_signal)
        try:
            yield
        finally:
            for stop_signal, handler in earlier_handlers.items():
                signal.signal(stop_signal, handler or signal.SIG_DFL)

    def due(self) -> tuple[bool, bool]:
        """Whether to save a checkpoint now, and whether to stop. A run that stops always saves."""
        now = time.monotonic()
        is_time_to_save = now - self._last_saved >= self._checkpoint_interval
        is_time_to_stop = self._is_signalled or now >= self._deadline
        save, stop = cluster.largest(is_time_to_save, is_time_to_stop)
        return bool(save or stop), bool(stop)

    def is_checkpoint_due(self) -> bool:
        """Whether it is time to save a checkpoint, for any reason."""
        save, _ = self.due()
        return save

    def is_signalled(self) -> bool:
        """Whether any process of the run has had a signal to stop."""
        return bool(cluster.largest(self._is_signalled)[0])

    def reset(self) -> None:
        """Count the time to the next checkpoint from now."""
        self._last_saved = time.monotonic()
