"""OPTION se_covar_function, as the model's derived parameters."""

import re
from typing import NamedTuple

import numpy as np

from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.parameter_file.draft import Draft
from jaxgen.blupf90.translation.formulas import Formula
from jaxgen.errors import InputError
from jaxgen.spec.arithmetic import parse_expression
from jaxgen.spec.model import RESIDUAL

_COVARIANCE = re.compile(r"\b(?:G(?:_[0-9]{1,9}){4}|R(?:_[0-9]{1,9}){2})\b", re.IGNORECASE)
_RESIDUAL_EFFECT = 0  # BLUPF90 numbers the others from 1


class _Row(NamedTuple):
    """A row of one of BLUPF90's matrices. `place` orders the names in jaxgen's cov[a,b]."""

    place: int
    name: str
    row: int
    are_covariances_free: np.ndarray


def derived_parameters(formulas: list[Formula], draft: Draft, records: Records) -> dict[str, str]:
    """A function that cannot be carried over is noted, since the equations do without it."""
    rows = _rows(formulas, draft, records)
    derived: dict[str, str] = {}
    for block in draft.options.functions:
        label, *words = block.words[1:] or [""]
        try:
            text = _COVARIANCE.sub(lambda found: _parameter(found[0], rows), "".join(words))
            is_sound = all("[" in name for name in parse_expression(text).names)
        except (KeyError, InputError):
            is_sound = False
        if not is_sound:
            draft.note(block, "not carried over, since it is not arithmetic on this model's covariances.")
            continue
        name = re.sub(r"\W|^(?=\d)", "_", label) + "_blupf90"
        if name in derived:
            name += f"_line_{block.number}"
        derived[name] = text
    return derived


def _rows(formulas: list[Formula], draft: Draft, records: Records) -> dict[tuple[int, int], _Row]:
    """By BLUPF90's numbers of the effect and the trait."""
    trait_count = len(formulas)
    are_recorded_together = records.observed @ records.observed.T
    is_residual_free = are_recorded_together & (draft.residual.matrix(trait_count) != 0)
    is_free_by_group = {}
    for group in draft.random:
        size = len(group.effects) * trait_count
        starting_values = group.covariances.matrix(size) if group.covariances else np.ones((size, size))
        is_free_by_group[id(group)] = starting_values != 0

    rows: dict[tuple[int, int], _Row] = {}
    for trait, formula in enumerate(formulas):
        name = f"{draft.trait_names[trait]}.{RESIDUAL}"
        rows[_RESIDUAL_EFFECT, trait + 1] = _Row(len(rows), name, trait, is_residual_free)
        for component in formula.components:
            member = component.member
            is_free = is_free_by_group[id(member.group)]
            rows[member.effect.number, trait + 1] = _Row(len(rows), formula.name_of(component), member.row, is_free)
    return rows


def _parameter(covariance: str, rows: dict[tuple[int, int], _Row]) -> str:
    """G_i_j_k_l is the covariance of effects i and j on traits k and l, and R_k_l that of their residuals."""
    numbers = [int(number) for number in covariance.split("_")[1:]]
    effects = numbers[:-2] or [_RESIDUAL_EFFECT, _RESIDUAL_EFFECT]
    traits = numbers[-2:]
    first, second = sorted((rows[key] for key in zip(effects, traits, strict=True)), key=lambda row: row.place)
    if first.place == second.place:
        return f"var[{first.name}]"
    is_one_matrix = first.are_covariances_free is second.are_covariances_free
    if is_one_matrix and first.are_covariances_free[first.row, second.row]:
        return f"cov[{first.name},{second.name}]"
    return "0"
