"""Residual variances that differ between records: OPTION hetres_int, hetres_pos and hetres_pol."""

import numpy as np

from jaxgen.blupf90.inputs.records import Blupf90Records
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.blupf90.parameter_file.contents import NO_COLUMN, Blupf90Effect, ParameterFile
from jaxgen.blupf90.translation.columns import ConvertedColumns

_BY_HAND = "Put # before it, and give the trait a 'variance' in the model file."
_ONLY_TRAIT = 0  # these options are refused in a model of several traits


def variance_formula(parameter_file: ParameterFile, records: Blupf90Records, columns: ConvertedColumns) -> str:
    """The terms of the log residual variance, or '' if it is constant."""
    options = parameter_file.options
    block = options.residual_classes or options.residual_covariates
    if block is None:
        return ""
    if options.residual_classes and options.residual_covariates:
        raise block.error("BLUPF90 takes either hetres_int or hetres_pos. Keep one of the two.")
    if not parameter_file.is_renumbered:
        raise block.error(f"Its positions are those of renf90.dat, so convert renf90.par instead. Or: {_BY_HAND}")
    if parameter_file.trait_count > 1:
        raise block.error(f"jaxgen varies each trait's residual variance, but not their correlations. {_BY_HAND}")
    if options.are_variances_known:
        raise block.error(
            "Known residual variances that differ are not converted. Put # before it, and give each record a weight: "
            "the stated residual variance over its own."
        )
    if options.residual_classes:
        return _formula_of_classes(block, records, columns)
    return _formula_of_covariates(block, options.residual_coefficients, records, columns)


def _formula_of_classes(block: KeywordBlock, records: Blupf90Records, columns: ConvertedColumns) -> str:
    """hetres_int gives a column of classes and their number. Each class has a residual variance."""
    position, level_count = block.whole_numbers(block.arguments, count=2)
    if position == NO_COLUMN:
        raise block.error("Columns are counted from 1. Correct the position.")
    as_an_effect = Blupf90Effect(
        block,
        number=0,
        class_columns=[position],
        covariate_columns=[NO_COLUMN],
        has_numeric_classes=True,
        level_count=level_count,
    )
    classes = records.classes(as_an_effect, _ONLY_TRAIT)
    has_no_class = records.observed[_ONLY_TRAIT] & (classes.numbers() == 0)
    classes.refuse(has_no_class, "is no class of residual variance. Correct it.")
    return f"factor({columns.add(classes)})"


def _formula_of_covariates(
    block: KeywordBlock, starting_values: KeywordBlock | None, records: Blupf90Records, columns: ConvertedColumns
) -> str:
    """hetres_pos gives the columns of covariates, and hetres_pol the starting values of their coefficients.

    BLUPF90 fits an intercept only if there is a starting value for it, and jaxgen always does. So without that value,
    the models agree only if the covariates span the intercept.
    """
    positions = block.whole_numbers(block.arguments)
    if not positions or NO_COLUMN in positions or len(set(positions)) < len(positions):
        raise block.error("It should list the covariates' columns, each once.")
    covariates = [records.covariate(position, _ONLY_TRAIT, block) for position in positions]
    if starting_values and len(starting_values.arguments) == len(positions):
        design = np.column_stack([covariate.numbers()[records.observed[_ONLY_TRAIT]] for covariate in covariates])
        if not _spans_intercept(design):
            raise starting_values.error(
                "It gives the log residual variance no intercept, and jaxgen's always has one. Put a starting value "
                "for it first."
            )
    return " + ".join(f"linear({columns.add(covariate)})" for covariate in covariates)


def _spans_intercept(design: np.ndarray) -> bool:
    coefficients = np.linalg.lstsq(design, np.ones(len(design)))[0]
    return np.allclose(design @ coefficients, 1)
