"""The fixed terms of a trait's `variance` or `membership`, as orthogonal columns without an intercept."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxgen.design.fixed.basis import Basis, typical_sizes
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term, Variable

SUBMODEL_SD = 2.5  # of the normal prior on each effect
_REMOTE = 100  # SDs from a covariate's mean to 0, as with years and dates


class Origin(NamedTuple):
    """A covariate x counts as (x − zero) / unit."""

    zero: float
    unit: float

    def __str__(self) -> str:
        return f"from {self.zero:.15g}" + ("" if self.unit == 1 else f", in units of {self.unit:.15g}")


class SubmodelTerms:
    """Columns are centred or, `from_base`, moved so that they are 0 at the base levels and where covariates are 0.

    No variance can be quoted for the year 0, so a covariate that remote then counts from its entry in `origins`.
    `contrasts` gives the effects that users read, and `classes` the average record of each class, under a name like
    `.sex=M`, and of all records, under ''. Both are weights on the columns' coefficients.
    """

    def __init__(self, terms: tuple[Term, ...], records: Records, rows: np.ndarray, from_base: bool) -> None:
        self.terms = terms
        self.columns = np.zeros((0, len(records)))
        self.precision = np.zeros(0)
        self.contrasts = dict[str, np.ndarray]()
        self.classes = {"": np.zeros(0)}
        self.origins = dict(_remote_origins(terms, records, rows)) if from_base else {}
        self._rows = rows
        if len(terms) == 1:
            return
        basis = self._basis = Basis(terms, counted_from(self.origins, records), rows, large=np.inf)
        intercept, *tables = basis.coefficients()
        self._base = intercept.matrix.toarray()[0, 1:] * from_base
        self.columns = self._on_all_rows(basis.columns)
        self.precision = (typical_sizes(basis.columns[1:]) / SUBMODEL_SD) ** 2
        for table in tables:
            name = factor_names(table.term, records)
            for label, weights in zip(table.labels, table.matrix.toarray()[:, 1:], strict=True):
                if weights.any():
                    self.contrasts[f"{name}={label}" if name else label] = weights
        self.classes[""] = self.columns[:, rows].mean(axis=1)
        for label, members in self.class_rows(records):
            self.classes[label] = self.columns[:, members].mean(axis=1)

    def class_rows(self, records: Records) -> Iterator[tuple[str, np.ndarray]]:
        """Each class's name, and the numbers of its rows."""
        numbers = np.flatnonzero(self._rows)
        for term in self.terms:
            if term and records.factors(term) == term:
                levels = records.classes(term, self._rows)
                for code, label in enumerate(levels.labels):
                    yield f".{factor_names(term, records)}={label}", numbers[levels.codes == code]

    def columns_at(self, records: Records) -> np.ndarray:
        """If the covariates were those of these records."""
        if not len(self.columns):
            return self.columns
        return self._on_all_rows(self._basis.columns_at(counted_from(self.origins, records)))

    def prior_sd(self, contrast: str) -> float:
        return float(np.sqrt((self.contrasts[contrast] ** 2 / self.precision).sum()))

    def _on_all_rows(self, with_intercept: np.ndarray) -> np.ndarray:
        columns = np.zeros((len(self._base), len(self._rows)))
        columns[:, self._rows] = with_intercept[1:] - self._base[:, None]
        return columns


def factor_names(term: Term, records: Records) -> str:
    return ":".join(variable.column for variable in records.factors(term))


def counted_from(origins: Mapping[Variable, Origin], records: Records) -> Records:
    """The records with these covariates, and their powers, taken about other origins."""
    variables = dict(records.variables)
    for variable, origin in origins.items():
        powers = records.variables[variable]
        assert isinstance(powers, dict)
        values = (next(iter(powers.values())) - origin.zero) / origin.unit
        variables[variable] = {name: values**degree for degree, name in enumerate(powers, 1)}
    return replace(records, variables=variables)


def _remote_origins(terms: tuple[Term, ...], records: Records, rows: np.ndarray) -> Iterator[tuple[Variable, Origin]]:
    """Round numbers near the mean. A term without its lower terms would become another model, and so stays."""
    present = set(map(frozenset, terms))
    for variable in dict.fromkeys(variable for term in terms for variable in term):
        powers = records.variables[variable]
        if not isinstance(powers, dict) or variable.function not in ("", "linear", "poly"):
            continue
        values = next(iter(powers.values()))[rows]
        is_remote = np.ptp(values) > 0 and abs(values.mean()) > _REMOTE * values.std()
        if is_remote and all(term - {variable} in present for term in present):
            step = float(10 ** np.floor(np.log10(values.std())))
            yield variable, Origin(round(values.mean() / step) * step, step if len(powers) > 1 else 1.0)
