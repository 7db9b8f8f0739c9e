"""A user's own relationships: the inverse matrix in a user_file, and the matrix itself in a user_file_inv."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.blupf90.writing import NewTable


class UserFile(NamedTuple):
    """`keys` are for its covariance matrix, and `levels` are those that have an entry on the diagonal."""

    keys: dict[str, Any]
    levels: np.ndarray


def read_user_file(block: Block, is_inverse: bool) -> UserFile:
    table = TextTable(block.path(), block, is_read_by_fortran=True)
    rows = table.field(1, block).as_whole_numbers()
    columns = table.field(2, block).as_whole_numbers()
    values = table.field(3, block).as_numbers()
    pairs = pd.DataFrame(np.sort(np.column_stack([rows.numbers(), columns.numbers()]), axis=1))
    values.refuse(
        pairs.duplicated().to_numpy(),
        "is a second entry for its pair of levels. BLUPF90 takes one triangle, and adds up repeats. Give each once.",
    )
    levels = rows.text[rows.text == columns.text]

    fields = {"row": rows, "column": columns, "value": values}
    if table.is_plain and all(np.array_equal(field.text, table.text(field.position)) for field in fields.values()):
        source = table.source({field.position: name for name, field in fields.items()})
    else:
        frame = pd.DataFrame({name: field.text for name, field in fields.items()})
        source = {"path": NewTable("user_file", frame, table.path)}
    source["decimal"] = "."
    return UserFile({"inverse" if is_inverse else "relationships": source}, levels)
