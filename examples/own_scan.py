"""Take a model's moves and run them in a loop of your own, over eight chains."""

import jax
import numpy as np

import jaxgen
from jaxgen.simulation.linear import growth

CHAINS = 8
CYCLES = 500
WARMUP = 100

example = growth(np.random.default_rng(1), scale=0.2)
posterior = jaxgen.Posterior("weight ~ sex + linear(age) + animal(id)", data=example.data, pedigree=example.pedigree)


def run_chain(chain_key, start, moves, design):
    """One chain's position and log density after every cycle."""

    def cycle(state, cycle_key):
        for move, move_key in zip(moves, jax.random.split(cycle_key, len(moves)), strict=True):
            state = move(move_key, state, design)
        return state, (state.position, design.log_density(state.position))

    _, draws = jax.lax.scan(cycle, start, jax.random.split(chain_key, CYCLES))
    return draws


# Each chain has a key and a start. The moves and the design are shared.
run_chains = jax.jit(jax.vmap(run_chain, in_axes=(0, 0, None, None)))
keys = jax.random.split(jax.random.key(0), CHAINS)
starts = [posterior.start(chain) for chain in range(CHAINS)]
stacked_starts = jax.tree.map(lambda *by_chain: np.stack(by_chain), *starts)
positions, log_density = run_chains(keys, stacked_starts, posterior.moves, posterior.design)

heritability = posterior.parameters(positions)["h2[weight]"]
print("heritability by chain:", heritability[:, WARMUP:].mean(axis=1).round(2))
print("mean log density:", log_density[:, WARMUP:].mean())
