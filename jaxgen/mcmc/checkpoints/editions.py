"""Which stored draws and sums today's sampler may add to. Edition 1 was that of jaxgen 0.1.0."""

from typing import Any

from jaxgen.problem.problem import Problem

EDITION = 2


def edition_of(stored: dict[str, Any]) -> int:
    return stored.get("edition", 1)


def has_another_posterior(stored: dict[str, Any], problem: Problem) -> bool:
    """Edition 1 had other priors for scores, memberships, counts in large factors and wholly censored classes."""
    if edition_of(stored) > 1:
        return False
    for at, labelled in enumerate(problem.families):
        has_censored_class = labelled.trait.censored and at in problem.fixed.with_priors
        if (
            labelled.arrays.is_liability
            or labelled.trait.has_membership
            or labelled.arrays.pooled
            or has_censored_class
        ):
            return True
    return False


def lacks_sums(stored: dict[str, Any], problem: Problem) -> bool:
    """Edition 1 kept no sums for the reliabilities of a model with groups or a base, nor for the base itself."""
    return edition_of(stored) == 1 and any(report.has_origin for report in problem.reporting.report.random)
