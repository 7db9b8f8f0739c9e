"""OPTION se_covar_function, as the model's derived parameters."""

import re
from typing import NamedTuple

import numpy as np

from jaxgen.blupf90.parameter_file.contents import ParameterFile, RandomGroup
from jaxgen.blupf90.translation.formulas import ConvertedFormula
from jaxgen.errors import InputError
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.syntax.arithmetic import parse_expression

# G_i_j_k_l is the covariance of effects i and j on traits k and l, and R_k_l that of the traits' residuals.
_COVARIANCE = re.compile(r"\b(?:G(?:_[0-9]{1,9}){4}|R(?:_[0-9]{1,9}){2})\b", re.IGNORECASE)
_RESIDUAL_EFFECT = 0  # BLUPF90 numbers the others from 1


class _MatrixRow(NamedTuple):
    """A row of one of BLUPF90's covariance matrices: that of a `group`, or with None that of the residuals.

    `name` is jaxgen's for the component, and `order` decides which of two comes first in cov[a,b].
    `is_free` says, for each column of the row, whether that covariance is a parameter and not held at 0.
    """

    order: int
    name: str
    group: RandomGroup | None
    row: int
    is_free: np.ndarray


_RowsByEffectAndTrait = dict[tuple[int, int], _MatrixRow]


def derived_parameters(
    formulas: list[ConvertedFormula], parameter_file: ParameterFile, observed: np.ndarray
) -> dict[str, str]:
    """The model's key `derived`. `observed` says, by trait and row of the data, whether there is a record.

    A function that cannot be carried over is only noted, since the equations do without it.
    """
    rows = _matrix_rows(formulas, parameter_file, observed)
    derived: dict[str, str] = {}
    for block in parameter_file.options.functions:
        expression = _translate("".join(block.arguments[1:]), rows)
        if expression is None:
            parameter_file.note(block, "not carried over, since it is not arithmetic on this model's covariances.")
            continue
        label = block.arguments[0] if block.arguments else ""
        name = _as_identifier(label) + "_blupf90"
        if name in derived:
            name += f"_line_{block.line_number}"
        derived[name] = expression
    return derived


def _as_identifier(label: str) -> str:
    """Put _ in place of each sign, and before a leading digit."""
    return re.sub(r"\W|^(?=\d)", "_", label)


def _matrix_rows(
    formulas: list[ConvertedFormula], parameter_file: ParameterFile, observed: np.ndarray
) -> _RowsByEffectAndTrait:
    """The rows of all matrices, by BLUPF90's numbers of the effect and the trait."""
    trait_count = parameter_file.trait_count
    are_recorded_together = observed @ observed.T
    is_residual_free = are_recorded_together & (parameter_file.residual_block.matrix(trait_count) != 0)
    is_free_by_group = {group: _free_covariances(group, trait_count) for group in parameter_file.random_groups}

    rows: _RowsByEffectAndTrait = {}
    for trait, formula in enumerate(formulas):
        name = f"{parameter_file.trait_names[trait]}.{RESIDUAL}"
        rows[_RESIDUAL_EFFECT, trait + 1] = _MatrixRow(len(rows), name, None, trait, is_residual_free[trait])
        for component in formula.components:
            member = component.member
            name = formula.name_of(component)
            is_free = is_free_by_group[member.group][member.row]
            rows[member.effect.number, trait + 1] = _MatrixRow(len(rows), name, member.group, member.row, is_free)
    return rows


def _free_covariances(group: RandomGroup, trait_count: int) -> np.ndarray:
    """Which covariances of a group are parameters: all but those that start at 0."""
    size = len(group.effects) * trait_count
    if group.covariances is None:
        return np.ones((size, size), bool)
    return group.covariances.matrix(size) != 0


def _translate(function: str, rows: _RowsByEffectAndTrait) -> str | None:
    """The function in jaxgen's names, or None if it is not arithmetic on the model's variances and covariances."""
    try:
        expression = _COVARIANCE.sub(lambda match: _parameter_name(match[0], rows), function)
        names = parse_expression(expression).names
    except (KeyError, InputError):
        return None
    are_all_translated = all("[" in name for name in names)
    return expression if are_all_translated else None


def _parameter_name(covariance: str, rows: _RowsByEffectAndTrait) -> str:
    """jaxgen's name for a G_i_j_k_l or an R_k_l, or '0' if the model holds that covariance at 0."""
    numbers = [int(number) for number in covariance.split("_")[1:]]
    effects = numbers[:-2] or [_RESIDUAL_EFFECT, _RESIDUAL_EFFECT]
    traits = numbers[-2:]
    pair = [rows[effect, trait] for effect, trait in zip(effects, traits, strict=True)]
    first, second = sorted(pair, key=lambda row: row.order)
    if first.order == second.order:
        return f"var[{first.name}]"
    if first.group is second.group and first.is_free[second.row]:
        return f"cov[{first.name},{second.name}]"
    return "0"
