"""A trait's heritabilities, and the other parameters that draw on all of its variances."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.submodel_terms import SubmodelTerms
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import Split, permanent_terms, split
from jaxgen.estimands.parameters.settings import Setting, Settings
from jaxgen.families.modifiers.mixture_parameters import proportions, variance_ratios
from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.model.covariances import forms
from jaxgen.parameters.values import ParameterValues
from jaxgen.records.records import Records
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

NamedValues = dict[str, np.ndarray]


_MOST_STRATA = 256  # of records, within which the residual variance is averaged on the log scale


class _Strata(NamedTuple):
    """Some records, as rows of `variance`. `shares` are those of their number, over their weights if these count."""

    rows: np.ndarray
    shares: np.ndarray

    def multiplier(self, parameters: ParameterValues) -> np.ndarray:
        return np.exp(parameters.variance @ self.rows.T) @ self.shares


class _Membership(NamedTuple):
    """The variance of the random effects on membership, and the mean and a root of the variance of its columns."""

    random: Split
    mean: np.ndarray
    root: np.ndarray


class _Record(NamedTuple):
    """One kind of record: its mean's variances in each component, its log variance's, and its residual classes."""

    label: str
    by_component: list[Split]
    logvar: Split
    strata: _Strata
    membership: _Membership
    in_full: bool


class Heritability:
    def __init__(
        self,
        at: int,
        family: LabelledFamily,
        terms: list[LabelledTerm],
        records: Records,
        breeds: Breeds | None,
        paths: forms.Pairs,
    ) -> None:
        trait = family.trait
        self._at = at
        self._family = family
        self._paths = paths
        self._items = np.ones(len(records.items))
        self._items[at] = trait.h2_at or np.mean(records.items[at], where=records.observed[at])
        settings = Settings(at, trait, terms, records)
        permanent = permanent_terms(terms, at, records)

        def record(setting: Setting, in_full: bool) -> _Record:
            def of_parts(*parts: str) -> Split:
                return split(terms, at, parts, setting.records, setting.sources, setting.rows, permanent)

            def columns(side: SubmodelTerms) -> np.ndarray:
                return (side.columns if setting.records is records else side.columns_at(setting.records))[
                    :, setting.rows
                ]

            weights = records.weight[at, setting.rows] if settings.weights_follow_slopes else None
            strata = _stratify(columns(family.variance), weights, settings.residual_follows_slopes)
            membership = _Membership(of_parts(MEMBERSHIP), *_mean_and_root(columns(family.membership)))
            by_component = [of_parts("", str(k + 1)) for k in range(trait.mixed)]
            return _Record(setting.label, by_component, of_parts(LOGVAR), strata, membership, in_full)

        classes = [Setting(label, records, rows) for label, rows in family.variance.class_rows(records)]
        self._records = [record(setting, in_full=False) for setting in (settings.whole, *classes)]
        self._records += [record(setting, in_full=True) for setting in settings.along_covariates()]
        if breeds:
            self._records += [record(setting, in_full=True) for setting in settings.breed_groups(breeds)]

    def __call__(self, covariances: list[np.ndarray], parameters: ParameterValues) -> NamedValues:
        """Covariance matrices are in the user's units, the residual's last."""
        family = self._family
        name = family.trait.name
        whole = self._records[0]
        named = NamedValues()
        if family.trait.mixed > 1:
            shares = self._proportions(whole, covariances, parameters)
            named |= {f"proportion[{name}.{k}]": share for k, share in enumerate(shares, 1)}
        if RESIDUAL in family.trait.by_component:
            residual = covariances[-1][..., self._at, self._at]
            ratios = enumerate(variance_ratios(parameters)[1:], 2)
            named |= {f"var[{name}.{k}.{RESIDUAL}]": residual * ratio for k, ratio in ratios}
        membership = whole.membership.random.of(covariances)
        if "direct" in membership:
            named[f"h2[{name}.{MEMBERSHIP}]"] = membership["direct"] / (1 + membership["total"])
        if family.power is not None:
            average = np.exp(parameters.variance @ family.variance.classes[""])
            named[f"average_variance[{name}]"] = self._residual(covariances[-1]) * average

        for record in self._records:
            components = self._components(record, covariances, parameters)
            if len(components) == 1:
                named |= _quoted(f"{name}{record.label}", components[0], record)
                continue
            pooled = _pooled(components, self._proportions(record, covariances, parameters), family.shifts(parameters))
            named |= _quoted(f"{name}{record.label}", pooled, record)
            if record is whole:
                for k, variances in enumerate(components, 1):
                    named |= _quoted(f"{name}.{k}", variances, record._replace(in_full=True))
        return named

    def _proportions(
        self, record: _Record, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> list[np.ndarray]:
        """Of a mixture's components, among these records."""
        random, mean, root = record.membership
        cuts = parameters.cuts - (parameters.membership @ mean)[..., None]
        among_them = parameters.replace(cuts=cuts, membership=parameters.membership @ root)
        return proportions(among_them, random.of(covariances).get("total", 0.0))

    def _residual(self, covariance: np.ndarray) -> np.ndarray:
        if self._family.trait.mean_of:
            covariance = forms.shrunk(covariance, self._paths, self._items**-0.5)
        return covariance[..., self._at, self._at]

    def _components(
        self, record: _Record, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> list[NamedValues]:
        """The variances within each. An infinite residual one is left out."""
        components = [{"total": np.zeros(())} | parts.of(covariances) for parts in record.by_component]
        if (widening := self._family.error_variance(parameters)) is None:
            return components
        of_random_effects = np.exp(record.logvar.of(covariances).get("total", 0) / 2)
        residual = self._residual(covariances[-1]) * record.strata.multiplier(parameters) * of_random_effects * widening
        ratios = variance_ratios(parameters)
        return [variances | {RESIDUAL: residual * ratio} for variances, ratio in zip(components, ratios, strict=True)]


def _stratify(columns: np.ndarray, weights: np.ndarray | None, is_arithmetic: bool) -> _Strata:
    """One stratum gives the geometric mean of the records' residual variances, and many give the arithmetic one.

    Slopes' variances are averaged arithmetically, so residual variances that go with them must be too.
    """
    count = columns.shape[1]
    if not is_arithmetic:
        return _Strata(columns.mean(axis=1)[None], np.ones(1))
    rounded = columns.round(9)
    order = np.lexsort(rounded[::-1]) if len(columns) else np.arange(count)
    starts = np.flatnonzero(np.append(True, np.diff(rounded[:, order]).any(axis=0)))
    if len(starts) > _MOST_STRATA:
        starts = np.arange(_MOST_STRATA) * count // _MOST_STRATA
    shares = np.full(count, 1 / count) if weights is None else 1 / (count * weights[order])
    totals = np.add.reduceat(shares, starts)
    return _Strata((np.add.reduceat(columns[:, order] * shares, starts, axis=1) / totals).T, totals)


def _mean_and_root(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = columns.mean(axis=1)
    deviations = columns - mean[:, None]
    variances, axes = np.linalg.eigh(deviations @ deviations.T / columns.shape[1])
    return mean, axes * np.sqrt(np.maximum(variances, 0))


def _pooled(components: list[NamedValues], shares: list[np.ndarray], shifts: list[np.ndarray]) -> NamedValues:
    """Over a mixture's components. The distances between them count as residual (Gianola et al. 2006)."""
    pooled = {
        key: np.sum([share * variances[key] for share, variances in zip(shares, components, strict=True)], axis=0)
        for key in components[0]
    }
    if RESIDUAL in pooled:
        mean, square = ((np.array(shares) * np.array(shifts) ** power).sum(axis=0) for power in (1, 2))
        pooled[RESIDUAL] = pooled[RESIDUAL] + square - mean**2
    return pooled


def _quoted(label: str, variances: NamedValues, record: _Record) -> Iterator[tuple[str, np.ndarray]]:
    if "between" in variances and (record.in_full or not record.label):
        yield (
            f"cor_direct_maternal[{label}]",
            variances["between"] / np.sqrt(variances["direct"] * variances["maternal"]),
        )
    if record.in_full and "direct" in variances:
        yield f"genetic_variance[{label}]", variances["direct"]
    if RESIDUAL not in variances:
        return
    phenotypic = variances["total"] + variances[RESIDUAL]
    if record.in_full:
        yield f"residual_variance[{label}]", variances[RESIDUAL]
        yield f"phenotypic_variance[{label}]", phenotypic
    yield from ((f"{kind}[{label}]", variances[key] / phenotypic) for kind, key in _SHARES.items() if key in variances)
    if "direct" in variances and "permanent" in variances:
        yield f"repeatability[{label}]", (variances["direct"] + variances["permanent"]) / phenotypic


_SHARES = {"h2": "direct", "h2_maternal": "maternal"}
