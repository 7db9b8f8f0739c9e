"""The tables of a fit's effects, in the user's units and under the user's labels."""

import numpy as np
import pandas as pd

from jaxgen.estimands.effects.report import Averages, ReportedEffects
from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.io.text.labels import as_labels, joined
from jaxgen.problem.problem import Problem
from jaxgen.results.storage.files import empty_table
from jaxgen.results.tables.scales import Scales

_MOMENTS = ("mean", "sd", "mcse")


class EffectTables:
    """`effects` holds their means, SDs and Monte Carlo errors."""

    def __init__(
        self,
        problem: Problem,
        effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects],
        parameters: NamedValues,
    ) -> None:
        self._problem, self._effects, self._parameters = problem, effects, parameters
        self._scales, self._random = Scales(problem, parameters), problem.reporting.random
        self._genetic = next((at for at, own in enumerate(self._random) if own.first.is_genetic), None)

    def _table(self, at: int, levels: pd.Index, moments: list[np.ndarray], suffix: str = "") -> pd.DataFrame:
        """From moments by component and level."""
        reported = self._random[at]
        components = as_labels([name + suffix for name in reported.components])
        scales = reported.scales(self._scales.factors)[:, None]
        columns = {
            "component": components.repeat(len(levels)),
            "level": as_labels(joined(*[levels] * len(components))),
        }
        columns |= {name: (moment * scales).ravel() for name, moment in zip(_MOMENTS, moments, strict=True)}
        return pd.DataFrame(columns, copy=False)

    def _named(self, at: int) -> pd.DataFrame:
        levels = self._random[at].first.levels
        return self._table(at, levels, [moment.random[at][:, : len(levels)] for moment in self._effects])

    def breeding_values(self) -> pd.DataFrame:
        columns = ["id", "component", "mean", "sd", "reliability", "mcse"]
        if self._genetic is None:
            return empty_table(columns)
        table, prior = self._named(self._genetic).rename(columns={"level": "id"}), self._prior_variances(self._genetic)
        share = np.divide(self._prediction_errors(self._genetic) ** 2, prior, out=np.ones(len(prior)), where=prior != 0)
        return table.assign(reliability=np.maximum(1 - share, 0))[columns]

    def _prediction_errors(self, at: int) -> np.ndarray:
        """By component and animal. They owe nothing to the choice of a base, or to the groups' common level."""
        sd = self._effects[1]
        reported = self._random[at]
        errors = sd.comparable[0] if sd.comparable else sd.random[at]
        return (errors[:, : len(reported.first.levels)] * reported.scales(self._scales.factors)[:, None]).ravel()

    def _prior_variances(self, at: int) -> np.ndarray:
        """By component and animal, at the variances' posterior means."""
        total = np.zeros(1)
        means = {name: float(np.mean(draws)) for name, draws in self._parameters.items()}
        for term in self._random[at].terms.values():
            diagonal = term.relationship_at(means).variances()
            variances = []
            for name, weights in self._random[at].components.items():
                component = term.matrix.components[abs(weights).argmax()]
                draws = self._parameters[f"var[{'.'.join(filter(None, (name, component.source)))}]"]
                variances.append(
                    np.mean(draws * self._scales.from_own_scales(component.trait) ** (2 * component.is_on_mean))
                )
            total = total + np.outer(variances, diagonal[: len(term.levels)]).ravel()
        return total

    def trend(self) -> pd.DataFrame:
        columns, cohorts = ["component", "level", "animals", "mean", "sd"], self._problem.reporting.cohorts
        if self._genetic is None or cohorts is None:
            return empty_table(columns)
        table = self._table(self._genetic, as_labels(cohorts["level"]), [moment.trend[0] for moment in self._effects])
        return table.assign(animals=np.resize(cohorts["animals"], len(table)))[columns]

    def probabilities(self, averages: Averages) -> pd.DataFrame:
        problem, tables = self._problem, []
        for trait, category_probabilities in problem.reporting.report.category_probabilities.items():
            own, categories = self._random[category_probabilities.report], problem.records.categories[trait]
            ids, components = own.first.levels, [list(own.components)[k] for k in category_probabilities.components]
            shares = np.diff(averages.cumulative[trait][..., : len(ids)], axis=0, prepend=0, append=1)
            probabilities = np.moveaxis(shares, 0, -1)
            component, animal, category = np.indices(probabilities.shape, np.int32).reshape(3, -1)
            table = {
                "id": ids[animal],
                "component": as_labels(components)[component],
                "category": as_labels(categories)[category],
                "probability": probabilities.ravel().clip(0),
            }
            tables.append(pd.DataFrame(table, copy=False))
        columns = ["id", "component", "category", "probability"]
        return pd.concat(tables, ignore_index=True)[columns] if tables else empty_table(columns)

    def effects(self) -> pd.DataFrame:
        (mean, sd, _), tables = self._effects, [self._fixed()]
        for at, own in enumerate(self._random):
            if not own.first.is_genetic:
                tables.append(self._named(at))
            elif groups := own.first.groups:
                moments = [moment.random[at][:, -len(groups) :] for moment in self._effects]
                tables.append(self._table(at, as_labels(groups), moments, ".group"))
        if self._genetic is not None and mean.base:
            tables.append(self._rest_of_base(self._genetic))
        for family, means, sds in zip(self._problem.families, mean.scalings, sd.scalings, strict=True):
            for (group, levels), *moments in zip(family.scalings.items(), means, sds, strict=True):
                name = f"{family.trait.name}.scaling.{group}"
                tables.append(pd.DataFrame({"component": name, "level": levels, "mean": moments[0], "sd": moments[1]}))
        return pd.concat([table[["component", "level", "mean", "sd"]] for table in tables], ignore_index=True)

    def _rest_of_base(self, at: int) -> pd.DataFrame:
        """The base's means in the components that no fixed effect can stand for."""
        base_to_fixed = self._problem.reporting.base_to_fixed
        assert base_to_fixed is not None
        table = self._table(at, as_labels(["base"]), [moment.base[0][:, None] for moment in self._effects], ".base")
        components = np.arange(len(self._random[at].first.matrix.components))
        return table.iloc[np.setdiff1d(components, base_to_fixed.indices)]

    def _fixed(self) -> pd.DataFrame:
        fixed, (mean, sd, _), scales = self._problem.fixed, self._effects, self._scales
        table, matrix, _ = fixed.contrasts
        factors, origins = scales.factors[table["trait"].to_numpy(int)], np.zeros(len(table))
        for trait in scales.powers:
            origins += (
                scales.origins[trait] * (matrix @ fixed.constant(trait)).round(9) / self._problem.records.units[trait]
            )
        return table.assign(mean=origins + factors * (table["offset"] + mean.fixed), sd=factors * sd.fixed)
