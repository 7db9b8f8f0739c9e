"""Take a model's moves and run them in a loop of your own, over eight chains."""

import jax
import numpy as np

import jaxgen
from jaxgen.simulation.linear import growth

example = growth(np.random.default_rng(1), scale=0.2)
posterior = jaxgen.Posterior("weight ~ sex + linear(age) + animal(id)", data=example.data, pedigree=example.pedigree)


def chain(key, state, moves, design):
    def cycle(state, key):
        for move, own in zip(moves, jax.random.split(key, len(moves)), strict=True):
            state = move(own, state, design)
        return state, (state.position, design.log_density(state.position))

    return jax.lax.scan(cycle, state, jax.random.split(key, 500))[1]


starts = jax.tree.map(lambda *own: np.stack(own), *map(posterior.start, range(8)))
chains = jax.jit(jax.vmap(chain, in_axes=(0, 0, None, None)))
positions, log_density = chains(jax.random.split(jax.random.key(0), 8), starts, posterior.moves, posterior.design)
print("heritability by chain:", posterior.parameters(positions)["h2[weight]"][:, 100:].mean(axis=1).round(2))
print("mean log density:", log_density[:, 100:].mean())
