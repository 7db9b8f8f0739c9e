"""The expected response to one generation of selection on an index, per unit of selection intensity.

The index is H = w′a, for breeding values a ~ N(0, G). Candidates that are chosen by some criterion I, with intensity i,
have breeding values that are i cov(a, I) / sd(I) above the mean of all candidates (Hazel 1943).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxgen.design.covariances.components import dotted, reported_components
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import split_variance
from jaxgen.estimands.parameters.named import NamedValues
from jaxgen.estimands.publishing import selection_indices
from jaxgen.records.records import Records
from jaxgen.spec.model import Model, is_segregation
from jaxgen.spec.trait import MEAN

RESPONSE = "response"
OWN_RESPONSE = "response_own"

_RELATIONSHIP_TO_CANDIDATE = {"animal": 1.0, "maternal": 0.5}  # of the animal behind each effect on its own record


@dataclass(frozen=True)
class OwnRecords:
    """A candidate's own record of each trait.

    For each covariance matrix, `incidence` says which components enter which record, and `relationships` how related
    the levels are through which each two components do so. `to_candidate` relates the genetic ones to the candidate.
    """

    incidence: list[np.ndarray]
    relationships: list[np.ndarray]
    to_candidate: np.ndarray

    @classmethod
    def of(
        cls,
        matrices: list[CovarianceMatrix],
        terms: list[LabelledTerm],
        families: list[LabelledFamily],
        records: Records,
    ) -> Self | None:
        """None unless this is an ordinary animal model, in which some animal has a record of every trait."""
        genetic = [term.matrix.components for term in terms if term.is_genetic]
        if len(genetic) != 1 or not records.observed.all(axis=0).any():
            return None
        if not all(_is_ordinary(trait, family, terms, records) for trait, family in enumerate(families)):
            return None

        incidence = []
        relationships = []
        for matrix in matrices:
            traits = np.array([component.trait for component in matrix.components])
            roles = np.array([component.role for component in matrix.components])
            incidence.append(1.0 * (np.arange(len(families))[:, None] == traits))
            relationships.append(np.where(roles[:, None] == roles, 1, _RELATIONSHIP_TO_CANDIDATE["maternal"]))
        return cls(incidence, relationships, np.array([_RELATIONSHIP_TO_CANDIDATE[each.role] for each in genetic[0]]))

    def predicted(self, covariances: list[np.ndarray], genetic: int) -> np.ndarray:
        """C′P⁻¹C, the covariance matrix of the breeding values' predictions. C is cov(y, a), and P is var(y)."""
        by_matrix = zip(self.incidence, covariances, self.relationships, strict=True)
        phenotypic = sum(enters @ (covariance * related) @ enters.T for enters, covariance, related in by_matrix)
        with_records = (self.incidence[genetic] * self.to_candidate) @ covariances[genetic]
        return with_records.mT @ np.linalg.solve(phenotypic, with_records)


def _is_ordinary(trait: int, family: LabelledFamily, terms: list[LabelledTerm], records: Records) -> bool:
    """Whether a record is the plain sum of one effect of each component, and one of these is the animal's own."""
    has_other_traits = set(family.trait.columns[1:]) & {outcome.trait.name for outcome in records.outcomes}
    if not family.arrays.is_plain or has_other_traits:
        return False
    weights = split_variance(terms, trait, [MEAN], records, None).total
    genetic_roles = set()
    for term_index, term in enumerate(terms):
        for index, component in enumerate(term.matrix.components):
            if component.trait != trait:
                continue
            if component.slope or not np.isclose(weights[term_index][index, index], 1):
                return False
            if term.is_genetic:
                genetic_roles.add(component.role)
    return "animal" in genetic_roles and genetic_roles <= set(_RELATIONSHIP_TO_CANDIDATE)


@dataclass(frozen=True)
class SelectionResponse:
    """The responses to each of the `indices`, within each of the genetic matrices, of which each breed has one.

    `sources` names the breed of each, by its index. `components` holds the weights of all that is published on a
    matrix's components, with the indices last.
    """

    indices: list[str]
    components: dict[str, np.ndarray]
    sources: dict[int, str]
    own_records: OwnRecords | None

    @classmethod
    def of(
        cls,
        model: Model,
        matrices: list[CovarianceMatrix],
        terms: list[LabelledTerm],
        families: list[LabelledFamily],
        records: Records,
    ) -> Self:
        genetic = {index: term.matrix.components for index, term in enumerate(terms) if term.is_genetic}
        if not genetic or not model.publish.index:
            return cls([], {}, {}, None)
        components = reported_components(next(iter(genetic.values())), model.names)
        components |= selection_indices(model, components)
        sources = {index: of_term[0].source for index, of_term in genetic.items()}
        of_breeds = {index: source for index, source in sources.items() if not is_segregation(source)}
        return cls(list(model.publish.index), components, of_breeds, OwnRecords.of(matrices, terms, families, records))

    def __call__(self, covariances: list[np.ndarray]) -> NamedValues:
        """`response` is to selection on H itself, and `response_own` on its best prediction from own records."""
        named = NamedValues()
        for genetic, source in self.sources.items():
            named |= self._responses(RESPONSE, covariances[genetic], source)
            if self.own_records is not None:
                named |= self._responses(OWN_RESPONSE, self.own_records.predicted(covariances, genetic), source)
        return named

    def _responses(self, kind: str, of_predictions: np.ndarray, source: str) -> Iterator[tuple[str, np.ndarray]]:
        """For I = w′â, where the predictions â have cov(a, â) = var(â), which is `of_predictions`."""
        for index in self.indices:
            with_criterion = of_predictions @ self.components[index]
            criterion_sd = np.sqrt(np.maximum(with_criterion @ self.components[index], np.finfo(float).tiny))
            yield f"{kind}[{dotted(index, source)}]", criterion_sd
            for name, weights in self.components.items():
                if name != index:
                    yield f"{kind}[{dotted(index, source)},{name}]", with_criterion @ weights / criterion_sd
