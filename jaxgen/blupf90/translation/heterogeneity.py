"""Residual variances that differ between records: OPTION hetres_int, hetres_pos and hetres_pol."""

import numpy as np

from jaxgen.blupf90.inputs.columns import Columns
from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.blupf90.parameter_file.draft import Draft, Effect

_BY_HAND = "Put # before it, and give the trait a 'variance' in the model file."


def variance_formula(draft: Draft, records: Records, columns: Columns) -> str:
    """The terms of the log residual variance, or '' if it is constant."""
    options = draft.options
    block = options.residual_classes or options.residual_covariates
    if block is None:
        return ""
    if options.residual_classes and options.residual_covariates:
        raise block.problem("BLUPF90 takes either hetres_int or hetres_pos. Keep one of the two.")
    if not draft.is_renumbered:
        raise block.problem(f"Its positions are those of renf90.dat, so convert renf90.par instead. Or: {_BY_HAND}")
    if len(draft.traits) > 1:
        raise block.problem(f"jaxgen varies each trait's residual variance, but not their correlations. {_BY_HAND}")
    if options.are_variances_known:
        raise block.problem(
            "Known residual variances that differ are not converted. Put # before it, and give each record a weight: "
            "the stated residual variance over its own."
        )
    if options.residual_classes:
        return _by_class(block, records, columns)
    return _by_covariates(block, options.residual_coefficients, records, columns)


def _by_class(block: Block, records: Records, columns: Columns) -> str:
    position, levels = block.whole_numbers(block.words[1:], 2)
    if position == 0:
        raise block.problem("Columns are counted from 1. Correct the position.")
    effect = Effect(block, 0, [position], [0], has_numeric_classes=True, levels=levels)
    classes = records.classes(effect, 0)
    classes.refuse(records.observed[0] & (classes.numbers() == 0), "is no class of residual variance. Correct it.")
    return f"factor({columns.add(classes)})"


def _by_covariates(block: Block, coefficients: Block | None, records: Records, columns: Columns) -> str:
    """BLUPF90 fits an intercept only if hetres_pol has a starting value for it. jaxgen always does."""
    positions = block.whole_numbers(block.words[1:])
    if not positions or 0 in positions or len(set(positions)) < len(positions):
        raise block.problem("It should list the covariates' columns, each once.")
    covariates = [records.covariate(position, 0, block) for position in positions]
    if coefficients and len(coefficients.words[1:]) == len(positions):
        design = np.column_stack([field.numbers()[records.observed[0]] for field in covariates])
        nearest_to_one = design @ np.linalg.lstsq(design, np.ones(len(design)))[0]
        if not np.allclose(nearest_to_one, 1):
            raise coefficients.problem(
                "It gives the log residual variance no intercept, and jaxgen's always has one. Put a starting value "
                "for it first."
            )
    return " + ".join(f"linear({columns.add(field)})" for field in covariates)
