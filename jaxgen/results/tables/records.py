"""The table of a fit's records."""

import numpy as np
import pandas as pd

from jaxgen.estimands.effects.report import Averages
from jaxgen.io.text.labels import as_labels
from jaxgen.problem.problem import Problem
from jaxgen.results.tables.scales import Scales


def fitted_and_residual(problem: Problem, averages: Averages, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """By trait and row, on the reported scale. A censored record's residual is that of its true value."""
    records, errors = problem.records, averages.errors
    residual = np.array([averages.deviations.get(at, errors.residual[at]) for at in range(len(errors.traits))])
    latent, units = scales.response(), (records.units * scales.factors)[:, None]
    for at, (family, own) in enumerate(zip(problem.design.families, errors.traits, strict=True)):
        if at in records.hidden:
            latent[at] = own.latent
        elif own.latent is not None:
            held = np.asarray(family.transformed(own.parameters, problem.design.response[at]))
            latent[at] += (own.latent - held) * units[at] * (records.censoring[at] != 0)
    return latent - residual * units, residual * units


def records_table(
    problem: Problem, averages: Averages, scales: Scales, pointwise: dict[str, np.ndarray]
) -> pd.DataFrame:
    """One row stands for all the records that an input row counts."""
    records = problem.records
    traits = range(len(problem.families))
    first = np.flatnonzero(np.diff(records.input_rows, prepend=0))  # a row's repeats follow it
    row, trait = np.nonzero(records.observed.take(first, 1).T)
    places = trait * len(records) + first[row]
    ones = np.ones(len(records))

    def at_first(values: np.ndarray) -> np.ndarray:
        return values.take(places)

    def mean_of_repeats(values: np.ndarray) -> np.ndarray:
        if len(first) == len(records):
            return at_first(values).astype(float, copy=False)
        return (np.add.reduceat(values, first, axis=1, dtype=float) / np.diff(first, append=len(records)))[trait, row]

    averaged = dict(zip(("fitted", "residual"), fitted_and_residual(problem, averages, scales), strict=True))
    averaged["outlier_weight"] = np.array([averages.weights.get(at, ones) for at in traits])
    shares = [averages.memberships.get(at, np.nan * ones[None]) for at in traits]
    averaged["membership"] = np.array([own.sum(axis=0) for own in shares])
    for k in range(most) if (most := max(map(len, shares))) > 1 else ():
        averaged[f"membership_{k + 2}"] = np.array([own[k] if k < len(own) else 0 * own[0] for own in shares])

    is_ordinal = np.array([at in records.categories for at in traits])
    kinds = as_labels([kind for outcome in records.outcomes for kind in (outcome.kind, "right", "left")])  # by side
    columns = {
        "row": records.input_rows[first][row].astype(int),
        "trait": as_labels(problem.model.names)[trait],
        "observed": at_first(records.response) + is_ordinal[trait],
        "kind": kinds[3 * trait + at_first(records.censoring) % 3],
        "count": np.add.reduceat(records.count, first).astype(int)[row],
    }
    columns |= {name: mean_of_repeats(values) for name, values in averaged.items()}
    columns |= {name: at_first(values) for name, values in pointwise.items()}
    return pd.DataFrame(columns, copy=False)
