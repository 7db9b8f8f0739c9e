"""A model with its data read: the arrays, and the labels that give them meaning."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgen.data.pedigree import Pedigree, read_pedigree
from jaxgen.design.families import LabelledFamily, build_family
from jaxgen.design.fixed import FixedEffects
from jaxgen.design.links import Link, find_links
from jaxgen.design.parameters import Parameters
from jaxgen.design.random import LabelledTerm, random_terms
from jaxgen.design.records import Records, read_records
from jaxgen.design.reporting import Reporting, plan_reporting
from jaxgen.design.residuals import build_residuals
from jaxgen.errors import InputError, suggest
from jaxgen.model.joint import Design
from jaxgen.spec.model import Model
from jaxgen.spec.modelfile import ModelLike, resolve_model
from jaxgen.spec.section import KeyProblem


@dataclass(frozen=True)
class Problem:
    """`saved` places each component whose draws are kept: its term, and its row among those that the term reports."""

    model: Model
    records: Records
    pedigree: Pedigree | None
    fixed: FixedEffects
    terms: list[LabelledTerm]
    families: list[LabelledFamily]
    design: Design
    parameters: Parameters
    reporting: Reporting
    saved: dict[str, tuple[int, int]]

    @property
    def saved_size(self) -> int:
        return sum(len(self.terms[term].levels) for term, _ in self.saved.values())


def read_problem(model: ModelLike, **overrides: Any) -> Problem:
    resolved, file = resolve_model(model, **overrides)
    try:
        return _build(resolved)
    except KeyProblem as problem:
        raise file.locate(problem) if file else problem from None


def _build(model: Model) -> Problem:
    records, pedigree, links = read_records(model), None, dict[Link, np.ndarray]()
    if model.pedigree is not None:
        links, pedigree = find_links(model.trait, records, read_pedigree(model.pedigree))
    fixed, terms = FixedEffects(model.trait, records), random_terms(model, records, links, pedigree)
    residuals, residual_matrix = build_residuals(model, records, fixed)
    families = [build_family(at, trait, records, fixed.response[at]) for at, trait in enumerate(model.trait)]
    parameters = Parameters(model, terms, families, residual_matrix, residuals.pairs)
    names = [matrix.name for matrix in parameters.matrices]
    for name in model.covariance.keys() - names:
        raise KeyProblem(("covariance", name), f"the model has no such covariance matrix. {suggest(name, names)}")
    if any(matrix.prior for matrix in parameters.matrices):
        _check_variation(model, records, fixed)

    random, own = tuple(term.term for term in terms), tuple(family.family for family in families)
    design = Design(fixed.response, fixed.columns, fixed.factors, fixed.prior, random, residuals, own)
    reporting = plan_reporting(fixed, terms, families, pedigree)
    saved = _saved(model.mcmc.save, terms, reporting)
    return Problem(model, records, pedigree, fixed, terms, families, design, parameters, reporting, saved)


def _check_variation(model: Model, records: Records, fixed: FixedEffects) -> None:
    for trait, left in zip(model.trait, fixed.response, strict=True):
        if not trait.is_ordinal and abs(left).max() < 1e-9:
            raise InputError(
                f"{records.table.origin.name}: the fixed effects explain '{trait.name}' completely, which leaves no "
                "variance to estimate. Check that its values differ, and that a class is not one for each record."
            )


def _saved(names: list[str], terms: list[LabelledTerm], reporting: Reporting) -> dict[str, tuple[int, int]]:
    """A name is a random component, or a covariance matrix for all of its components."""
    places = {name: (at, row) for at, own in enumerate(reporting.components) for row, name in enumerate(own)}
    choices = {term.matrix.name: own for term, own in zip(terms, reporting.components, strict=True)}
    choices |= {name: [name] for name in places}
    for name in names:
        if name not in choices:
            raise KeyProblem(("mcmc", "save"), f"the model has no random effect '{name}'. {suggest(name, choices)}")
    return {component: places[component] for name in names for component in choices[name]}
