"""The unknowns of the mixed-model equations: in parts for the device, and as one flat array for the host."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxgen.linalg.arrays import Data, flattened
from jaxgen.model.position import Position
from jaxgen.model.terms import RandomTerm


class Vector(NamedTuple):
    """One number for each equation, as in a step, a gradient or a right side.

    `random` goes with each term's standardised effects z, where u = Lz. `family` goes with those of the families'
    parameters that are solved for beside the effects, such as thresholds: it has an entry for each direction in which
    they may change.
    """

    fixed: Float[Data, " fixed"]
    random: tuple[Float[Data, "component level"], ...]
    family: Float[Data, " direction"]

    def with_terms(self, functions: dict[int, Callable[[Data], Data]]) -> "Vector":
        """The vector after these functions have been applied to some terms' parts."""
        random = list(self.random)
        for term, function in functions.items():
            random[term] = function(random[term])
        return self._replace(random=tuple(random))


class EquationLayout:
    """Where the parts of a `Vector` lie in a flat array of `size` entries. A term's levels lie within components."""

    def __init__(self, fixed_size: int, terms: Sequence[RandomTerm], family_size: int) -> None:
        self.fixed_size = fixed_size
        self.family_size = family_size
        self.component_counts = [len(term.features) for term in terms]
        term_sizes = [len(term.features) * term.precision.size for term in terms]
        *self.term_starts, self.family_start = accumulate(term_sizes, initial=fixed_size)
        self.size = self.family_start + family_size

    def vector(self, flat: np.ndarray) -> Vector:
        fixed, *random, family = np.split(flat, [*self.term_starts, self.family_start])
        by_term = zip(random, self.component_counts, strict=True)
        return Vector(fixed, tuple(effects.reshape(count, -1) for effects, count in by_term), family)

    def flat_effects(self, position: Position) -> np.ndarray:
        """A position's fixed and standardised random effects, with zeros for the families' parameters."""
        standardised = tuple(effects.standardised for effects in position.random)
        return flattened(Vector(position.fixed, standardised, np.zeros(self.family_size)))

    def widened(self, matrix: sparse.sparray, start: int) -> sparse.csr_array:
        """A matrix that multiplies the unknowns from `start` on, with zero columns added for all the others."""
        narrow = sparse.csr_array(matrix, copy=True)  # SciPy sorts entries in place
        return sparse.csr_array((narrow.data, narrow.indices + start, narrow.indptr), (narrow.shape[0], self.size))

    def on_term(self, term: int, loadings: Float[np.ndarray, " component"], levels: sparse.sparray) -> sparse.csr_array:
        """The matrix that combines a term's components by the `loadings`, and its levels by each row of `levels`."""
        return self.widened(sparse.kron(loadings[None], levels, format="coo"), self.term_starts[term])


def incidence_matrix(levels: np.ndarray, level_count: int, values: np.ndarray | float = 1.0) -> sparse.csr_array:
    """The matrix whose row j holds its value in column `levels[j]`, or nothing where that is −1."""
    rows = np.flatnonzero(levels >= 0)
    entries = np.broadcast_to(values, levels.shape)[rows]
    return sparse.csr_array((entries, (rows, levels[rows])), (len(levels), level_count))
