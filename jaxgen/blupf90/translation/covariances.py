"""What the model says of its covariance matrices and thresholds: their values if known, and else their zeros.

A liability's residual variance is 1 in jaxgen, so everything on that scale is divided by BLUPF90's residual SD.
"""

from itertools import combinations

import numpy as np

from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.blupf90.parameter_file.contents import Blupf90Options, ParameterFile, RandomGroup
from jaxgen.blupf90.translation.formulas import ConvertedFormula
from jaxgen.blupf90.translation.matrices import ConvertedMatrix
from jaxgen.blupf90.writing.model_text import ModelKeys
from jaxgen.spec.model import RESIDUAL

_LARGEST_ASYMMETRY = 1e-3  # the most that a matrix's two triangles may differ by, as correlations
_SIGNIFICANT_DIGITS = 14


def dispersion_keys(
    matrices: list[ConvertedMatrix], formulas: list[ConvertedFormula], parameter_file: ParameterFile
) -> ModelKeys:
    """The model's keys `covariance` and `known`."""
    are_known = parameter_file.options.are_variances_known
    residual = _residual_covariances(parameter_file)
    is_categorical = np.array(parameter_file.options.category_counts) > 0
    trait_units = np.where(is_categorical, np.sqrt(residual.diagonal()), 1)  # jaxgen's 1, on BLUPF90's scale

    residual_names = [f"{name}.{RESIDUAL}" for name in parameter_file.trait_names]
    sections = {RESIDUAL: _matrix_keys(residual, residual_names, trait_units, are_known)}
    for matrix in matrices:
        names = [formulas[component.trait].name_of(component) for component in matrix.components]
        units = trait_units[[component.trait for component in matrix.components]]
        covariances = _random_covariances(matrix, parameter_file)
        sections[matrix.name] = _matrix_keys(covariances, names, units, are_known) | matrix.relationship_keys

    keys: ModelKeys = {"covariance": {name: section for name, section in sections.items() if section}}
    thresholds = _known_thresholds(trait_units, parameter_file)
    if thresholds:
        keys["known"] = thresholds
    return keys


def _matrix_keys(covariances: np.ndarray, names: list[str], units: np.ndarray, are_known: bool) -> ModelKeys:
    """A matrix's values if they are known, or else its zeros: in BLUPF90, a covariance that starts at 0 stays there."""
    if are_known:
        rescaled = covariances / np.outer(units, units)
        return {"known": [[_rounded(value) for value in row] for row in rescaled], "order": names}
    zeros = []
    for row, column in combinations(range(len(names)), 2):
        if covariances[row, column] == 0:
            zeros.append([names[row], names[column]])
    return {"zero": zeros} if zeros else {}


def _residual_covariances(parameter_file: ParameterFile) -> np.ndarray:
    block = parameter_file.residual_block
    options = parameter_file.options
    trait_count = parameter_file.trait_count
    covariances = _read_matrix(block, trait_count, list(range(trait_count)), options.are_variances_known)
    for trait, category_count in enumerate(options.category_counts):
        is_binary = category_count == 2
        if options.are_variances_known and is_binary and covariances[trait, trait] != 1:
            raise block.error(
                f"Trait {trait + 1} is binary, and BLUPF90 holds its residual variance at 1. Write 1, and put its "
                "other variances on that scale."
            )
    return covariances


def _random_covariances(matrix: ConvertedMatrix, parameter_file: ParameterFile) -> np.ndarray:
    """The covariances of a matrix's components, with a block for each of BLUPF90's groups."""
    members = [component.member for component in matrix.components]
    covariances = np.zeros((len(members), len(members)))
    for group in parameter_file.random_groups:
        rows_in_matrix = [row for row, member in enumerate(members) if member.group is group]
        if rows_in_matrix:
            rows_in_group = [members[row].row for row in rows_in_matrix]
            of_group = _group_covariances(group, rows_in_group, parameter_file)
            covariances[np.ix_(rows_in_matrix, rows_in_matrix)] = of_group
    return covariances


def _group_covariances(group: RandomGroup, rows: list[int], parameter_file: ParameterFile) -> np.ndarray:
    """Some rows and columns of a group's (CO)VARIANCES, or of renumf90's default for them."""
    are_known = parameter_file.options.are_variances_known
    if group.covariances:
        size = len(group.effects) * parameter_file.trait_count
        return _read_matrix(group.covariances, size, rows, are_known)
    if are_known:
        if len(rows) > 1:
            raise group.block.error("A matrix of (CO)VARIANCES is not given, so it cannot be known. Add it.")
        parameter_file.note(group.block, "a variance is not given, and is 1, as in renumf90.")
    return 0.1 + 0.9 * np.eye(len(rows))  # renumf90's starting values, which leave every covariance free


def _read_matrix(block: KeywordBlock, size: int, rows: list[int], is_known: bool) -> np.ndarray:
    """Some rows and columns of a matrix, made symmetric. Its other rows belong to effects that a trait lacks."""
    covariances = block.matrix(size)[np.ix_(rows, rows)]
    for row, variance in zip(rows, covariances.diagonal(), strict=True):
        if variance <= 0:
            raise block.error(
                f"The variance in row {row + 1} is {variance:g}, and must be positive. To leave an effect out of "
                "a trait, set its column to 0; for one that OPTIONAL adds, do so in renf90.par and convert that."
            )
    symmetric = (covariances + covariances.T) / 2
    if is_known:
        _require_symmetric(covariances, rows, block)
        _require_positive_definite(symmetric, block)
    return symmetric


def _require_symmetric(covariances: np.ndarray, rows: list[int], block: KeywordBlock) -> None:
    variances = covariances.diagonal()
    asymmetry = abs(covariances - covariances.T) / np.sqrt(np.outer(variances, variances))
    if asymmetry.max() > _LARGEST_ASYMMETRY:
        first, second = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise block.error(
            f"It is not symmetric: rows {rows[first] + 1} and {rows[second] + 1} have the covariances "
            f"{covariances[first, second]:g} and {covariances[second, first]:g}. Correct one."
        )


def _require_positive_definite(covariances: np.ndarray, block: KeywordBlock) -> None:
    try:
        np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise block.error(
            "It is not positive definite, so its correlations are not possible together. Correct it, or bend it."
        ) from None


def _known_thresholds(trait_units: np.ndarray, parameter_file: ParameterFile) -> dict[str, float]:
    """The thresholds that the model holds fixed, by name.

    BLUPF90 holds the first two at 0 and 1. That only sets the scale, unless the variances are known too.
    """
    options = parameter_file.options
    traits = [trait for trait, category_count in enumerate(options.category_counts) if category_count > 2]
    thresholds = _thresholds_fixed_by_blupf90(traits, options)
    if not options.are_variances_known:
        return {}
    known = {}
    for trait in traits:
        trait_name = parameter_file.trait_names[trait]
        for number, threshold in enumerate(thresholds[1:], 2):  # the first is 0 in jaxgen too
            known[f"threshold[{trait_name}.{number}]"] = _rounded(threshold / trait_units[trait])
    return known


def _thresholds_fixed_by_blupf90(traits: list[int], options: Blupf90Options) -> list[float]:
    """The first two thresholds of traits with three or more categories, or all that OPTION thresholds gives."""
    block = options.thresholds
    if block is None or not traits:
        return [0, 1]
    thresholds = block.numbers(block.arguments)
    if len(traits) > 1:
        raise block.error("It is converted for one trait with three or more categories only. Put # before it.")
    threshold_count = options.category_counts[traits[0]] - 1
    if len(thresholds) != threshold_count or thresholds[0] != 0 or (np.diff(thresholds) <= 0).any():
        raise block.error(f"It should give {threshold_count} thresholds that rise from 0.")
    if threshold_count > 2 and not options.are_variances_known:
        raise block.error(
            "jaxgen cannot fix the ratios of thresholds and estimate their scale. Put # before it, or give "
            "OPTION fixed_var too."
        )
    return thresholds.tolist()


def _rounded(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
