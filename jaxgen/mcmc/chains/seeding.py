"""What a problem's seed gives its chains: their random keys and their starting positions."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxgen.mcmc.mixtures.visits import Modes
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.mcmc.start import Starts
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime import transfer
from jaxgen.runtime.cores import concurrently


class SeededChains(NamedTuple):
    """A key and a position for each chain, and the modes of the mixtures over which the positions are spread."""

    keys: list[np.ndarray]
    positions: list[Position]
    modes: Modes


def seed_chains(problem: Problem, chains: int, precision: str) -> SeededChains:
    """Give each chain a key, and each superchain a dispersed start that its chains share."""
    generators = np.random.default_rng(problem.model.mcmc.seed).spawn(chains)
    keys = [generator.integers(2**32, size=2, dtype=np.uint32) for generator in generators]

    starts = Starts(problem)
    superchains = superchain_count(chains)
    draws = [partial(starts.draw, generators[superchain], superchain) for superchain in range(superchains)]
    by_superchain = transfer.cast(concurrently(*draws), precision)
    positions = [by_superchain[chain % superchains] for chain in range(chains)]

    modes = {trait: [mode.clusters for mode in trait_modes] for trait, trait_modes in starts.modes.items()}
    return SeededChains(keys, positions, modes)
