"""Which method can fit which model."""

import os
from collections.abc import Iterator
from typing import Any

from jaxgen.errors import InputError, listing, suggest
from jaxgen.families.outcomes.ordinal import Thresholds
from jaxgen.mme.variances.coordinates import Coordinates, Values, parameter_keys
from jaxgen.mme.variances.soundness import CURE, sparse_designs
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import LOGVAR

METHODS = ("em", "laplace", "reml", "mcem")

_MCMC = "Only MCMC fits that: use 'jaxgen fit'."


def fields(problem: Problem) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those of the shapes that belong to the mode, and those that are estimated with the variances.

    Without random effects a joint mode is the maximum of the likelihood, and may take in ordinal traits' other fields.
    """
    is_joint = not problem.terms and all(family.is_liability for family in problem.design.families)
    keys = parameter_keys(problem)
    inner = keys if is_joint else (Thresholds.key,)
    return inner, tuple(field for field in keys if field not in inner)


def check_method(problem: Problem, method: str, start: Values, test: bool) -> None:
    """`method` is one of METHODS, 'known', or 'earlier'."""
    for reason in _refusals(problem, method, start, test):
        raise InputError(reason)


def _refusals(problem: Problem, method: str, start: Values, test: bool) -> Iterator[str]:
    mixtures = [trait.name for trait in problem.model.trait if trait.mixed > 1]
    others = [own.trait.name for own in problem.families if not own.arrays.is_gaussian]
    able = "mcem" if mixtures else "laplace" if others else "reml"
    too_sparse = "" if mixtures or not others else next(sparse_designs(problem), "")
    estimating = "'jaxgen fit'" if too_sparse else f"--variances {able}"
    for own in problem.families:
        if own.scalings or LOGVAR in dict(own.arrays.other_predictors):
            yield f"{own.trait.name} has random effects on its residual variance. {_MCMC}"
    for term in problem.terms:
        if term.estimates_parameters:
            names = listing(list(term.parameters.named(term.parameters.initial)))
            yield f"Only MCMC estimates {names}. State the value under [known], or use 'jaxgen fit'."
    if sum(not (family.is_gaussian or family.alone) for family in problem.design.families) > 1:
        yield f"{listing(others)} share rows, and none of them is Gaussian. {_MCMC}"
    if mixtures and method != "mcem":
        yield f"{mixtures[0]} is a mixture, whose joint mode is no guide. Use --variances mcem, or 'jaxgen fit'."
    if method == "mcem" and not mixtures:
        yield f"mcem is for mixtures, and this model has none. Use {estimating}."
    if method == "reml" and others:
        yield f"REML needs Gaussian traits, and {others[0]} is not one. Use {estimating}."
    if method in ("laplace", "em") and too_sparse:
        yield f"--variances {method} would bias the variances, since {too_sparse}. {CURE}"
    if test and method not in ("reml", "laplace") and (others or method != "em"):
        cure = "Compare fits with 'jaxgen compare'" if mixtures or too_sparse else f"Use {estimating}"
        yield f"Likelihood-ratio tests need a maximised likelihood. {cure}."
    if method == "known" and (coordinates := Coordinates.about(problem, start, fields(problem)[1])).size:
        unknown = [m.name for at, m in enumerate(problem.parameters.matrices) if coordinates.moves(at).any()]
        what = f"the variances of {listing(unknown)}" if unknown else "ν, λ and the ratios of the residual variance"
        yield (
            f"The model does not give {what}. State them as known, estimate them with {estimating}, or take "
            "them from an earlier run with --variances DIR."
        )


def name_method(variances: Any) -> str:
    if variances is None or variances in METHODS:
        return variances or "known"
    if isinstance(variances, str | os.PathLike) and not os.path.isdir(os.path.expanduser(variances)):  # noqa: PTH111, PTH112
        raise InputError(
            f"'{variances}' is neither a method nor the folder of a run. {suggest(str(variances), METHODS)}"
        )
    return "earlier"
