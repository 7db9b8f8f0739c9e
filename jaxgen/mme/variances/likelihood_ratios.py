"""Likelihood-ratio tests of each variance and covariance."""

from collections.abc import Callable, Iterator
from itertools import combinations

import pandas as pd
from scipy import special

from jaxgen.mme.variances.coordinates import Coordinates
from jaxgen.mme.variances.estimation import Estimate
from jaxgen.problem.problem import Problem

COLUMNS = ["parameter", "statistic", "df_low", "df_high", "p_value"]


def likelihood_ratios(
    problem: Problem, full: Estimate, refit: Callable[[Coordinates], Estimate]
) -> tuple[pd.DataFrame, bool]:
    """The table, and whether every fit converged.

    A variance of 0 is on the boundary and takes its q covariances with it, so its statistic is χ² on q or q + 1 degrees
    of freedom with equal chances (Stram and Lee 1994).
    """
    rows, converged = [], True
    for name, matrix, components in _hypotheses(problem):
        if (coordinates := full.coordinates.without(matrix, components)) is None:
            continue
        null, high = refit(coordinates), full.coordinates.size - coordinates.size
        statistic, low = max(2 * (full.laplace.value - null.laplace.value), 0), high - (len(components) == 1)
        statistic *= statistic > 1e-6
        tails = (special.chdtrc(df, statistic) if df else float(statistic == 0) for df in (low, high))
        rows.append((name, statistic, low, high, sum(tails) / 2))
        converged &= null.converged
    return pd.DataFrame(rows, columns=COLUMNS), converged


def _hypotheses(problem: Problem) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    for at, matrix in enumerate(problem.parameters.matrices):
        names = [component.name for component in matrix.components]
        if at < len(problem.terms):
            yield from ((f"var[{name}]", at, (k,)) for k, name in enumerate(names))
        for a, b in combinations(range(len(names)), 2):
            path = next((own for own in matrix.pattern.paths if set(own) == {a, b}), None)
            is_path = path is not None and not matrix.pattern.is_saturated
            yield (
                f"lambda[{names[path[0]]},{names[path[1]]}]" if path and is_path else f"cov[{names[a]},{names[b]}]",
                at,
                (a, b),
            )
