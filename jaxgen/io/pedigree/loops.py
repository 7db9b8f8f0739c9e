"""Loops in a pedigree, where an animal is among its ancestors."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxgen.io.pedigree.rows import UNKNOWN, PedigreeRows
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.tables.faults import Fault

_MOST_SHOWN = 20  # animals of one loop


def loop_faults(rows: PedigreeRows, is_looped: np.ndarray) -> list[Fault]:
    """The fault of a pedigree's loops. `is_looped` marks the animals in a loop or below one."""
    loops = _find_loops(rows.parents, is_looped)
    messages = [_describe_loop(rows, loop) for loop in loops]
    animals = np.array([loop[0] for loop in loops])
    return rows.origin.faults(rows.first_row[animals], "id", rows.names(animals), messages)


def _find_loops(parents: np.ndarray, is_looped: np.ndarray) -> list[list[int]]:
    """One loop from each set of animals that all descend from one another, which is a strongly connected component."""
    size = parents.shape[1]
    slot, child = np.nonzero((parents != UNKNOWN) & is_looped)
    parent = parents[slot, child]
    descent = sparse.csr_array((np.ones(len(child)), (child, parent)), (size, size))
    _, component = connected_components(descent, connection="strong")

    is_within_component = component[child] == component[parent]
    child = child[is_within_component]
    parent = parent[is_within_component]
    parent_of = dict(zip(child.tolist(), parent.tolist(), strict=True))
    members = np.unique(child)
    _, first_of_component = np.unique(component[members], return_index=True)
    return sorted(_loop_above(animal, parent_of) for animal in members[first_of_component])


def _loop_above(animal: int, parent_of: dict[int, int]) -> list[int]:
    """The loop that is reached by going from this animal to its parent, again and again."""
    step_of: dict[int, int] = {}
    while animal not in step_of:
        step_of[animal] = len(step_of)
        animal = parent_of[animal]
    path = list(step_of)
    return path[step_of[animal] :]


def _describe_loop(rows: PedigreeRows, loop: list[int]) -> str:
    name = rows.ids[loop[0]]
    steps = [f"{rows.ids[animal]} ({rows.line_of(animal)})" for animal in loop[:_MOST_SHOWN]]
    if len(loop) > _MOST_SHOWN:
        steps.append(f"{len(loop) - _MOST_SHOWN:,} more")
    descent = " descends from ".join([*steps, name])
    message = f"{name} is its own ancestor: {descent}. Correct one of these parents, or make it unknown."

    # A code for unknown, like 999, may be the ID of a listed animal too.
    names = rows.ids[np.array(loop)]
    codes = names[codes_for_unknown(names, ids=pd.Index([], dtype=names.dtype))].tolist()
    if codes:
        message += f" If '{codes[0]}' means an unknown parent, {rows.cure_as_unknown(codes[:1])}."
    return message
