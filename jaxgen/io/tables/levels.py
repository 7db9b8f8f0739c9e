"""A closed list of levels, such as the animals of a user's matrix or of a file of genotypes."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxgen.io.tables.table import Column
from jaxgen.io.text.numbering import indices_among

ADD_A_ROW = "add a row for it there"


@dataclass(frozen=True)
class ListedLevels:
    """Messages call the file that lists the `ids` by `name`, and say `how_to_add` a level that it lacks."""

    name: str
    ids: pd.Index
    how_to_add: str = field(default=ADD_A_ROW, kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, column: Column) -> np.ndarray:
        """The level that each label of a column names, or −1."""
        return indices_among(column.labels, self.ids)
