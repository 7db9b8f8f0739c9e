"""How many cycles to put in a chunk, which is one call of the compiled sampler.

A run can stop only when the chunks that it has queued are done, so each should take about a second on any model.
"""

import time

from jaxgen.runtime import cluster

_SECONDS_PER_CHUNK = 1.0
_FIRST_CYCLES = 1
_MOST_GROWTH = 8  # times the length of the last chunk


class Pace:
    """Sets `cycles`, the length of the next chunk, from the time that the last one took. It never exceeds `most`.

    Going by the clock is safe, because draws and sums do not depend on where chunks end.
    """

    def __init__(self, most: int) -> None:
        self.cycles = min(_FIRST_CYCLES, most)
        self._most = most

    def start(self) -> None:
        """Start the clock for a chunk."""
        self._started = time.perf_counter()

    def record(self, cycles: int) -> None:
        """Note that a chunk of this many cycles has ended. All processes take the pace of the slowest."""
        (seconds,) = cluster.largest(time.perf_counter() - self._started)
        cycles_on_time = int(_SECONDS_PER_CHUNK * cycles / seconds)
        # A chunk that was queued ahead may seem to have taken no time, so the length grows only by steps. A chunk
        # that was cut short does not pull that limit below the present length.
        growth_limit = _MOST_GROWTH * max(cycles, self.cycles // _MOST_GROWTH)
        self.cycles = max(1, min(cycles_on_time, growth_limit, self._most))
        self.start()
