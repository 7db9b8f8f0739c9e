"""New records from any model, drawn on the host from its parameters' names. No code of the sampler takes part."""

import graphlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.design.fixed.submodel_terms import counted_from
from jaxgen.design.variance_shares import split
from jaxgen.io.tables.table import Column
from jaxgen.model.covariances import forms
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records
from jaxgen.records.variables import read_variable
from jaxgen.simulation.effects import RandomEffects, fixed_part, matrix_of, named_terms
from jaxgen.simulation.truth import Truth
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP, Trait


@dataclass(frozen=True)
class Simulated:
    """`merit` has a row for each animal, `effects` one for each other effect, and `liabilities` one for each record."""

    data: pd.DataFrame
    pedigree: pd.DataFrame | None
    truth: Truth
    merit: pd.DataFrame
    effects: pd.DataFrame
    liabilities: pd.DataFrame


class World:
    """One draw of all effects. Traits are observed in an order in which each can depend on those before it."""

    def __init__(self, problem: Problem, truth: Truth, data: pd.DataFrame, rng: np.random.Generator) -> None:
        self._problem, self._truth, self._data, self._rows = problem, dict(truth), data, problem.records.input_rows - 1
        self._random, self._traits, self._rng = RandomEffects(problem, truth, rng), problem.model.trait, rng
        self.normals, self._choices = rng.standard_normal((2, *problem.records.response.shape))
        self._weights = [self._draw_weights(trait, rng) for trait in self._traits]
        self._scalings = [
            {group: (alpha := truth[f"alpha[{own.trait.name}.{group}]"] - 1) / rng.gamma(alpha + 1, size=len(levels))
             for group, levels in own.scalings.items()}
            for own in problem.families
        ]  # fmt: skip
        self._columns, self._latent = dict[str, np.ndarray](), dict[int, pd.DataFrame]()
        for (cause, effect), (name, _) in zip(
            (own := problem.parameters.observed).paths, own.named(own.offsets), strict=True
        ):
            key = f"{self._traits[effect].name}.{own.names[cause]}[{own.names[cause]}]"
            self._truth[name] = self._truth.setdefault(key, truth[name])

    def _draw_weights(self, trait: Trait, rng: np.random.Generator) -> np.ndarray:
        nu, rows = self._truth.get(f"nu[{trait.name}]"), len(self._rows)
        return (
            np.ones(rows)
            if not nu
            else rng.gamma(nu / 2, 2 / nu, rows)
            if trait.tails == "t"
            else rng.beta(nu, 1, rows)
        )

    def observe(self) -> np.ndarray:
        """Returns the rows that no record can stand for."""
        problem, names, records = self._problem, self._problem.model.names, self._problem.records
        paths, residual = problem.design.residuals.patterns.paths, problem.parameters.matrices[-1]
        slopes, own = forms.regress(matrix_of([c.name for c in residual.components], self._truth), paths)
        errors, impossible = np.linalg.cholesky(own) @ self.normals, np.zeros(len(records), bool)
        needs = {at: {names.index(c) for c in trait.columns[1:] if c in names} for at, trait in enumerate(self._traits)}
        needs = {at: own | {cause for cause, effect in paths if effect == at} for at, own in needs.items()}
        for at in graphlib.TopologicalSorter(needs).static_order():
            trait, seen = self._traits[at], records.observed[at]
            errors[at] /= (
                np.sqrt(np.nan_to_num(records.table[trait.mean_of].numbers(), nan=1).clip(1e-9)) if trait.mean_of else 1
            )
            errors[at] += sum(
                slope * errors[cause] for slope, (cause, effect) in zip(slopes, paths, strict=True) if effect == at
            )
            mean, deviation, component = self._moments(at, records)
            latent = mean + deviation * errors[at]
            is_measured = not (trait.is_transformed or at in records.hidden)
            if is_measured and any(other.mean_of == trait.name for other in self._traits):
                latent = np.maximum(np.round(latent), 1)  # it counts items
                errors[at] = (latent - mean) / deviation
            values = self._recorded(at, latent)
            impossible |= seen & pd.isna(values)
            self._columns[trait.name] = np.where(seen & ~impossible, values, np.array(None))
            if any(at in own for own in needs.values()):
                records = _holding(records, trait.name, np.where(seen & impossible, 1, self._columns[trait.name]))
            own_rows = {"row": self._rows + 1, "trait": trait.name, "liability": latent, "weight": self._weights[at]}
            self._latent[at] = pd.DataFrame(own_rows | {"membership": component + 1})[seen]
        return impossible

    def _moments(self, at: int, records: Records) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each record's mean, the multiplier of its error, and its component."""
        trait, truth, seen, rows = self._traits[at], self._truth, records.observed[at], len(records)
        name, family = trait.name, self._problem.families[at].arrays
        fixed = fixed_part(named_terms(trait.terms.fixed, records, name), truth, rows)
        mean = fixed - fixed[seen].mean() + truth.setdefault(f"mean[{name}]", float(fixed[seen].mean()))
        logs = {key: np.log(value) for key, value in truth.items() if key.startswith("ratio[")}
        from_origins = counted_from(self._problem.families[at].variance.origins, records)
        log_variance = fixed_part(named_terms(trait.variance_terms.fixed, from_origins, name, "ratio"), logs, rows)
        variance = np.exp(log_variance + self._random.by_row(at, LOGVAR, records)) / self._weights[at]
        for values, cell in zip(self._scalings[at].values(), family.scalings, strict=True):
            variance *= values[cell]
        component = self._components(at, records)
        for k in range(trait.mixed) if trait.mixed > 1 else ():
            mean += (component == k) * (
                truth.get(f"shift[{name}.{k + 1}]", 0) + self._random.by_row(at, str(k + 1), records)
            )
            variance[component == k] *= truth.get(f"ratio[{name}.{k + 1}]", 1)
        deviation = np.sqrt(variance / np.where(seen, records.weight[at], 1))
        return np.nan_to_num(mean + self._random.by_row(at, "", records)), deviation, component

    def _components(self, at: int, records: Records) -> np.ndarray:
        trait, truth, seen = self._traits[at], self._truth, records.observed[at]
        fixed = fixed_part(
            named_terms(trait.membership_terms.fixed, records, trait.name, MEMBERSHIP), truth, len(records)
        )
        liability = fixed + self._random.by_row(at, MEMBERSHIP, records) + self._choices[at]
        shares = np.cumsum([truth[f"proportion[{trait.name}.{k}]"] for k in range(1, trait.mixed)])
        spread = np.sqrt(1 + fixed[seen].var() + _membership_variance(self._problem, at, truth))
        return np.searchsorted(fixed[seen].mean() + spread * special.ndtri(shares), liability)

    def _recorded(self, at: int, latent: np.ndarray) -> np.ndarray:
        trait, values = self._traits[at], self._problem.records.outcomes[at].recorded(latent, self._truth, self._rng)
        if not trait.censored:
            return values
        low, high = self._limits(at)
        self._columns[trait.censored] = np.select([values < low, values > high], ["left", "right"], "")
        return values.clip(low, high)

    def _limits(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """A record that the design has as censored keeps its limit."""
        name, records = self._traits[at].name, self._problem.records
        given = self._data[name].to_numpy()[self._rows] if name in self._data else np.zeros(len(records))
        own = Column.from_values(name, records.table.origin, given).where(records.censoring[at] != 0).numbers()
        low, high = self._truth.get(f"lowest[{name}]", -np.inf), self._truth.get(f"highest[{name}]", np.inf)
        return np.where(records.censoring[at] < 0, own, low), np.where(records.censoring[at] > 0, own, high)

    def result(self, pedigree: pd.DataFrame | None) -> Simulated:
        data = self._data.assign(
            **{name: pd.Series(own, self._rows).infer_objects() for name, own in self._columns.items()}
        )
        tables = list(self._random.tables())
        others = [own for is_genetic, own in tables if not is_genetic]
        for labelled, scalings in zip(self._problem.families, self._scalings, strict=True):
            for group, levels in labelled.scalings.items():
                others.append(pd.DataFrame({f"{labelled.trait.name}.scaling.{group}": scalings[group]}, levels))
        long = [own.rename_axis("level").reset_index().melt("level", var_name="component") for own in others]
        effects = pd.concat(long or [pd.DataFrame(columns=["component", "level", "value"])])[
            ["component", "level", "value"]
        ]
        merit = next((own for is_genetic, own in tables if is_genetic), pd.DataFrame()).rename_axis("id")
        liabilities = pd.concat(self._latent[at] for at in sorted(self._latent)).sort_values("row", kind="stable")
        return Simulated(data, pedigree, self._truth, merit, effects, liabilities)


def _membership_variance(problem: Problem, at: int, truth: Truth) -> float:
    covariances = [matrix_of([c.name for c in term.matrix.components], truth) for term in problem.terms]
    return float(split(problem.terms, at, [MEMBERSHIP], problem.records, None).of(covariances).get("total", 0))


def _holding(records: Records, name: str, values: np.ndarray) -> Records:
    """With a new column, which other traits may read."""
    column = Column.from_values(name, records.table.origin, values)
    read = {variable: read_variable(variable, column) for variable in records.variables if variable.column == name}
    table = replace(records.table, columns=records.table.columns | {name: column})
    return replace(records, table=table, variables=records.variables | read)
