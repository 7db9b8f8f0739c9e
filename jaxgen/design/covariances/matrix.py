"""A covariance matrix's prior or known value, in the sampler's units."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.components import Component, dotted, units
from jaxgen.design.covariances.patterns import Pattern, estimated_pattern, known_pattern
from jaxgen.design.covariances.reader import SectionReader
from jaxgen.design.covariances.structured import SingleParameters, root_of
from jaxgen.errors import listing
from jaxgen.model.covariances import priors
from jaxgen.parameters.stated import Stated
from jaxgen.spec.model import Model


@dataclass(frozen=True)
class CovarianceMatrix:
    """A covariance matrix, with either a `prior` or a `known_root`, which is its lower Cholesky factor.

    `level` is its name without any breeds, like 'genetic'. `description` puts the prior or the value in words.
    """

    level: str
    components: list[Component]
    pattern: Pattern
    prior: priors.CovariancePrior | None
    known_root: np.ndarray | None
    description: str

    @property
    def name(self) -> str:
        return dotted(self.level, self.components[0].source)

    @property
    def units(self) -> np.ndarray:
        return units(self.components)


class _Assumption(NamedTuple):
    """What is assumed of a matrix, as the last three fields of `CovarianceMatrix`."""

    prior: priors.CovariancePrior | None
    known_root: np.ndarray | None
    description: str


def resolve_matrix(
    model: Model,
    stated: Stated,
    level: str,
    components: list[Component],
    level_count: int,
    uncorrelated: Collection[tuple[int, int]] = (),
    unit_variances: Sequence[int] = (),
    is_uneven: bool = False,
) -> CovarianceMatrix:
    """The matrix named `level`, with all that the model says about it. `level_count` of its levels have records.

    The design itself sets the covariances of the `uncorrelated` pairs to 0, and the `unit_variances` to 1. A matrix
    `is_uneven` if its vectors are not all distributed alike, which rules out a plain conjugate draw.
    """
    section_name, section = model.covariance_section(level, components[0].source)
    reader = SectionReader(section_name, section, components)
    if section.known is not None:
        root, description = reader.known_root(section.known)
        pattern = known_pattern(model, level, components, uncorrelated)
        return CovarianceMatrix(level, components, pattern, None, root, description)

    zeros = reader.zeros(stated) | {frozenset(pair) for pair in uncorrelated}
    pattern = estimated_pattern(model, level, components, zeros)
    whole_prior, description = reader.whole_prior(level_count)
    shares_paths = bool(model.recursion and model.recursion.equal and pattern.paths)
    singles = SingleParameters.read(components, pattern, stated, unit_variances, shares_paths)
    _check_statements(singles, reader, stated)

    conjugate = singles.conjugate()
    if conjugate is not None and not is_uneven:
        assumption = _Assumption(conjugate, None, "as stated")
    elif singles.is_unconstrained and not is_uneven:
        assumption = _Assumption(whole_prior, None, description)
    else:
        assumption = _structured_assumption(singles, whole_prior, description, reader, stated)
    return CovarianceMatrix(level, components, pattern, *assumption)


def _check_statements(singles: SingleParameters, reader: SectionReader, stated: Stated) -> None:
    """Refuse a statement about a single parameter that conflicts with the recursion or with the matrix's prior."""
    stated_paths = [name for name in singles.stated_names() if name.startswith("lambda[")]
    if stated_paths and singles.shares_paths:
        reason = "the recursion has one λ for all levels. Remove 'equal', and set each level's."
        raise stated.problem(stated_paths[0], reason)
    with_priors = singles.names_with_priors()
    if with_priors and reader.section.prior is not None:
        raise stated.problem(with_priors[0], f"[covariance.{reader.name}] has a prior too. Keep one of the two.")


def _structured_assumption(
    singles: SingleParameters, whole_prior: priors.Conjugate, description: str, reader: SectionReader, stated: Stated
) -> _Assumption:
    """The prior of a matrix that has no conjugate draw, or its value if every one of its parameters is known."""
    prior = singles.structured(whole_prior)
    if prior is None:
        names = singles.stated_names()
        raise stated.problem(names[0], f"{listing(names)} are not possible together. Change one.")
    if not prior.form.free:
        if reader.section.prior is not None:
            raise reader.problem("prior", "all of this matrix is known, so there is nothing to estimate. Remove it.")
        return _Assumption(None, root_of(prior.form, prior.form.values), "known")

    if singles.names_with_priors():
        description = "a prior for each parameter: as stated, or else half-t SDs and uniform correlations"
    conditions = _conditions(singles.pattern, singles.unit_variances)
    if conditions:
        description += f", given that {' and '.join(conditions)}"
    return _Assumption(prior, None, description)


def _conditions(pattern: Pattern, unit_variances: Sequence[int]) -> list[str]:
    """The facts on which a structured matrix's prior is conditioned, in words."""
    conditions = []
    zero_count = pattern.covariance_count - len(pattern.correlated())
    if zero_count:
        conditions.append(f"{zero_count} covariances are 0")
    if unit_variances:
        conditions.append("ordinal traits' variances are 1")
    if pattern.paths:
        conditions.append("the recursion's paths hold")
    return conditions
