"""Relationships that the user supplies: the inverse matrix in a user_file, and the matrix itself in a user_file_inv."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.blupf90.writing.model_text import ModelKeys
from jaxgen.blupf90.writing.new_table import NewTable


class UserFile(NamedTuple):
    """`keys` give the relationships to a covariance matrix. `levels` are those that have an entry on the diagonal."""

    keys: ModelKeys
    levels: np.ndarray


def read_user_file(block: KeywordBlock, is_inverse: bool) -> UserFile:
    """Read one triangle of a matrix, with a row, a column and a value on each line."""
    table = TextTable(block.path(), block, is_read_by_fortran=True)
    rows = table.column(1, block).as_whole_numbers()
    columns = table.column(2, block).as_whole_numbers()
    values = table.column(3, block).as_numbers()
    unordered_pairs = np.sort(np.column_stack([rows.numbers(), columns.numbers()]), axis=1)
    values.refuse(
        pd.DataFrame(unordered_pairs).duplicated().to_numpy(),
        "is a second entry for its pair of levels. BLUPF90 takes one triangle, and adds up repeats. Give each once.",
    )
    levels = rows.text[rows.text == columns.text]

    fields = {"row": rows, "column": columns, "value": values}
    if table.is_plain and all(table.has_column(field.position, field.text) for field in fields.values()):
        source = table.source_keys({field.position: name for name, field in fields.items()})
    else:
        frame = pd.DataFrame({name: field.text for name, field in fields.items()})
        source = {"path": NewTable("user_file", frame, table.path)}
    source["decimal"] = "."
    key = "inverse" if is_inverse else "relationships"
    return UserFile({key: source}, levels)
