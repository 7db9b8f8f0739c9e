"""How many cycles to put in a chunk. A stop waits for the chunks in hand, so each takes about a second on any model."""

import time

from jaxgen.runtime import cluster

_SECONDS = 1.0
_FIRST_CYCLES = 1


class Pace:
    """It goes by the clock, which is safe because draws and sums do not depend on where chunks end."""

    def __init__(self, most: int) -> None:
        self.cycles, self._most = min(_FIRST_CYCLES, most), most

    def start(self) -> None:
        self._clock = time.perf_counter()

    def record(self, cycles: int) -> None:
        """A chunk has ended. All processes take the same pace."""
        (seconds,) = cluster.largest(time.perf_counter() - self._clock)
        # A chunk that was queued ahead may seem to have taken no time, so the length grows by steps.
        self.cycles = max(1, min(int(_SECONDS * cycles / seconds), 8 * max(cycles, self.cycles // 8), self._most))
        self.start()
