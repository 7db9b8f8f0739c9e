"""Preparing the move of a trait that is not plain."""

import numpy as np
import pandas as pd

from jaxgen.design.problem import Problem
from jaxgen.model.priors import InverseWishart, Prior
from jaxgen.sampler.chart import Atlas, Point
from jaxgen.sampler.explore import Explore, Tuning
from jaxgen.sampler.traits import Distinct, DrawTrait, TraitStep, Walk

_INFORMATION = {False: 0.5, True: 0.2}  # of a record about its log variance, by whether it is ordinal
_OVERHEAD = 1000  # rows that cost as much as a cycle's many small kernels


def plan_trait(trait: int, problem: Problem) -> DrawTrait:
    family = problem.design.families[trait]
    information = family.count * _INFORMATION[family.is_ordinal]
    steps: list[TraitStep] = [
        Walk(at, np.bincount(cell + 1, information)[1:]) for at, cell in enumerate(family.scalings)
    ]
    if family.tails and not family.alone:
        steps.append(Walk(None, information))
    distinct = _distinct(trait, problem)
    if explore := _explore(distinct, problem):
        steps.append(explore)
    return DrawTrait(distinct, tuple(steps))


def _distinct(trait: int, problem: Problem) -> Distinct:
    """Rows are alike if all their columns and cells are. Merging them is worth its gathers if it halves them."""
    family, design = problem.design.families[trait], problem.design
    columns = [problem.records.table[name].codes for name in problem.model.trait[trait].columns]
    kind = (family.count > 0).astype(int)
    for codes in (*columns, *(term.grouping.cell for term in design.random)) if family.alone else ():
        kind = pd.factorize(kind * (codes.max() + 2) + codes + 1)[0]
    if not family.alone or 2 * kind.max() > len(kind):
        return Distinct(trait, np.arange(len(kind)), family.count)
    return Distinct(trait, np.unique(kind, return_index=True)[1], np.bincount(kind, family.count))


def _explore(distinct: Distinct, problem: Problem) -> Explore | None:
    trait = distinct.trait
    design, fixed, family = problem.design, problem.fixed, problem.design.families[trait]
    basis, shape = fixed.bases[trait], problem.families[trait].blank
    terms = [at for at, term in enumerate(design.random) if term.prior is not None and trait in term.grouping.traits]
    absorber = None
    if basis.absorbs and basis.free[0].sum() > 1:
        place = fixed.places[trait][basis.starts[0]]
        factor = max(at for at, factor in enumerate(fixed.factors) if factor.start <= place)
        absorber = factor, fixed.factor_features[factor].index((trait, ""))

    precision = np.zeros(basis.size) if fixed.prior is None else fixed.prior.precision[fixed.places[trait]]
    columns, levels = len(basis.columns), basis.free[0].sum() if absorber else 0
    stiffness = Point(
        dense=precision[:columns] + 1e-3,
        absorber=np.array([1e-3 + levels * precision[-1], 1.0]) if absorber else np.zeros(0),
        terms=np.array([_stiffness(design.random[at].prior) for at in terms]),
        residual=np.full(
            int(design.residuals.prior is not None and not family.is_ordinal), _stiffness(design.residuals.prior)
        ),
        gaps=np.ones_like(shape.thresholds),
        nu=np.full(int(family.estimates_nu), 0.4),
        variance=family.variance_precision,
        alpha=np.full(len(shape.log_excess), 0.4),
        scalings=np.ones((len(shape.log_excess), 2)),
    )
    if not (size := sum(part.size for part in stiffness)):
        return None
    untuned = Tuning(np.eye(size) / np.sqrt(family.count.sum() + 1), np.float64(0.3), np.float64(0))
    # Where a step is cheap beside the rest of a cycle, longer paths are worth their cost.
    leapfrog_steps = int(np.clip(2 * np.sqrt((len(family.count) + _OVERHEAD) / len(distinct.rows)), 2, 4))
    first_column, average = sum(map(len, fixed.columns.by_trait[:trait])), problem.families[trait].classes[""]
    return Explore(Atlas(first_column, absorber, tuple(terms), average), stiffness, untuned, leapfrog_steps)


def _stiffness(prior: Prior | None) -> float:
    """Of a log standard deviation."""
    return max(1.0, 2 * float(prior.df)) if isinstance(prior, InverseWishart) else 1.0
