"""A trait's heritabilities, and the other parameters that draw on all of its variances."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgen.data.breeds import Breeds
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.design.records import Records
from jaxgen.design.settings import Setting, along_covariates, breed_groups
from jaxgen.design.variances import Split, split
from jaxgen.model import forms
from jaxgen.model.unknowns import Shape
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

Named = dict[str, np.ndarray]


class _Record(NamedTuple):
    """One kind of record: its mean's variances in each component, its log variance's, and its row of `variance`."""

    label: str
    by_component: list[Split]
    logvar: Split
    row: np.ndarray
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
        self._at, self._family, self._paths, trait = at, family, paths, family.trait
        self._items = np.ones(len(records.items))
        self._items[at] = trait.h2_at or np.mean(records.items[at], where=records.observed[at])
        self._membership = split(terms, at, [MEMBERSHIP], records, None)

        def record(setting: Setting) -> _Record:
            means = [split(terms, at, ["", str(k + 1)], *setting[1:]) for k in range(trait.mixed)]
            row = family.variance.average(setting.records)
            return _Record(setting.label, means, split(terms, at, [LOGVAR], *setting[1:]), row, bool(setting.label))

        average = record(Setting("", records))
        self._records = [average._replace(label=label, row=row) for label, row in family.variance.classes.items()]
        self._records += map(record, along_covariates(at, terms, records))
        self._records += map(record, breed_groups(at, trait, terms, records, breeds) if breeds else ())

    def __call__(self, covariances: list[np.ndarray], shape: Shape) -> Named:
        """Covariance matrices are in the user's units, the residual's last."""
        family, name, named = self._family, self._family.trait.name, Named()
        membership = self._membership.of(covariances)
        shares = family.proportions(shape, membership.get("total", 0.0))
        if family.trait.mixed > 1:
            named |= {f"proportion[{name}.{k}]": share for k, share in enumerate(shares, 1)}
        if RESIDUAL in family.trait.by_component:
            residual = covariances[-1][..., self._at, self._at]
            named |= {
                f"var[{name}.{k}.{RESIDUAL}]": residual * own for k, own in enumerate(family.ratios(shape)[1:], 2)
            }
        if "direct" in membership:
            named[f"h2[{name}.{MEMBERSHIP}]"] = membership["direct"] / (1 + membership["total"])
        if family.power is not None:
            average = np.exp(shape.variance @ self._records[0].row)
            named[f"average_variance[{name}]"] = self._residual(covariances[-1]) * average

        for record in self._records:
            components = self._components(record, covariances, shape)
            named |= _quoted(f"{name}{record.label}", _pooled(components, shares, family.shifts(shape)), record)
            for k, own in enumerate(components if len(components) > 1 and not record.label else (), 1):
                named |= _quoted(f"{name}.{k}", own, record._replace(in_full=True))
        return named

    def _residual(self, covariance: np.ndarray) -> np.ndarray:
        if self._family.trait.mean_of:
            covariance = forms.shrunk(covariance, self._paths, self._items**-0.5)
        return covariance[..., self._at, self._at]

    def _components(self, record: _Record, covariances: list[np.ndarray], shape: Shape) -> list[Named]:
        """The variances within each. An infinite residual one is left out."""
        components = [{"total": np.zeros(())} | own.of(covariances) for own in record.by_component]
        if (widening := self._family.widening(shape)) is None:
            return components
        log_multiplier = shape.variance @ record.row + record.logvar.of(covariances).get("total", 0) / 2
        residual = self._residual(covariances[-1]) * np.exp(log_multiplier) * widening
        return [
            own | {RESIDUAL: residual * ratio}
            for own, ratio in zip(components, self._family.ratios(shape), strict=True)
        ]


def _pooled(components: list[Named], shares: list[np.ndarray], shifts: list[np.ndarray]) -> Named:
    """Over a mixture's components. The distances between them count as residual (Gianola et al. 2006)."""
    if len(components) == 1:
        return components[0]
    pooled = {
        key: np.sum([p * own[key] for p, own in zip(shares, components, strict=True)], axis=0) for key in components[0]
    }
    if RESIDUAL in pooled:
        mean, square = ((np.array(shares) * np.array(shifts) ** power).sum(axis=0) for power in (1, 2))
        pooled[RESIDUAL] = pooled[RESIDUAL] + square - mean**2
    return pooled


def _quoted(label: str, variances: Named, record: _Record) -> Iterator[tuple[str, np.ndarray]]:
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
