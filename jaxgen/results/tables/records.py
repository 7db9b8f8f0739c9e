"""The table of a fit's records."""

import numpy as np
import pandas as pd

from jaxgen.estimands.effects.recorded import Averages
from jaxgen.io.text.labels import as_labels, joined
from jaxgen.model.joint import Design
from jaxgen.records.records import Records
from jaxgen.results.tables.scales import Scales
from jaxgen.spec.trait import Trait

_CENSORED_KINDS = ("right", "left")  # for a `censoring` of 1 and of −1


def fitted_and_residual(
    records: Records, design: Design, averages: Averages, scales: Scales
) -> tuple[np.ndarray, np.ndarray]:
    """Both by trait and row, on the reported scale. A censored record's residual is that of its true value."""
    errors = averages.errors
    units = (records.units * scales.factors)[:, None]
    traits = range(len(errors.traits))
    residual = np.array([averages.deviations.get(trait, errors.residual[trait]) for trait in traits]) * units
    for trait, scale in records.powers.items():
        mean_power = float(scale.power_in(errors.traits[trait].parameters))
        residual[trait] -= scales.excess_in_draws(trait, mean_power)

    latent = scales.response()
    for trait, (family, state) in enumerate(zip(design.families, errors.traits, strict=True)):
        if trait in records.latent_outcomes:
            latent[trait] = state.latent
            latent[trait] += records.offsets.get(trait, 0)
        elif state.latent is not None:
            limit = np.asarray(family.transformed(state.parameters, design.response[trait]))
            is_censored = records.censoring[trait] != 0
            latent[trait] += (state.latent - limit) * units[trait] * is_censored
    return latent - residual, residual


class _TableRows:
    """The rows of the table: one for each `input_row` that is used, and each `trait` that is recorded in it.

    An input row that counts several records may have become several rows of the model. These repeats follow each
    other, from its entry of `starts`.
    """

    def __init__(self, records: Records) -> None:
        self._model_rows = len(records)
        self.starts = np.flatnonzero(np.diff(records.input_rows, prepend=0))
        self.input_row, self.trait = np.nonzero(records.observed.take(self.starts, axis=1).T)
        self._flat_places = self.trait * self._model_rows + self.starts[self.input_row]

    def first_of_repeats(self, values: np.ndarray) -> np.ndarray:
        """A column of the table, from values by trait and row of the model."""
        return values.take(self._flat_places)

    def mean_of_repeats(self, values: np.ndarray) -> np.ndarray:
        """A column of the table, from values by trait and row of the model."""
        if len(self.starts) == self._model_rows:
            return self.first_of_repeats(values).astype(float, copy=False)
        repeats = np.diff(self.starts, append=self._model_rows)
        means = np.add.reduceat(values, self.starts, axis=1, dtype=float) / repeats
        return means[self.trait, self.input_row]


def records_table(
    records: Records,
    trait_names: list[str],
    design: Design,
    averages: Averages,
    scales: Scales,
    pointwise: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Each record with its fit. One row stands for all the records that an input row counts.

    `pointwise` holds any further columns, by trait and row.
    """
    rows = _TableRows(records)
    traits = range(len(trait_names))
    fitted, residual = fitted_and_residual(records, design, averages, scales)
    ones = np.ones(len(records))
    weights = np.array([averages.weights.get(trait, ones) for trait in traits])
    averaged = {"fitted": fitted, "residual": residual, "outlier_weight": weights}
    if records.offsets:
        averaged["offset"] = np.array([records.offsets.get(trait, 0 * ones) for trait in traits])
    with_zeros = [trait for trait in averages.memberships if design.families[trait].zeros]
    of_mixtures = {trait: chances for trait, chances in averages.memberships.items() if trait not in with_zeros}
    averaged |= _memberships(of_mixtures, len(trait_names), len(records))
    if with_zeros:
        by_trait = [averages.memberships[trait][0] if trait in with_zeros else np.nan * ones for trait in traits]
        averaged["extra_zero"] = np.array(by_trait)

    is_ordinal = np.array([trait in records.categories for trait in traits])
    columns = {
        "row": records.input_rows[rows.starts][rows.input_row].astype(int),
        "trait": as_labels(trait_names)[rows.trait],
        "observed": rows.first_of_repeats(records.response) + is_ordinal[rows.trait],  # categories count from 1
        "kind": _kinds(records, rows),
        "count": np.add.reduceat(records.count, rows.starts).astype(int)[rows.input_row],
    }
    columns |= {name: rows.mean_of_repeats(values) for name, values in averaged.items()}
    columns |= {name: rows.first_of_repeats(values) for name, values in pointwise.items()}
    return pd.DataFrame(columns, copy=False)


def animals_of_records(records: Records, traits: list[Trait]) -> pd.Index:
    """The table's column `id`: the animal that made each record or, in a sire model, the parent that it names.

    It is blank where the record names none, or its trait has no genetic term.
    """
    rows = _TableRows(records)
    names = [_column_of_animals(trait) for trait in traits]
    labels: list[pd.Index | list[str]] = [[""]]
    places = np.zeros(len(rows.trait), int)
    for name in dict.fromkeys(filter(None, names)):
        column = records.table[name]
        model_rows = rows.starts[rows.input_row]
        is_named = np.array([each == name for each in names])[rows.trait] & column.present[model_rows]
        places = np.where(is_named, column.codes[model_rows] + sum(map(len, labels)), places)
        labels.append(column.labels)
    return as_labels(joined(*labels).take(places))


def _column_of_animals(trait: Trait) -> str | None:
    parents = (term.group for _, term in trait.random if term.role == "sire" and not term.weights)
    return trait.animal_column or next(parents, None)


def _kinds(records: Records, rows: _TableRows) -> pd.Index:
    """Each record's kind: that of its trait's outcome, or the side on which it is censored."""
    labels = []
    for outcome in records.outcomes:
        labels += [outcome.kind, *_CENSORED_KINDS]
    per_trait = 1 + len(_CENSORED_KINDS)
    return as_labels(labels)[per_trait * rows.trait + rows.first_of_repeats(records.censoring) % per_trait]


def _memberships(of_mixtures: dict[int, np.ndarray], traits: int, rows: int) -> dict[str, np.ndarray]:
    """By trait and row, the probability of any component but the first. It is NaN for a trait that is no mixture.

    If a mixture has more than two components, those from the second on also have a column each.
    """
    no_mixture = np.full((1, rows), np.nan)
    by_trait = [of_mixtures.get(trait, no_mixture) for trait in range(traits)]
    columns = {"membership": np.array([probabilities.sum(axis=0) for probabilities in by_trait])}
    most_components = 1 + max(len(probabilities) for probabilities in by_trait)
    if most_components > 2:
        for number in range(2, most_components + 1):
            columns[f"membership_{number}"] = np.array([_of_component(number, of_trait) for of_trait in by_trait])
    return columns


def _of_component(number: int, from_second: np.ndarray) -> np.ndarray:
    """One component's probabilities. They are 0 in a mixture that lacks it, and stay NaN where there is no mixture."""
    index = number - 2
    return from_second[index] if index < len(from_second) else 0 * from_second[0]
