"""The tables of a fit, in the user's units and under the user's labels."""

import numpy as np
import pandas as pd

from jaxgen.design.parameters import Named
from jaxgen.design.problem import Problem
from jaxgen.design.random import GENETIC
from jaxgen.results.files import column_type
from jaxgen.sampler.diagnostics import diagnose, standard_error
from jaxgen.sampler.run import Run


def summary_table(parameters: Named) -> pd.DataFrame:
    """A known parameter has no ESS and no R-hat."""
    columns = ["parameter", "mean", "sd", "q2.5", "median", "q97.5", "mode", "mcse", "ess_bulk", "ess_tail", "rhat"]
    rows = [(name, *_moments(draws), *np.ravel(diagnose(draws[None]))) for name, draws in parameters.items()]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[1:], float))


def _moments(draws: np.ndarray) -> tuple[float, ...]:
    if draws.min() == draws.max():
        return draws.min(), 0, *[draws.min()] * 4, 0
    if np.isfinite(draws).all():
        quantiles = np.quantile(draws, [0.025, 0.5, 0.975])
        return draws.mean(), draws.std(ddof=1), *quantiles, _mode(draws.ravel()), *standard_error(draws[None])
    quantiles = np.quantile(draws, [0.025, 0.5, 0.975], method="nearest")
    return np.inf, np.inf, *quantiles, _mode(draws[np.isfinite(draws)]), np.inf


def _mode(draws: np.ndarray) -> float:
    """The peak of a kernel density estimate, reflected at the ends so that a mode on a boundary is found."""
    low, quartile, median, upper_quartile, high = np.quantile(draws, [0, 0.25, 0.5, 0.75, 1])
    spread = min(draws.std(), (upper_quartile - quartile) / 1.34)
    if spread <= 1e-9 * abs(median):
        return median
    counts, edges = np.histogram(draws, 512, (max(low, median - 8 * spread), min(high, median + 8 * spread)))
    bandwidth = spread * len(draws) ** (-1 / 7) / (edges[1] - edges[0])
    kernel = np.exp(-0.5 * (np.arange(-256, 257) / bandwidth) ** 2)
    peak = np.convolve(np.pad(counts, 256, mode="symmetric"), kernel, mode="valid").argmax()
    return (edges[peak] + edges[peak + 1]) / 2


class Tables:
    def __init__(self, problem: Problem, run: Run) -> None:
        self._problem, self._run = problem, run
        self._effects, self._averages = run.moments.effects(), run.moments.averages()
        self._genetic = [at for at, term in enumerate(problem.terms) if term.matrix.name == GENETIC]

    def _by_level(self, at: int) -> pd.DataFrame:
        levels, components = self._problem.terms[at].levels, np.array(self._problem.reporting.components[at], object)
        mean, sd, mcse = (moment.random[at][:, : len(levels)].ravel() for moment in self._effects)
        labels = {"component": np.repeat(components, len(levels)), "level": np.tile(levels, len(components))}
        return pd.DataFrame(labels | {"mean": mean, "sd": sd, "mcse": mcse})

    def breeding_values(self) -> pd.DataFrame:
        columns, pedigree = ["id", "component", "mean", "sd", "reliability", "mcse"], self._problem.pedigree
        if pedigree is None:
            return _empty(columns)
        (at,) = self._genetic
        table = self._by_level(at).rename(columns={"level": "id"})
        variances = [self._run.parameters[f"var[{name}]"].mean() for name in self._problem.reporting.components[at]]
        prior = np.outer(variances, 1 + pedigree.inbreeding[: len(pedigree.ids)]).ravel()
        return table.assign(reliability=np.maximum(1 - table["sd"] ** 2 / prior, 0))[columns]

    def animals(self) -> pd.DataFrame:
        """Progeny are recorded offspring: animals of the pedigree that have records, or records that name the sire."""
        if (pedigree := self._problem.pedigree) is None:
            return _empty(["id", "inbreeding", "progeny"])
        term, size = self._problem.terms[self._genetic[0]], len(pedigree) + 1
        links = {c.role: link for c, link in zip(term.matrix.components, term.term.links, strict=True)}
        by_row = {
            role: np.append(term.held, -1)[term.term.levels[at][term.term.grouping.cell]] for role, at in links.items()
        }
        if "animal" in links:
            recorded = np.unique(by_row["animal"][by_row["animal"] >= 0])
            sire, dam = pedigree.parents[:, recorded]
            parents = [sire, dam[(dam != sire) & (pedigree.second == "dam")]]
        else:
            parents = [by_row[role] for role in ("sire", "maternal") if role in links]
        progeny = np.bincount(np.concatenate([[-1], *parents]) + 1, minlength=size)
        named = len(pedigree.ids)
        return pd.DataFrame(
            {"id": pedigree.ids, "inbreeding": pedigree.inbreeding[:named], "progeny": progeny[1 : named + 1]}
        )

    def probabilities(self) -> pd.DataFrame:
        problem, tables = self._problem, []
        for trait, chances in problem.reporting.report.chances.items():
            ids, categories = problem.terms[chances.term].levels, problem.records.categories[trait]
            components = [problem.reporting.components[chances.term][k] for k in chances.components]
            shares = np.diff(self._averages.cumulative[trait][..., : len(ids)], axis=0, prepend=0, append=1)
            index = pd.MultiIndex.from_product([components, ids, categories], names=["component", "id", "category"])
            tables.append(index.to_frame(index=False).assign(probability=np.moveaxis(shares, 0, -1).ravel().clip(0)))
        columns = ["id", "component", "category", "probability"]
        return pd.concat(tables, ignore_index=True)[columns] if tables else _empty(columns)

    def effects(self) -> pd.DataFrame:
        problem, (mean, sd, _) = self._problem, self._effects
        tables = [problem.reporting.fixed.assign(mean=problem.reporting.fixed["offset"] + mean.fixed, sd=sd.fixed)]
        tables += [self._by_level(at) for at in range(len(problem.terms)) if at not in self._genetic]
        for family, means, sds in zip(problem.families, mean.scalings, sd.scalings, strict=True):
            for (group, levels), *own in zip(family.scalings.items(), means, sds, strict=True):
                name = f"{family.trait.name}.scaling.{group}"
                tables.append(pd.DataFrame({"component": name, "level": levels, "mean": own[0], "sd": own[1]}))
        return pd.concat([table[["component", "level", "mean", "sd"]] for table in tables], ignore_index=True)

    def records(self, pointwise: dict[str, np.ndarray]) -> pd.DataFrame:
        """One row stands for all the records that an input row counts."""
        problem, records, errors = self._problem, self._problem.records, self._averages.errors
        _, first, which = np.unique(records.input_rows, return_index=True, return_inverse=True)
        merged = lambda values: np.array([np.bincount(which, own) for own in values]) / np.bincount(which)  # noqa: E731
        row, trait = np.nonzero(records.observed[:, first].T)
        is_ordinal = np.isin(trait, list(records.categories))
        observed, unit = records.response[trait, first[row]] + is_ordinal, records.units[trait]

        hidden = [
            np.zeros(len(records)) if own.latent is None else own.latent - y
            for own, y in zip(errors.traits, problem.design.response, strict=True)
        ]
        weights = [self._averages.weights.get(at, np.ones(len(records))) for at in range(len(hidden))]
        residual = merged(errors.residual)[trait, row] * unit
        columns = {
            "row": records.input_rows[first[row]],
            "trait": np.array([own.name for own in problem.model.trait], object)[trait],
            "observed": observed,
            "kind": np.array(["exact", "right", "category", "left"], object)[
                records.sides[trait, first[row]] + 2 * is_ordinal
            ],
            "count": np.bincount(which, records.count)[row].astype(int),
            "fitted": observed * ~is_ordinal + merged(hidden)[trait, row] * unit - residual,
            "residual": residual,
            "outlier_weight": merged(weights)[trait, row],
        }
        return pd.DataFrame(columns | {name: values[trait, first[row]] for name, values in pointwise.items()})


def _empty(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=column_type(name)) for name in columns})
