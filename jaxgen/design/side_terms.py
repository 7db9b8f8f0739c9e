"""The fixed terms of a trait's `variance` or `membership`, as orthogonal columns without an intercept."""

import numpy as np

from jaxgen.design.basis import Basis, typical_sizes
from jaxgen.design.records import Records
from jaxgen.spec.formula import Term

SIDE_SD = 2.5  # of the normal prior on each effect


class SideTerms:
    """Columns are centred or, `from_base`, moved so that they are 0 at the base levels and where covariates are 0.

    `contrasts` gives the effects that users read, and `classes` the average record of each class, under a name like
    `.sex=M`, and of all records, under ''. Both are weights on the columns' coefficients.
    """

    def __init__(self, terms: tuple[Term, ...], records: Records, rows: np.ndarray, from_base: bool) -> None:
        self.columns, self.precision = np.zeros((0, len(records))), np.zeros(0)
        self.contrasts, self.classes = dict[str, np.ndarray](), {"": np.zeros(0)}
        if len(terms) == 1:
            return
        basis = self._basis = Basis(terms, records, rows, large=np.inf)
        intercept, *tables = basis.coefficients()
        self._origin = intercept.matrix.toarray()[0, 1:] * from_base
        columns = basis.columns[1:] - self._origin[:, None]
        self.columns, self.classes[""] = np.zeros((len(columns), len(records))), columns.mean(axis=1)
        self.columns[:, rows], self.precision = columns, (typical_sizes(basis.columns[1:]) / SIDE_SD) ** 2
        for table in tables:
            name = ":".join(variable.column for variable in records.factors(table.term))
            for label, weights in zip(table.labels, table.matrix.toarray()[:, 1:], strict=True):
                if weights.any():
                    self.contrasts[f"{name}={label}" if name else label] = weights
            if name and records.factors(table.term) == table.term:
                levels = records.classes(table.term, rows)
                for code, label in enumerate(levels.labels):
                    self.classes[f".{name}={label}"] = columns[:, levels.codes == code].mean(axis=1)

    def average(self, records: Records) -> np.ndarray:
        """The average record, if the covariates were these."""
        return self._basis.average_row(records)[1:] - self._origin if len(self.columns) else np.zeros(0)

    def prior_sd(self, contrast: str) -> float:
        return float(np.sqrt((self.contrasts[contrast] ** 2 / self.precision).sum()))
