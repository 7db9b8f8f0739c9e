"""A pedigree's rows with their animals numbered, before anything is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.faults import FaultHandler
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import MISSING, Column, Table, TableOrigin
from jaxgen.io.text.headings import ANIMAL_HEADINGS
from jaxgen.io.text.labels import joined
from jaxgen.io.text.numbering import numbered, places
from jaxgen.linalg.ordering import first_places, tally
from jaxgen.spec.values import Source

UNKNOWN = MISSING

_BIRTHS = ("born", "birth year", "year of birth", "yob", "birth date", "date of birth", "dob", "birth", "year")
_FOR_CHECKS = {"born": _BIRTHS, "sex": ("sex", "gender")}
_PARENTS = ("sire", "dam", "mgs")


@dataclass(frozen=True)
class PedigreeRows:
    """`animal` and `parents_by_row` are places among the `ids`, of which the first `listed` have rows.

    `roles` names the two parents, `first_row` is by listed animal, and `parents` is by animal. `kept` holds the other
    columns that the model reads. `births` and `sex` serve the checks.
    """

    origin: TableOrigin
    roles: tuple[str, str]
    ids: pd.Index
    listed: int
    animal: np.ndarray
    parents_by_row: np.ndarray
    first_row: np.ndarray
    parents: np.ndarray
    kept: dict[str, Column]
    births: list[Column]
    sex: Column | None

    @cached_property
    def offspring(self) -> np.ndarray:
        """How many each animal has, in each role."""
        return np.array([tally(parents, len(self.ids)) for parents in self.parents])

    def names(self, animals: np.ndarray) -> np.ndarray:
        names = self.ids[animals].to_numpy(object, copy=True)
        names[animals == UNKNOWN] = "unknown"
        return names

    def as_unknown(self, labels: list[str]) -> str:
        """The cure that makes these parents unknown."""
        return self.origin.cure("missing", dict.fromkeys(self.roles, labels))


def read_pedigree_rows(
    source: Source, others: Sequence[str], births: Sequence[str], group_codes: str, report: FaultHandler
) -> PedigreeRows:
    """`births` are those of the `others` that may say when the animals were born."""
    wanted = _FOR_CHECKS | {name: _FOR_CHECKS.get(name, (name,)) for name in others} | dict(ANIMAL_HEADINGS)
    optional = [*_PARENTS, *(name for name in _FOR_CHECKS if name not in others)]
    table = read_table(source, "pedigree", wanted, optional, report)
    roles = "sire", "mgs" if "mgs" in table.columns and "dam" not in table.columns else "dam"
    animals = table["id"].as_ids()
    if not len(animals.labels):
        raise InputError(f"{table.origin.name} lists no animals. Check that it is the right table.")

    kept = {name: without_markers(table[name]) for name in others}
    columns = [animals]
    for role in roles:
        column = table[role].as_ids() if role in table.columns else _absent_parents(role, table, source)
        if group_codes:
            is_negative = column.labels.str.fullmatch(r"-\d+")
            is_group = is_negative if group_codes == "negative" else places(column.labels, animals.labels) < 0
            kept[role] = column.where(column.holds(is_group))
            column = column.without(column.labels[is_group].tolist())
        columns.append(column)

    codes, ids = numbered(joined(*(column.labels for column in columns)))
    by_label = np.split(codes, np.cumsum([len(column.labels) for column in columns[:-1]]))
    by_row = np.array([np.append(by_label[at], UNKNOWN)[column.codes] for at, column in enumerate(columns)])
    listed = len(animals.labels)
    first_row = first_places(by_row[0])
    parents = np.pad(by_row[1:].take(first_row, 1), ((0, 0), (0, len(ids) - listed)), constant_values=UNKNOWN)
    dated = [table[name] for name in dict.fromkeys([*births, "born"]) if name in table.columns]
    sex = table.columns.get("sex")
    return PedigreeRows(table.origin, roles, ids, listed, by_row[0], by_row[1:], first_row, parents, kept, dated, sex)


def _absent_parents(role: str, table: Table, source: Source) -> Column:
    """A pedigree may have dams only, or sires only. It must not be taken for one because a heading is unusual."""
    given = [name for name in ("sire", "dam") if name in table.columns]
    if not given:
        raise InputError(
            f"{table.origin.name} has no column 'sire' or 'dam'. Map their headings, as in "
            'columns = { sire = "Bull", dam = "Cow" }.'
        )
    is_declared = isinstance(source.columns, list) or (source.columns or {}).get(role) == ""
    if not is_declared and (heading := _like_parents(table, given[0], source)):
        mapped = source.columns if isinstance(source.columns, dict) else {}
        raise InputError(
            f"{table.origin.name} has no column '{role}'. If '{heading}' holds the {role}s, "
            f'{table.origin.cure("columns", mapped | {role: heading})}; if none is known, map {role} = "" there.'
        )
    return replace(table["id"], name=role).where(np.zeros(len(table), bool))


def _like_parents(table: Table, role: str, source: Source) -> str | None:
    """A column that is not read, and stands between the animals and their parents or names other listed animals."""
    header = list(table.header)
    unread = [heading for heading in header if heading.strip() and heading not in table.columns]
    unread = [heading for heading in unread if header.count(heading) == 1]
    if not unread:
        return None
    start, end = sorted([header.index("id"), header.index(role)])
    plain = source.model_copy(update={"columns": None, "missing": [], "keep": []})
    others = read_table(plain, "pedigree", {heading: (heading,) for heading in unread}, report=lambda _: None)
    for heading in unread:
        column = others[heading].without(["0"])
        is_other_animal = column.labels.isin(table["id"].labels) & ~column.labels.isin(table[role].labels)
        names_animals = column.share(is_other_animal) > 0.5 and not column.present.all()
        if names_animals or start < header.index(heading) < end:
            return heading
    return None
