"""A model with its data read: the arrays, and the labels that give them meaning."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxgen.design.covariances.components import random_parts
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily, build_family
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.location_priors import location_priors
from jaxgen.design.random import LabelledTerm, build_random_terms
from jaxgen.design.residuals import build_residuals
from jaxgen.errors import InputError, suggest
from jaxgen.estimands.effects.reporting import Reporting, plan_reporting
from jaxgen.estimands.parameters.heritability import Heritability
from jaxgen.estimands.parameters.recursion import ObservedRecursion, check_levels, with_observed_causes
from jaxgen.estimands.parameters.summary import Summary
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.joint import Design
from jaxgen.parameters.stated import Stated, with_known_keys
from jaxgen.problem.audit import audited
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.records.links import Link
from jaxgen.records.population import Population, population_of, read_model_pedigree
from jaxgen.records.records import Records, read_data, read_records
from jaxgen.runtime.cores import concurrently
from jaxgen.spec.model import GENETIC, RESIDUAL, Model, section_names
from jaxgen.spec.modelfile import ModelLike, resolve_model
from jaxgen.spec.section import KeyProblem


@dataclass(frozen=True)
class Problem:
    """`saved` places each component whose draws are kept: among `reporting.random`, and among the components there."""

    model: Model
    records: Records
    population: Population | None
    links: dict[Link, np.ndarray]
    fixed: FixedEffects
    terms: list[LabelledTerm]
    families: list[LabelledFamily]
    design: Design
    parameters: Summary
    reporting: Reporting
    saved: dict[str, tuple[int, int]]
    stated: Stated

    @property
    def saved_size(self) -> int:
        return sum(self.reporting.random[at].first.size for at, _ in self.saved.values())

    def with_mcmc(self, **settings: Any) -> Self:
        return replace(self, model=self.model.model_copy(update={"mcmc": self.model.mcmc.model_copy(update=settings)}))


def read_problem(
    model: ModelLike, pruned: bool = True, earlier: EarlierRun | None = None, /, **overrides: Any
) -> Problem:
    """Unless it is `pruned`, every animal is a level of the genetic terms. An `earlier` run brings its basis."""
    resolved, file = resolve_model(model, **overrides)
    try:
        resolved = with_known_keys(with_observed_causes(resolved))
        with audited(resolved):
            return _build(earlier.imposed_on(resolved) if earlier else resolved, pruned, earlier)
    except KeyProblem as problem:
        raise file.locate(problem) if file else problem from None


def _build(model: Model, pruned: bool, earlier: EarlierRun | None) -> Problem:
    pedigree, table = concurrently(lambda: read_model_pedigree(model), lambda: read_data(model))
    population = population_of(model, pedigree, table)
    del pedigree  # whose arrays are copied if founders are added
    stated = Stated(model)
    if earlier:
        earlier.check_scores(model, table)
    records = read_records(model, table, population, earlier.ranges(model) if earlier else None)
    fixed, (terms, animals) = concurrently(
        lambda: FixedEffects(model.trait, records),
        lambda: build_random_terms(model, records, stated, population, pruned),
    )
    population = animals.population
    residuals, residual_matrix = build_residuals(model, records, fixed, stated)
    families = [build_family(at, model, records, fixed, stated) for at in range(len(model.trait))]
    matrices = [*(term.matrix for term in terms), residual_matrix]
    _check_names(model, matrices, population)
    check_levels(model, matrices)
    _check_scales(model, matrices, fixed)
    if any(matrix.prior for matrix in matrices):
        _check_variation(model, records, fixed)

    breeds, paths = population.breeds if population else None, residuals.patterns.paths
    heritabilities = [Heritability(at, own, terms, records, breeds, paths) for at, own in enumerate(families)]
    observed = ObservedRecursion.find(model, matrices, fixed.contrasts.table, fixed.contrasts.matrix)
    parameters = Summary(model, matrices, terms, families, heritabilities, observed, stated.known)
    stated.require_all_used(parameters.names)

    arrays = tuple(term.arrays for term in terms), residuals, tuple(family.arrays for family in families)
    priors = tuple(location_priors(records, fixed, terms, families))
    design = Design(fixed.response, fixed.columns, fixed.factors, priors, *arrays)
    reporting = plan_reporting(model, records, fixed, terms, families, population, observed.weights.shape[1])
    saved = _saved(model.mcmc.save, reporting)
    return Problem(
        model,
        records,
        population,
        animals.by_link,
        fixed,
        terms,
        families,
        design,
        parameters,
        reporting,
        saved,
        stated,
    )


def _check_names(model: Model, matrices: list[CovarianceMatrix], population: Population | None) -> None:
    names = [name for matrix in matrices for name in section_names(matrix.level, matrix.components[0].source)]
    for source, _ in population.breeds.sources() if population and population.breeds else ():
        left_out = (name for name in section_names(GENETIC, source) if name in model.covariance)
        names += [name for name in left_out if model.covariance[name].known == [[0]]]
    for name, given in model.covariance.items():
        if name not in names:
            raise KeyProblem(("covariance", name), f"the model has no such covariance matrix. {suggest(name, names)}")
        if given.matrix is not None and name not in {matrix.level for matrix in matrices}:
            raise KeyProblem(
                ("covariance", name, given.matrix_key), "a breed's effects follow the pedigree. Remove it."
            )
    for at, trait in enumerate(model.trait):
        choices = [*(name for name, part, _ in random_parts(trait) if not part or part.isdecimal()), RESIDUAL]
        for name in set(trait.by_component) - set(choices):
            reason = f"{trait.name} has no covariance matrix '{name}'. {suggest(name, choices)}"
            raise KeyProblem(("trait", at, "by_component"), reason)


def _check_scales(model: Model, matrices: list[CovarianceMatrix], fixed: FixedEffects) -> None:
    for at, trait in enumerate(model.trait):
        if trait.is_transformed and fixed.constant(at) is None:
            raise KeyProblem(
                ("trait", at, "boxcox"), f"a Box-Cox scale has no origin, so {trait.name} needs an intercept."
            )
    for matrix in matrices:
        prior = matrix.prior
        for k, component in enumerate(matrix.components):
            is_known = prior is None or (isinstance(prior, Structured) and k not in prior.form.free)
            if is_known and component.is_on_mean and model.trait[component.trait].boxcox is True:
                reason = f"var[{component.name}] is known, but its scale moves with λ. Give 'boxcox' a number."
                raise KeyProblem(("trait", component.trait, "boxcox"), reason)


def _check_variation(model: Model, records: Records, fixed: FixedEffects) -> None:
    for at, (trait, left) in enumerate(zip(model.trait, fixed.response, strict=True)):
        if at not in records.hidden and abs(left).max() < 1e-9:
            raise InputError(
                f"{records.table.origin.name}: the fixed effects explain '{trait.name}' completely, which leaves no "
                "variance to estimate. Check that its values differ, and that a class is not one for each record."
            )


def _saved(names: list[str], reporting: Reporting) -> dict[str, tuple[int, int]]:
    """A name is a random component, or a covariance matrix for all of its components."""
    places = {name: (at, row) for at, own in enumerate(reporting.random) for row, name in enumerate(own.components)}
    choices = {own.first.matrix.level: list(own.components) for own in reporting.random}
    choices |= {name: [name] for name in places}
    for name in names:
        if name not in choices:
            raise KeyProblem(("mcmc", "save"), f"the model has no random effect '{name}'. {suggest(name, choices)}")
    return {component: places[component] for name in names for component in choices[name]}
