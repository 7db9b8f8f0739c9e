"""How the effect of a sire-dam subclass follows from those of its parent subclasses (Hoeschele and VanRaden 1991).

In a parent subclass the sire, the dam or both give way to one of their own parents. No animal is taken to be inbred.
"""

import numpy as np
from jaxtyping import Bool, Float

# Each parent subclass, as the places of its two animals in the sire's and the dam's trios of self, sire and dam.
PARENT_SUBCLASSES = [(0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2)]

_WITHIN_TRIO = np.array([[1, 0.5, 0.5], [0.5, 1, 0], [0.5, 0, 1]])  # additive relationships
_AMONG_SUBCLASSES = np.kron(_WITHIN_TRIO, _WITHIN_TRIO)  # the subclass itself, and then those above
_DECIMALS = 12  # so that a regression which is 0 makes no entry in a sparse matrix


def regressions_on_parent_subclasses(
    is_known: Bool[np.ndarray, "8 subclass"],
) -> tuple[Float[np.ndarray, "8 subclass"], Float[np.ndarray, " subclass"]]:
    """Each subclass's regressions on its known parent subclasses, and the share of its variance that they leave."""
    with_parents = _AMONG_SUBCLASSES[0, 1:]
    among_parents = _AMONG_SUBCLASSES[1:, 1:]
    patterns, pattern_of_subclass = np.unique(np.packbits(is_known, axis=0)[0], return_inverse=True)
    regressions = np.zeros((len(patterns), len(with_parents)))
    for regression, known in zip(regressions, np.unpackbits(patterns[:, None], axis=1).astype(bool), strict=True):
        regression[known] = np.linalg.solve(among_parents[np.ix_(known, known)], with_parents[known])
    regressions = regressions.round(_DECIMALS)
    unexplained = 1 - regressions @ with_parents
    return regressions[pattern_of_subclass].T, unexplained[pattern_of_subclass]
