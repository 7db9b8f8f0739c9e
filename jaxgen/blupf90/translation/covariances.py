"""What the model says of its covariance matrices and thresholds: their values if known, and else their zeros.

A liability's residual variance is 1 in jaxgen, so everything on that scale is divided by BLUPF90's residual SD.
"""

from itertools import combinations
from typing import Any

import numpy as np

from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.blupf90.parameter_file.draft import Draft, RandomGroup
from jaxgen.blupf90.translation.matrices import Matrix

_ROUNDING = 1e-3  # the most that a matrix's two triangles may differ by, as correlations
_DIGITS = 14


def residual_covariances(draft: Draft) -> np.ndarray:
    every_trait = list(range(len(draft.traits)))
    covariances = _read_matrix(draft.residual, len(draft.traits), every_trait, draft)
    for trait, categories in enumerate(draft.options.categories):
        if categories == 2 and covariances[trait, trait] != 1 and draft.options.are_variances_known:
            raise draft.residual.problem(
                f"Trait {trait + 1} is binary, and BLUPF90 holds its residual variance at 1. Write 1, and put its "
                "other variances on that scale."
            )
    return covariances


def trait_units(residual: np.ndarray, draft: Draft) -> np.ndarray:
    """BLUPF90's measure of what is 1 in jaxgen."""
    return np.where(draft.options.categories, np.sqrt(residual.diagonal()), 1)


def random_covariances(matrix: Matrix, draft: Draft) -> np.ndarray:
    """Of the matrix's components."""
    members = [component.member for component in matrix.components]
    covariances = np.zeros((len(members), len(members)))
    for group in draft.random:
        places = [at for at, member in enumerate(members) if member.group is group]
        if places:
            rows = [members[at].row for at in places]
            covariances[np.ix_(places, places)] = _of_group(group, rows, draft)
    return covariances


def _of_group(group: RandomGroup, rows: list[int], draft: Draft) -> np.ndarray:
    if group.covariances:
        return _read_matrix(group.covariances, len(group.effects) * len(draft.traits), rows, draft)
    if draft.options.are_variances_known:
        if len(rows) > 1:
            raise group.block.problem("A matrix of (CO)VARIANCES is not given, so it cannot be known. Add it.")
        draft.note(group.block, "a variance is not given, and is 1, as in renumf90.")
    return 0.1 + 0.9 * np.eye(len(rows))  # renumf90's starting values, which leave every covariance free


def _read_matrix(block: Block, size: int, rows: list[int], draft: Draft) -> np.ndarray:
    """Its other rows belong to effects that a trait lacks."""
    covariances = block.matrix(size)[np.ix_(rows, rows)]
    variances = covariances.diagonal()
    if (variances <= 0).any():
        at = (variances <= 0).argmax()
        raise block.problem(
            f"The variance in row {rows[at] + 1} is {variances[at]:g}, and must be positive. To leave an effect out of "
            "a trait, set its column to 0; for one that OPTIONAL adds, do so in renf90.par and convert that."
        )
    symmetric = (covariances + covariances.T) / 2
    if not draft.options.are_variances_known:
        return symmetric
    asymmetry = abs(covariances - covariances.T) / np.sqrt(np.outer(variances, variances))
    if asymmetry.max() > _ROUNDING:
        first, second = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise block.problem(
            f"It is not symmetric: rows {rows[first] + 1} and {rows[second] + 1} have the covariances "
            f"{covariances[first, second]:g} and {covariances[second, first]:g}. Correct one."
        )
    try:
        np.linalg.cholesky(symmetric)
    except np.linalg.LinAlgError:
        raise block.problem(
            "It is not positive definite, so its correlations are not possible together. Correct it, or bend it."
        ) from None
    return symmetric


def matrix_keys(covariances: np.ndarray, names: list[str], units: np.ndarray, draft: Draft) -> dict[str, Any]:
    """In BLUPF90, a covariance that starts at 0 stays there."""
    if draft.options.are_variances_known:
        rescaled = covariances / np.outer(units, units)
        return {"known": [[_rounded(value) for value in row] for row in rescaled], "order": names}
    zeros = [[names[a], names[b]] for a, b in combinations(range(len(names)), 2) if covariances[a, b] == 0]
    return {"zero": zeros} if zeros else {}


def known_thresholds(units: np.ndarray, draft: Draft) -> dict[str, float]:
    """BLUPF90 holds the first two at 0 and 1. That only sets the scale, unless the variances are known too."""
    traits = [trait for trait, categories in enumerate(draft.options.categories) if categories > 2]
    thresholds = _fixed_thresholds(traits, draft)
    if not draft.options.are_variances_known:
        return {}
    return {
        f"threshold[{draft.trait_names[trait]}.{number}]": _rounded(threshold / units[trait])
        for trait in traits
        for number, threshold in enumerate(thresholds[1:], 2)
    }


def _fixed_thresholds(traits: list[int], draft: Draft) -> list[float]:
    """Of these traits, which have three or more categories."""
    block = draft.options.thresholds
    if block is None or not traits:
        return [0, 1]
    thresholds = block.numbers(block.words[1:])
    if len(traits) > 1:
        raise block.problem("It is converted for one trait with three or more categories only. Put # before it.")
    count = draft.options.categories[traits[0]] - 1
    if len(thresholds) != count or thresholds[0] != 0 or (np.diff(thresholds) <= 0).any():
        raise block.problem(f"It should give {count} thresholds that rise from 0.")
    if count > 2 and not draft.options.are_variances_known:
        raise block.problem(
            "jaxgen cannot fix the ratios of thresholds and estimate their scale. Put # before it, or give "
            "OPTION fixed_var too."
        )
    return thresholds.tolist()


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
