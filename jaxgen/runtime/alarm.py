"""When a run saves a checkpoint, and when it stops early: on a signal, or when its time is up."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from jaxgen.errors import InputError
from jaxgen.runtime import cluster

Duration = float | str
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def seconds(duration: Duration | None, name: str) -> float:
    """Of a number of seconds, or of text like '90m', '2h' or '1:30:00'."""
    if duration is None:
        return math.inf
    try:
        is_number = str(duration).replace(".", "", 1).isdecimal()
        found = float(duration) if is_number else pd.Timedelta(duration).total_seconds()
    except ValueError:
        found = math.nan
    if not found > 0:
        raise InputError(f"{name} = '{duration}' is not a length of time. Write it like 600, 90m, 2h or 1:30:00.")
    return found


class Alarm:
    def __init__(self, max_time: Duration | None, checkpoint_every: Duration) -> None:
        self._saved, self._interval = time.monotonic(), seconds(checkpoint_every, "checkpoint_every")
        self._deadline, self._is_signalled = self._saved + seconds(max_time, "max_time"), False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Signals wait for the next pause, except for a second Ctrl-C."""

        def note(*_: object) -> None:
            self._is_signalled = True
            signal.signal(signal.SIGINT, before[signal.SIGINT] or signal.SIG_DFL)

        may_listen = threading.current_thread() is threading.main_thread()
        before = {own: signal.signal(own, note) for own in _SIGNALS if may_listen}
        try:
            yield
        finally:
            for own, handler in before.items():
                signal.signal(own, handler or signal.SIG_DFL)

    def due(self) -> tuple[bool, bool]:
        """Whether to save, and whether to stop. All processes get the same answer."""
        now = time.monotonic()
        save, stop = cluster.largest(now - self._saved >= self._interval, self._is_signalled or now >= self._deadline)
        return bool(save or stop), bool(stop)

    def rings(self) -> bool:
        return self.due()[0]

    def is_signalled(self) -> bool:
        return bool(cluster.largest(self._is_signalled)[0])

    def reset(self) -> None:
        self._saved = time.monotonic()
