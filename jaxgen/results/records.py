"""The table of a fit's records."""

import numpy as np
import pandas as pd

from jaxgen.design.problem import Problem
from jaxgen.model.report import Averages
from jaxgen.results.scales import Scales


def fitted_and_residual(problem: Problem, averages: Averages, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """By trait and row, on the reported scale. A censored record's residual is that of its true value."""
    records, errors = problem.records, averages.errors
    residual = np.array([averages.deviations.get(at, errors.residual[at]) for at in range(len(errors.traits))])
    latent, units = scales.response(), (records.units * scales.factors)[:, None]
    for at, (family, own) in enumerate(zip(problem.design.families, errors.traits, strict=True)):
        if at in records.hidden:
            latent[at] = own.latent
        elif own.latent is not None:
            held = np.asarray(family.transformed(own.shape, problem.design.response[at]))
            latent[at] += (own.latent - held) * units[at] * (records.sides[at] != 0)
    return latent - residual * units, residual * units


def records_table(
    problem: Problem, averages: Averages, scales: Scales, pointwise: dict[str, np.ndarray]
) -> pd.DataFrame:
    """One row stands for all the records that an input row counts."""
    records, traits = problem.records, range(len(problem.families))
    _, first, which = np.unique(records.input_rows, return_index=True, return_inverse=True)
    row, trait = np.nonzero(records.observed[:, first].T)
    is_ordinal, ones = np.isin(trait, list(records.categories)), np.ones(len(records))
    kinds = np.array([[own.kind, "right", "left"] for own in records.outcomes], object)  # by side

    averaged = dict(zip(("fitted", "residual"), fitted_and_residual(problem, averages, scales), strict=True))
    averaged["outlier_weight"] = np.array([averages.weights.get(at, ones) for at in traits])
    shares = [averages.memberships.get(at, np.nan * ones[None]) for at in traits]
    averaged["membership"] = np.array([own.sum(axis=0) for own in shares])
    for k in range(most) if (most := max(map(len, shares))) > 1 else ():
        averaged[f"membership_{k + 2}"] = np.array([own[k] if k < len(own) else 0 * own[0] for own in shares])

    columns = {
        "row": records.input_rows[first[row]],
        "trait": np.array(problem.model.names, object)[trait],
        "observed": records.response[trait, first[row]] + is_ordinal,
        "kind": kinds[trait, records.sides[trait, first[row]]],
        "count": np.bincount(which, records.count)[row].astype(int),
    }
    for name, values in averaged.items():
        columns[name] = (np.array([np.bincount(which, own) for own in values]) / np.bincount(which))[trait, row]
    return pd.DataFrame(columns | {name: values[trait, first[row]] for name, values in pointwise.items()})
