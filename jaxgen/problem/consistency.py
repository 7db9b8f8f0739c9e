"""Checks that a model's keys agree with each other and with its records, once its matrices are known."""

from jaxgen.design.covariances.components import random_parts
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.errors import InputError, suggest
from jaxgen.estimands.parameters.recursion import check_levels
from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.model.covariances.priors import StructuredPrior
from jaxgen.records.records import Records
from jaxgen.spec.model import GENETIC, RESIDUAL, Model, section_names
from jaxgen.spec.section import KeyProblem
from jaxgen.spec.trait import Trait

_NEGLIGIBLE_RESIDUAL = 1e-9  # in standard deviations of the trait


def require_consistent(
    model: Model, records: Records, fixed: FixedEffects, matrices: list[CovarianceMatrix], breeds: Breeds | None
) -> None:
    """Refuse a model whose keys name what it lacks, or ask for what cannot be estimated."""
    _check_covariance_sections(model, matrices, breeds)
    _check_by_component(model.trait)
    check_levels(model, matrices)
    _check_boxcox_intercepts(model.trait, fixed)
    _check_boxcox_variances(model.trait, matrices)
    if any(matrix.prior for matrix in matrices):
        _check_variation(model.trait, records, fixed)


def _check_covariance_sections(model: Model, matrices: list[CovarianceMatrix], breeds: Breeds | None) -> None:
    names = _valid_section_names(model, matrices, breeds)
    names_without_breed = {matrix.level for matrix in matrices}
    for name, section in model.covariance.items():
        if name not in names:
            raise KeyProblem(("covariance", name), f"the model has no such covariance matrix. {suggest(name, names)}")
        if section.matrix is not None and name not in names_without_breed:
            reason = "a breed's effects follow the pedigree. Remove it."
            raise KeyProblem(("covariance", name, section.matrix_key), reason)


def _valid_section_names(model: Model, matrices: list[CovarianceMatrix], breeds: Breeds | None) -> list[str]:
    """The names of the matrices, and of the breeds' matrices that were left out for being known to be 0."""
    names: list[str] = []
    for matrix in matrices:
        names += section_names(matrix.level, matrix.components[0].source)
    if not breeds:
        return names
    for source, _ in breeds.sources():
        for name in section_names(GENETIC, source):
            if name in model.covariance and model.covariance[name].known == [[0]]:
                names.append(name)
    return names


def _check_by_component(traits: list[Trait]) -> None:
    """Only the residual and the random terms on the mean can differ between a mixture's components."""
    for index, trait in enumerate(traits):
        on_mean = [matrix for matrix, part, _ in random_parts(trait) if not part or part.isdecimal()]
        choices = [*on_mean, RESIDUAL]
        for name in trait.by_component:
            if name not in choices:
                reason = f"{trait.name} has no covariance matrix '{name}'. {suggest(name, choices)}"
                raise KeyProblem(("trait", index, "by_component"), reason)


def _check_boxcox_intercepts(traits: list[Trait], fixed: FixedEffects) -> None:
    for index, trait in enumerate(traits):
        if trait.is_transformed and fixed.constant(index) is None:
            reason = f"a Box-Cox scale has no origin, so {trait.name} needs an intercept."
            raise KeyProblem(("trait", index, "boxcox"), reason)


def _check_boxcox_variances(traits: list[Trait], matrices: list[CovarianceMatrix]) -> None:
    """No variance can be known on a Box-Cox scale whose λ is estimated."""
    for matrix in matrices:
        prior = matrix.prior
        for index, component in enumerate(matrix.components):
            is_known = prior is None or (isinstance(prior, StructuredPrior) and index not in prior.form.free)
            if is_known and component.is_on_mean and traits[component.trait].boxcox is True:
                reason = f"var[{component.name}] is known, but its scale moves with λ. Give 'boxcox' a number."
                raise KeyProblem(("trait", component.trait, "boxcox"), reason)


def _check_variation(traits: list[Trait], records: Records, fixed: FixedEffects) -> None:
    for index, (trait, residuals) in enumerate(zip(traits, fixed.response, strict=True)):
        if index not in records.latent_outcomes and abs(residuals).max() < _NEGLIGIBLE_RESIDUAL:
            raise InputError(
                f"{records.table.origin.name}: the fixed effects explain '{trait.name}' completely, which leaves no "
                "variance to estimate. Check that its values differ, and that a class is not one for each record."
            )
