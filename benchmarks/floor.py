"""A cycle's time beside its floor, on one core: python -m benchmarks.floor MODEL.toml

The floor is the time to draw its normals, and to read its arrays and write its state once, each measured alone.
"""

import math
import sys
import timeit
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxgen
from benchmarks.process import lanes
from benchmarks.tables import Row, show
from jaxgen.distributions.noise import Noise
from jaxgen.runtime import devices

_TURNS = 500


def microseconds(step, start, *fixed) -> float:
    """The time of one step, within a compiled loop."""

    def loop(start, *fixed):
        keys = jax.random.split(jax.random.key(0), _TURNS)
        return jax.lax.scan(lambda carry, key: (step(key, carry, *fixed), None), start, keys)[0]

    run = jax.jit(loop, compiler_options=devices.compiler_options("cpu"))
    return 1e6 * min(timeit.repeat(lambda: jax.block_until_ready(run(start, *fixed)), number=1)) / _TURNS


def row(model: str) -> Row:
    posterior = jaxgen.Posterior(model)
    state = posterior.start(0)
    cycle = posterior.cycle
    design = posterior.design
    with mock.patch.object(Noise, "normal", autospec=True, side_effect=Noise.normal) as normal:
        jax.eval_shape(cycle, jax.random.key(0), state, design)
    normals = sum(math.prod(call.args[1]) for call in normal.call_args_list)
    size = sum(array.nbytes for array in jax.tree.leaves((cycle, design, state, state)))

    whole = microseconds(lambda key, state, cycle, design: cycle(key, state, design), state, cycle, design)
    drawing = microseconds(lambda key, x: x + Noise(key, x.dtype).normal(x.shape), jnp.zeros(normals))
    moving = microseconds(lambda key, x: 0.5 * x + 1, np.zeros(size // 8, np.float32))  # read and written
    return {
        "cycle, µs": f"{whole:.0f}",
        "normals": f"{normals:,}",
        "drawing them, µs": f"{drawing:.0f}",
        "MB": f"{size / 1e6:.1f}",
        "moving them, µs": f"{moving:.0f}",
        "cycle over floor": f"{whole / (drawing + moving):.1f}",
    }


if __name__ == "__main__":
    with lanes(1) as pool:
        show(pool.map(row, sys.argv[1:]))
