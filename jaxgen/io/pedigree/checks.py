"""The checks of a herdbook. Each finds all the lines that fail it."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxgen.io.pedigree.rows import UNKNOWN, PedigreeRows
from jaxgen.io.pedigree.unlisted import doubtful_parents
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.tables.dates import read_dates
from jaxgen.io.tables.faults import Fault
from jaxgen.linalg.ordering import tally

_BISEXUAL_SHARE = 0.25  # of parents, if they serve in both roles
_USUAL_SHARE = 0.8  # of parents, that have the usual sex of their role


def pedigree_faults(rows: PedigreeRows, is_looped: np.ndarray) -> Iterator[Fault]:
    """`is_looped` marks the animals in a loop or below one."""
    sexes = _usual_sexes(rows)
    selfed = _selfed(rows) if sexes is None else np.zeros(0, int)
    are_bisexual = _are_bisexual(rows, selfed)
    if is_looped.any():
        yield from _loops(rows, is_looped)
    yield from _without_id(rows)
    yield from _contradictions(rows)
    yield from _doubtful_parents(rows, are_bisexual)
    if not are_bisexual:
        yield from _both_sexes(rows, selfed)
    if sexes is not None:
        yield from _wrong_sex(rows, sexes)
    if "birth_order" not in rows.origin.allowed:
        yield from _born_too_late(rows)


def _in_case_of_code(rows: PedigreeRows, animals: np.ndarray) -> str:
    """A code for unknown, like 999, may be the ID of a listed animal too."""
    names = rows.ids[animals]
    codes = names[codes_for_unknown(names, names[:0])].tolist()
    return f" If '{codes[0]}' means an unknown parent, {rows.as_unknown(codes[:1])}." if codes else ""


def _without_id(rows: PedigreeRows) -> list[Fault]:
    nameless = np.flatnonzero((rows.animal == UNKNOWN) & (rows.parents_by_row != UNKNOWN).any(axis=0))
    message = "the animal has parents but no ID. Give it one, or delete the row."
    return rows.origin.faults(nameless, "id", [""] * len(nameless), [message] * len(nameless))


def _contradictions(rows: PedigreeRows) -> Iterator[Fault]:
    """An animal may have several rows, if they agree."""
    if rows.listed == len(rows.animal):
        return
    named = np.flatnonzero(rows.animal != UNKNOWN)
    repeats = named[rows.first_row[rows.animal[named]] != named]
    firsts = rows.first_row[rows.animal[repeats]]
    names = rows.names(rows.animal[repeats])

    def parents(row: int) -> str:
        return " and ".join(rows.names(rows.parents_by_row[:, row]))

    differ = (rows.parents_by_row[:, repeats] != rows.parents_by_row[:, firsts]).any(axis=0)
    messages = [
        f"{names[at]} has parents {parents(repeats[at])} here, but {parents(firsts[at])} on "
        f"{rows.origin.line(firsts[at])}. Delete the wrong row, or give one of the two animals another ID."
        for at in np.flatnonzero(differ)
    ]
    yield from rows.origin.faults(repeats[differ], "id", names[differ], messages)
    for column in rows.kept.values():
        differ = column.codes[repeats] != column.codes[firsts]
        messages = [
            f"{names[at]} has another '{column.name}' on {rows.origin.line(firsts[at])}. Delete the wrong row."
            for at in np.flatnonzero(differ)
        ]
        yield from rows.origin.faults(repeats[differ], "id", names[differ], messages)


def _doubtful_parents(rows: PedigreeRows, are_bisexual: bool) -> Iterator[Fault]:
    if not (doubts := doubtful_parents(rows, are_bisexual)):
        return
    is_doubtful = np.append(rows.ids.isin(list(doubts)), False)
    for role, parents in zip(rows.roles, rows.parents_by_row, strict=True):
        found = np.flatnonzero(is_doubtful[parents])
        names = rows.names(parents[found])
        messages = {name: f"'{name:.80}' in column '{role}' {doubts[name]}" for name in set(names)}
        yield from rows.origin.faults(found, role, names, [messages[name] for name in names])


def _selfed(rows: PedigreeRows) -> np.ndarray:
    sire, dam = rows.parents
    return np.unique(sire[(sire == dam) & (sire != UNKNOWN) & (sire < rows.listed)])


def _are_bisexual(rows: PedigreeRows, selfed: np.ndarray) -> bool:
    """Whether a parent may serve in both roles, as most plants can: many do, or several are selfed."""
    if rows.roles[1] == "mgs" or "both_sexes" in rows.origin.allowed:
        return True
    both = np.count_nonzero(rows.offspring.all(axis=0))
    return bool(both >= _BISEXUAL_SHARE * np.count_nonzero(rows.offspring.any(axis=0)) or len(selfed) > 1)


def _both_sexes(rows: PedigreeRows, selfed: np.ndarray) -> Iterator[Fault]:
    """Each is reported where it has the rarer of its two roles."""
    is_both = np.append(rows.offspring.all(axis=0), False)
    is_both[rows.listed :] = False
    is_both[selfed] = False
    if not is_both.any():
        return
    rarer_role = np.append(rows.offspring[0] >= rows.offspring[1], False).astype(int)
    for slot, role in enumerate(rows.roles):
        parents = rows.parents_by_row[slot]
        found = np.flatnonzero(is_both[parents] & (rarer_role[parents] == slot))
        names = rows.names(parents[found])
        elsewhere = _first_rows_naming(rows, 1 - slot)[parents[found]]
        messages = [
            f"{name} is a {role} here, but a {rows.roles[1 - slot]} on {rows.origin.line(row)}. Correct the wrong one "
            f"or, if it can be both, {rows.origin.cure('allow', ['both_sexes'])}."
            for name, row in zip(names, elsewhere, strict=True)
        ]
        yield from rows.origin.faults(found, role, names, messages)


def _first_rows_naming(rows: PedigreeRows, slot: int) -> np.ndarray:
    """For each animal, the first row that has it as this parent."""
    first = np.full(len(rows.ids) + 1, len(rows.animal))
    np.minimum.at(first, rows.parents_by_row[slot], np.arange(len(rows.animal)))
    return first


def _with_one_role(rows: PedigreeRows) -> np.ndarray:
    """For each role, the listed animals that have only that one."""
    has_role = rows.offspring[:, : rows.listed] > 0
    return has_role & ~has_role[::-1]


def _usual_sexes(rows: PedigreeRows) -> list[int] | None:
    """The codes of the sires' and the dams' sex, if they differ. So any language or coding of sex serves."""
    if rows.sex is None or rows.roles[1] == "mgs" or "both_sexes" in rows.origin.allowed or len(rows.sex.labels) < 2:
        return None
    sex = rows.sex.codes[rows.first_row]
    counts = np.array([tally(sex[is_parent], len(rows.sex.labels)) for is_parent in _with_one_role(rows)])
    male, female = counts.argmax(axis=1).tolist()
    usual = counts.max(axis=1)
    is_clear = usual.all() and usual.sum() >= _USUAL_SHARE * counts.sum()
    return [male, female] if is_clear and male != female else None


def _wrong_sex(rows: PedigreeRows, sexes: list[int]) -> Iterator[Fault]:
    assert rows.sex is not None
    sex = rows.sex.codes[rows.first_row]
    for slot, is_parent in enumerate(_with_one_role(rows)):
        animals = np.flatnonzero(is_parent & (sex == sexes[1 - slot]))
        if not len(animals):
            continue
        role = rows.roles[slot]
        label = rows.sex.labels[sexes[1 - slot]]
        messages = [
            f"{name} has the sex '{label}', but is a {role} on {rows.origin.line(row)}. Correct the wrong one or, if "
            f"it can be both, {rows.origin.cure('allow', ['both_sexes'])}."
            for name, row in zip(rows.names(animals), _first_rows_naming(rows, slot)[animals], strict=True)
        ]
        yield from rows.origin.faults(rows.first_row[animals], "sex", [label] * len(animals), messages)


def _born_too_late(rows: PedigreeRows) -> Iterator[Fault]:
    """By the first column that holds years or dates. One year can see two generations."""
    for column in rows.births:
        dates = read_dates(column)
        if np.isnan(dates.earliest).all():
            continue
        code = np.pad(column.codes[rows.first_row], (0, len(rows.ids) + 1 - rows.listed), constant_values=UNKNOWN)
        earliest = np.append(dates.earliest, np.nan)[code]
        latest = np.append(dates.latest, np.nan)[code[: rows.listed]]
        labels = column.labels.to_numpy(object)
        for role, parents in zip(rows.roles, rows.parents[:, : rows.listed], strict=True):
            animals = np.flatnonzero(earliest[parents] > latest)
            late = parents[animals]
            messages = [
                f"{name} was born in {labels[code[animal]]}, but its {role} {parent_name} in {labels[code[parent]]} "
                f"({rows.origin.line(rows.first_row[parent])}). Correct the {role} or '{column.name}' or, to leave "
                f"births unchecked, {rows.origin.cure('allow', ['birth_order'])}."
                for animal, name, parent, parent_name in zip(
                    animals, rows.names(animals), late, rows.names(late), strict=True
                )
            ]
            yield from rows.origin.faults(rows.first_row[animals], role, rows.names(late), messages)
        return


def _loops(rows: PedigreeRows, is_looped: np.ndarray) -> list[Fault]:
    """One loop from each set of animals that all descend from one another."""
    slot, child = np.nonzero((rows.parents != UNKNOWN) & is_looped)
    parent = rows.parents[slot, child]
    descent = sparse.csr_array((np.ones(len(child)), (child, parent)), (len(rows.ids),) * 2)
    knot = connected_components(descent, connection="strong")[1]
    is_within = knot[child] == knot[parent]
    parent_in_knot = dict(zip(child[is_within].tolist(), parent[is_within].tolist(), strict=True))
    members = np.unique(child[is_within])
    loops = [_loop_above(start, parent_in_knot) for start in members[np.unique(knot[members], return_index=True)[1]]]
    loops.sort()

    messages = []
    for loop in loops:
        steps = [f"{rows.ids[member]} ({rows.origin.line(rows.first_row[member])})" for member in loop[:20]]
        steps += [f"{len(loop) - 20:,} more"] if len(loop) > 20 else []
        name = rows.ids[loop[0]]
        messages.append(
            f"{name} is its own ancestor: {' descends from '.join([*steps, name])}. Correct one of these parents, or "
            f"make it unknown.{_in_case_of_code(rows, np.array(loop))}"
        )
    animals = np.array([loop[0] for loop in loops])
    return rows.origin.faults(rows.first_row[animals], "id", rows.names(animals), messages)


def _loop_above(animal: int, parent_of: dict[int, int]) -> list[int]:
    step_of: dict[int, int] = {}
    while animal not in step_of:
        step_of[animal] = len(step_of)
        animal = parent_of[animal]
    return list(step_of)[step_of[animal] :]
