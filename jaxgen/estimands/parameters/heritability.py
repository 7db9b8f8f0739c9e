"""A trait's heritabilities, and the other parameters that draw on all of its variances."""

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.parameters.named import NamedValues
from jaxgen.estimands.parameters.record_variances import RecordVariances, record_variances
from jaxgen.estimands.parameters.zero_share import ZeroShare
from jaxgen.families.modifiers.mixture_parameters import proportions, variance_ratios
from jaxgen.families.modifiers.zeros import share_name
from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.model.covariances import forms
from jaxgen.parameters.values import ParameterValues
from jaxgen.records.records import Records
from jaxgen.spec.model import RESIDUAL

_Variances = dict[str, np.ndarray]
"""A record's variances, under the names of the fields of `VarianceSplit`, and under `RESIDUAL` if that is finite."""


class Heritability:
    """Gives one trait's heritabilities, repeatabilities and the like, for each kind of record.

    `paths` are the recursive paths between the traits' residuals.
    """

    def __init__(
        self,
        trait_index: int,
        family: LabelledFamily,
        terms: list[LabelledTerm],
        records: Records,
        breeds: Breeds | None,
        paths: forms.Pairs,
    ) -> None:
        self._trait_index = trait_index
        self._family = family
        self._paths = paths
        self._kinds = record_variances(trait_index, family, terms, records, breeds)
        self._all_records = self._kinds[0]
        self._zero_share = (
            ZeroShare(family.membership.columns[:, records.observed[trait_index]]) if family.trait.zeros else None
        )

        # By trait, the number of items of which a quoted record is the mean.
        self._items = np.ones(len(records.items))
        average_items = np.mean(records.items[trait_index], where=records.observed[trait_index])
        self._items[trait_index] = family.trait.h2_at or average_items

    def __call__(self, covariances: list[np.ndarray], parameters: ParameterValues) -> NamedValues:
        """The covariance matrices are in the user's units, the residual's last. `parameters` are the family's."""
        named = self._mixture_parameters(covariances, parameters)
        if self._family.power is not None:
            multiplier = np.exp(parameters.variance @ self._family.variance.classes[""])
            named[f"average_variance[{self._family.trait.name}]"] = self._residual(covariances[-1]) * multiplier
        for kind in self._kinds:
            named |= self._quoted_for(kind, covariances, parameters)
        return named

    def _mixture_parameters(self, covariances: list[np.ndarray], parameters: ParameterValues) -> NamedValues:
        """The proportions of components or of extra zeros, components' residual variances, and that liability's h²."""
        trait = self._family.trait
        named = NamedValues()
        if trait.mixture_size > 1:
            for number, proportion in enumerate(_proportions(self._all_records, covariances, parameters), 1):
                named[f"proportion[{trait.name}.{number}]"] = proportion
        if RESIDUAL in trait.by_component:
            first_variance = covariances[-1][..., self._trait_index, self._trait_index]
            for number, ratio in enumerate(variance_ratios(parameters)[1:], 2):
                named[f"var[{trait.name}.{number}.{RESIDUAL}]"] = first_variance * ratio
        membership = self._all_records.membership.random.of(covariances)
        if self._zero_share is not None:
            named[share_name(trait.name)] = self._zero_share(parameters, membership.get("total", 0.0))
        if "direct" in membership:
            named[f"h2[{trait.name}.{trait.membership_part}]"] = membership["direct"] / (1 + membership["total"])
        return named

    def _quoted_for(
        self, kind: RecordVariances, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> NamedValues:
        """The parameters of one kind of record. A mixture's are pooled, and for all records also given by component."""
        name = self._family.trait.name
        components = self._by_component(kind, covariances, parameters)
        is_mixture = len(components) > 1
        if is_mixture:
            shares = _proportions(kind, covariances, parameters)
            variances = _pooled(components, shares, self._family.shifts(parameters))
        else:
            variances = components[0]

        is_all_records = kind is self._all_records
        named = _quoted(name + kind.label, variances, kind.in_full, with_correlation=kind.in_full or is_all_records)
        if is_mixture and is_all_records:
            for number, within_component in enumerate(components, 1):
                named |= _quoted(f"{name}.{number}", within_component, in_full=True, with_correlation=True)
        return named

    def _by_component(
        self, kind: RecordVariances, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> list[_Variances]:
        """The variances within each component of a mixture. Any other trait has one component."""
        components = [{"total": np.zeros(())} | random.of(covariances) for random in kind.by_component]
        tails_factor = self._family.error_variance(parameters)
        if tails_factor is None:  # the residual variance is infinite
            return components

        lognormal_mean = np.exp(kind.logvar.of(covariances).get("total", 0) / 2)
        residual = self._residual(covariances[-1]) * kind.strata.multiplier(parameters) * lognormal_mean * tails_factor
        for variances, ratio in zip(components, variance_ratios(parameters), strict=True):
            variances[RESIDUAL] = residual * ratio
        return components

    def _residual(self, covariance: np.ndarray) -> np.ndarray:
        """The trait's entry of R. In a mean of several items, the part that no path explains has shrunk."""
        if self._family.trait.mean_of:
            covariance = forms.shrunk(covariance, self._paths, self._items**-0.5)
        return covariance[..., self._trait_index, self._trait_index]


def _proportions(kind: RecordVariances, covariances: list[np.ndarray], parameters: ParameterValues) -> list[np.ndarray]:
    """The proportions of a mixture's components among one kind of record."""
    random, mean, root = kind.membership
    cuts = parameters.cuts - (parameters.membership @ mean)[..., None]
    within_kind = parameters.replace(cuts=cuts, membership=parameters.membership @ root)
    return proportions(within_kind, random.of(covariances).get("total", 0.0))


def _pooled(components: list[_Variances], shares: list[np.ndarray], shifts: list[np.ndarray]) -> _Variances:
    """The variances averaged over a mixture's components.

    The distances between the components count as residual (Gianola et al. 2006).
    """
    pooled = {}
    for name in components[0]:
        weighted = [share * variances[name] for share, variances in zip(shares, components, strict=True)]
        pooled[name] = np.sum(weighted, axis=0)
    if RESIDUAL in pooled:
        mean_shift = (np.array(shares) * np.array(shifts)).sum(axis=0)
        mean_squared_shift = (np.array(shares) * np.array(shifts) ** 2).sum(axis=0)
        pooled[RESIDUAL] = pooled[RESIDUAL] + mean_squared_shift - mean_shift**2
    return pooled


def _quoted(label: str, variances: _Variances, in_full: bool, with_correlation: bool) -> NamedValues:
    """The ratios that these variances allow, and `in_full` the genetic, residual and phenotypic variances too."""
    named = NamedValues()
    if with_correlation and "between" in variances:
        product_of_sds = np.sqrt(variances["direct"] * variances["maternal"])
        named[f"cor_direct_maternal[{label}]"] = variances["between"] / product_of_sds
    if in_full and "direct" in variances:
        named[f"genetic_variance[{label}]"] = variances["direct"]
    if RESIDUAL not in variances:
        return named

    phenotypic = variances["total"] + variances[RESIDUAL]
    if in_full:
        named[f"residual_variance[{label}]"] = variances[RESIDUAL]
        named[f"phenotypic_variance[{label}]"] = phenotypic
    if "direct" in variances:
        named[f"h2[{label}]"] = variances["direct"] / phenotypic
    if "maternal" in variances:
        named[f"h2_maternal[{label}]"] = variances["maternal"] / phenotypic
    if "heritable" in variances:
        named[f"T2[{label}]"] = variances["heritable"] / phenotypic
    if "dominance" in variances:
        named[f"d2[{label}]"] = variances["dominance"] / phenotypic
    if "direct" in variances and "permanent" in variances:
        lasting = variances["direct"] + variances["permanent"] + variances.get("dominance", 0)
        named[f"repeatability[{label}]"] = lasting / phenotypic
    return named
