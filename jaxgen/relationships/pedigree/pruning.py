"""Integrating out, once and exactly, the animals that would only slow a chain.

An animal without records goes if it has no recorded descendant, or if it merely passes one parent's genes, or none, to
one offspring. The rest form a smaller pedigree with the same joint distribution. `Completion` draws the others back.
"""

import numpy as np

from jaxgen.io.pedigree.pedigree import UNKNOWN, by_generation
from jaxgen.linalg.ordering import tally
from jaxgen.linalg.tile_layout import TileLayout
from jaxgen.relationships.completion import Completion, Wave
from jaxgen.relationships.pedigree.descent import Descent
from jaxgen.relationships.pedigree.inheritance import Inheritance

_MOST_ROUNDS = 16  # each takes one link from every chain of lone offspring; longer chains stay, which does no harm
_NARROWEST = 256  # a narrower tile costs more to start than to compute


def prune(descent: Descent, with_records: np.ndarray) -> tuple[Inheritance, Completion]:
    """The levels that are left are the animals `with_records`, in that order, and then their ancestors."""
    recorded = np.zeros(len(descent.mendelian), bool)
    recorded[with_records] = True
    held, waves = _without_barren(descent, recorded)

    parents = descent.parents.copy()
    shares = descent.shares.copy()
    variance = descent.mendelian.copy()
    # Splicing leaves every other parent its number of offspring, so these are all that it can ever touch.
    has_one_offspring = tally(parents.compress(held, 1), len(held)) == 1
    is_lone_parent = np.append(held & ~recorded & has_one_offspring, False)
    lone_parents = np.flatnonzero(is_lone_parent)
    lone_offspring = np.flatnonzero(held & is_lone_parent[parents].any(axis=0))
    for _ in range(_MOST_ROUNDS):
        spliced = [_splice(slot, lone_parents, lone_offspring, held, parents, shares, variance) for slot in (0, 1)]
        if not any(len(wave.animal) for wave in spliced):
            break
        waves = spliced[::-1] + waves

    kept = np.concatenate([with_records, np.flatnonzero(held & ~recorded)], dtype=np.int32)
    level = np.full(len(held) + 1, UNKNOWN)
    level[kept] = np.arange(len(kept), dtype=np.int32)
    parents = level[parents.take(kept, 1)]
    shares = shares.take(kept, 1)
    return Inheritance(parents, shares, np.sqrt(variance[kept])), Completion(kept, _tiled(waves), len(held))


def _without_barren(descent: Descent, recorded: np.ndarray) -> tuple[np.ndarray, list[Wave]]:
    """Which animals have a record or a recorded descendant, and the waves that draw the others from their parents."""
    held = np.append(recorded, False)  # the spare slot takes unknown parents
    waves = []
    for animals in reversed(by_generation(descent.generation)):
        held[descent.parents.take(animals[held[animals]], 1)] = True
        barren = animals[~held[animals] & (descent.mendelian[animals] > 0)]
        sources = descent.parents[:, barren][[0, 1, 1]]  # a wave has room for three
        weights = descent.shares[:, barren][[0, 1, 1]] * [[1], [1], [0]]
        waves.append(Wave(barren, sources, weights, np.sqrt(descent.mendelian[barren])))
    return held[:-1], waves[::-1]


def keep_all(descent: Descent, with_records: np.ndarray) -> tuple[Inheritance, Completion]:
    """The same levels first, and then every other animal that has genes of this source."""
    others = (descent.mendelian > 0) & (np.bincount(with_records, minlength=len(descent.mendelian)) == 0)
    return prune(descent, np.concatenate([with_records, np.flatnonzero(others)]))


def _splice(
    slot: int,
    lone_parents: np.ndarray,
    lone_offspring: np.ndarray,
    held: np.ndarray,
    parents: np.ndarray,
    shares: np.ndarray,
    variance: np.ndarray,
) -> Wave:
    """Join offspring to grandparent across each needless parent in `slot`, in place. The wave draws those parents."""
    elders = parents[:, lone_parents]
    needless = np.zeros(len(held) + 1, bool)
    needless[lone_parents] = held[lone_parents] & (elders == UNKNOWN).any(axis=0)
    needless[lone_parents] &= ~needless[elders.max(axis=0)]  # one link of a chain at a time
    child = lone_offspring[held[lone_offspring] & needless[parents[slot, lone_offspring]]]
    animal, share = parents[slot, child], shares[slot, child]
    mate, mate_share = parents[1 - slot, child], shares[1 - slot, child]
    elder, elder_share = parents[:, animal].max(axis=0), shares[:, animal].sum(axis=0)

    joint = variance[child] + share**2 * variance[animal]
    gain, unexplained = share * variance[animal] / joint, variance[child] / joint
    weights = np.array([gain, -gain * mate_share, elder_share * unexplained])
    wave = Wave(animal, np.array([child, mate, elder]), weights, np.sqrt(variance[animal] * unexplained))
    held[animal], parents[slot, child], shares[slot, child], variance[child] = False, elder, share * elder_share, joint
    return wave


def _tiled(waves: list[Wave]) -> Wave:
    """The waves in order, cut into tiles of one width."""
    waves = [wave for wave in waves if len(wave.animal)] or waves[:1]
    sizes = np.array([len(wave.animal) for wave in waves])
    width = max(min(sizes.max(), _NARROWEST), sizes.sum() // (2 * len(sizes)), 1)
    tiles = -(-sizes // width)
    tile = np.concatenate(
        [first + np.arange(size) // width for first, size in zip(np.cumsum(tiles) - tiles, sizes, strict=True)]
    )
    layout = TileLayout(tile, max(1, tiles.sum()))
    joined = Wave(*(np.concatenate(part, axis=-1) for part in zip(*waves, strict=True)))
    return Wave(
        layout.pad(joined.animal, -1),
        layout.pad(joined.sources, -1),
        layout.pad(joined.weights, 0),
        layout.pad(joined.deviation, 0),
    )
