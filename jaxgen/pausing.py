"""When a run saves a checkpoint, and when it stops early: on a signal, or when its time is up."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jaxgen.design.problem import Problem
from jaxgen.errors import InputError, Stopped
from jaxgen.preparation import Prepared, Store
from jaxgen.sampler import cluster
from jaxgen.sampler.chains import Chains
from jaxgen.sampler.checkpoint import snapshot
from jaxgen.sampler.checkpoint_file import write_checkpoint
from jaxgen.sampler.run import Runner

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


@dataclass
class Keeper:
    """Writes a run's checkpoints. A full disk does not stop the chains, since there may be room again by their end.

    With the first checkpoint of an unfinished run, it saves the prepared problem in the `store`.
    """

    file: Path
    header: dict[str, Any]
    alarm: Alarm
    is_resumed: bool
    problem: Problem
    store: Store | None

    def pause(self, runner: Runner, chains: Chains) -> None:
        (save, stop), failure = self.alarm.due(), ""
        if save or not runner.remaining:
            arrays = snapshot(runner, chains)
            try:
                if cluster.is_leader():
                    write_checkpoint(self.file, self.header, arrays)
            except OSError as error:
                failure = f"Cannot write {self.file}: {error.strerror}. Any earlier checkpoint stands. Make room."
                warnings.warn(failure, stacklevel=4)
            if self.store and runner.remaining and not failure and cluster.is_leader():
                self.store.save(Prepared(self.problem, chains.planned_cycle(), self.header["identity"]))
                self.store = None
            self.alarm.reset()
        if stop and runner.remaining:
            where = f"cycle {runner.history.cycles:,}, with a checkpoint in {self.file.parent}"
            raise InputError(failure) if failure else Stopped(f"Stopped after {where}. Go on with --resume.")
