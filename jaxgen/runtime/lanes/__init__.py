"""Running code for one chain on many chains, which lie side by side in memory.

`jax.vmap` puts the chains on each array's first axis. A gather of one animal then reads a separate part of memory for
each chain. `side_by_side` puts them on the last axis, which makes gathers and scatters several times faster on a GPU.
A place on that axis is a lane: a chain, a replicate's chain, or a right-hand side of the equations.
"""

from jaxgen.runtime.lanes.evaluation import side_by_side

__all__ = ["side_by_side"]
