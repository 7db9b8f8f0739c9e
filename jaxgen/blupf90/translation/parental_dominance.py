"""The file of par_domin, a pedigree of sire-dam subclasses, as the inverse of their relationships."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.blupf90.writing.model_text import ModelKeys
from jaxgen.blupf90.writing.new_table import NewTable
from jaxgen.io.pedigree.subclasses import PARENT_SUBCLASSES, regressions_on_parent_subclasses

_ANCESTORS_IN_FILE = [(0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (1, 2), (2, 1), (2, 2)]  # as in PARENT_SUBCLASSES
_ANCESTORS = len(_ANCESTORS_IN_FILE)
_MOST_SUBCLASSES = 100_000_000


def read_parental_dominance(block: KeywordBlock, level_count: int) -> ModelKeys:
    """The key `inverse`. A subclass without a line has no known ancestor."""
    if level_count > _MOST_SUBCLASSES:
        raise block.error(f"Its effect has {level_count:,} levels; the limit is {_MOST_SUBCLASSES:,}.")
    table = TextTable(block.path(), block, is_read_by_fortran=True)
    *levels, code = (table.column(position, block).as_whole_numbers() for position in range(1, _ANCESTORS + 3))
    for column in levels:
        least = 1 if column is levels[0] else 0
        is_outside = (column.numbers() < least) | (column.numbers() > level_count)
        column.refuse(is_outside, f"is not among the effect's {level_count} levels. Correct one of the two.")
    levels[0].refuse(levels[0].is_repeat(), "has an earlier line too. Delete one.")
    subclass, *ancestors = (column.numbers().astype(int) - 1 for column in levels)
    is_known = np.array(ancestors) >= 0
    code.refuse(
        code.numbers() != 2 ** np.arange(_ANCESTORS) @ is_known,
        "is not the sum of 1, 2, 4, ..., 128 over the columns from 2 to 9 that are not 0. Correct it.",
    )

    in_usual_order = [ancestors[_ANCESTORS_IN_FILE.index(ancestor)] for ancestor in PARENT_SUBCLASSES]
    inverse = _inverse(subclass, np.array(in_usual_order), level_count)
    triangle = sparse.tril(inverse).tocsr().tocoo()
    frame = pd.DataFrame({"row": triangle.row + 1, "column": triangle.col + 1, "value": triangle.data})
    return {"inverse": {"path": NewTable("dominance", frame, table.path), "decimal": "."}}


def _inverse(subclass: np.ndarray, ancestors: np.ndarray, size: int) -> sparse.csr_array:
    """(I − B)′R⁻¹(I − B), where B holds the regressions and R the variances that they leave."""
    regressions, unexplained_by_line = regressions_on_parent_subclasses(ancestors >= 0)
    unexplained = np.ones(size)
    unexplained[subclass] = unexplained_by_line

    places, lines = np.nonzero(ancestors >= 0)
    on_ancestors = sparse.csr_array(
        (regressions[places, lines], (subclass[lines], ancestors[places, lines])), (size, size)
    )
    deviations = sparse.eye_array(size) - on_ancestors
    return deviations.T @ sparse.diags_array(1 / unexplained) @ deviations
