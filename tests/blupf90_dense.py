"""Slow, obvious versions of renumf90 and BLUPF90, which use nothing of jaxgen. Each model can write its files."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np


def write_rows(path, rows):
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def as_lines(*lines):
    """The rows of a parameter file. A list is a line of values, and an array is a matrix."""
    for line in lines:
        if isinstance(line, np.ndarray):
            yield from line.tolist()
        else:
            yield line if isinstance(line, list) else [line]


class RenumberedEffect(NamedTuple):
    """A line of EFFECTS. Columns count from 1, by trait."""

    columns: list
    levels: int
    kind: str = "cross"
    nested_in: tuple = ()


class RenumberedGroup(NamedTuple):
    """A RANDOM_GROUP. `rows` are those of its file. `ids` gives the label that the user knows each level by."""

    effects: list
    kind: str
    covariances: np.ndarray
    rows: tuple = ()
    ids: dict | None = None


class Solved(NamedTuple):
    """Records go by trait, and then by row. P is such that y′Py is the sum of squares that REML uses.

    `breeding_values` lists each genetic effect as its trait and its solutions by ID.
    """

    y: np.ndarray
    p: np.ndarray
    breeding_values: list


@dataclass
class RenumberedModel:
    """A renumbered parameter file with its data, whose mixed-model equations can be solved densely."""

    data: list
    traits: list
    weights: list
    effects: list
    residual: np.ndarray
    groups: list
    missing: int = 0

    def write(self, folder):
        write_rows(folder / "renf90.dat", self.data)
        lines = ["DATAFILE", "renf90.dat", "NUMBER_OF_TRAITS", len(self.traits), "NUMBER_OF_EFFECTS", len(self.effects)]
        lines += ["OBSERVATION(S)", self.traits, "WEIGHT(S)", self.weights, "EFFECTS: POSITIONS LEVELS TYPE"]
        lines += [[*effect.columns, effect.levels, effect.kind, *effect.nested_in] for effect in self.effects]
        lines += ["RANDOM_RESIDUAL VALUES", self.residual]
        for number, group in enumerate(self.groups):
            file = ""
            if group.rows:
                file = "renadd.ped" if group.kind.startswith("add_") else f"matrix{number}"
                write_rows(folder / file, group.rows)
            lines += ["RANDOM_GROUP", group.effects, "RANDOM_TYPE", group.kind, "FILE", file]
            lines += ["(CO)VARIANCES", group.covariances]
        write_rows(folder / "renf90.par", as_lines(*lines, f"OPTION missing {self.missing}", "OPTION random_upg"))
        return folder / "renf90.par"

    def address(self, effect, level, trait):
        """The number of an equation. Effects and levels count from 1, and traits from 0."""
        earlier_levels = sum(earlier.levels for earlier in self.effects[: effect - 1])
        return (earlier_levels + level - 1) * len(self.traits) + trait

    def solve(self):
        y, incidence, residual = self._records()
        weighted = np.linalg.solve(residual, incidence)
        left_side = incidence.T @ weighted
        for group in self.groups:
            self._add_group(left_side, group)
        solver = np.linalg.pinv(left_side, rcond=1e-11, hermitian=True) @ weighted.T
        solutions = solver @ y

        breeding_values = []
        for group in self.groups:
            for effect, trait in product(group.effects, range(len(self.traits))):
                if group.kind.startswith("add_") and self.effects[effect - 1].columns[trait]:
                    ids = group.ids or {row[0]: str(row[0]) for row in group.rows}
                    by_id = {label: solutions[self.address(effect, level, trait)] for level, label in ids.items()}
                    breeding_values.append((trait, by_id))
        return Solved(y, np.linalg.inv(residual) - weighted @ solver, breeding_values)

    def _records(self):
        """y, its incidence matrix, and the covariance matrix of its residuals."""
        data = np.array([[0, *map(float, row)] for row in self.data])
        records = [
            (trait, row)
            for trait, column in enumerate(self.traits)
            for row in np.flatnonzero(data[:, column] != self.missing)
        ]
        incidence = np.zeros((len(records), self.address(len(self.effects) + 1, 1, 0)))
        for record, (trait, row) in enumerate(records):
            for number, effect in enumerate(self.effects, 1):
                level, coefficient = _level_and_coefficient(effect, trait, data[row])
                if level:
                    incidence[record, self.address(number, level, trait)] += coefficient

        traits, rows = np.transpose(records)
        weights = np.ones(len(rows))
        if self.weights:
            weight_columns = np.resize(self.weights, len(self.traits))
            weights = data[rows, weight_columns[traits]]
        residual = self.residual[np.ix_(traits, traits)] * (rows[:, None] == rows) / np.sqrt(np.outer(weights, weights))
        return data[rows, np.array(self.traits)[traits]], incidence, residual

    def _add_group(self, left_side, group):
        levels = self.effects[group.effects[0] - 1].levels
        addresses = [
            self.address(effect, level, trait)
            for effect, trait, level in product(group.effects, range(len(self.traits)), range(1, levels + 1))
        ]
        precision = np.kron(np.linalg.inv(group.covariances), _inverse_relationships(group, levels))
        left_side[np.ix_(addresses, addresses)] += precision


def _level_and_coefficient(effect, trait, row):
    value = row[effect.columns[trait]]
    if effect.kind == "cross":
        return int(value), 1
    level = int(row[effect.nested_in[trait]]) if effect.nested_in else 1
    return level, value


def _inverse_relationships(group, levels):
    """The inverse relationship matrix. Unknown parents go to a row and a column 0, which are then dropped."""
    if group.kind == "diagonal":
        return np.eye(levels)
    inverse = np.zeros((levels + 1, levels + 1))
    if group.kind.startswith("user_file"):
        for row, column, value in group.rows:
            inverse[row, column] = value
            inverse[column, row] = value
        return inverse[1:, 1:] if group.kind == "user_file" else np.linalg.inv(inverse[1:, 1:])
    for animal, sire, dam, code, *_ in group.rows:
        contrast = np.zeros(levels + 1)
        np.add.at(contrast, [animal, sire, dam], [1, -0.5, -0.25 if group.kind == "add_sire" else -0.5])
        inverse += np.outer(contrast, contrast) * _mendelian_precision(group.kind, sire, dam, code)
    for unknown_parent_group in range(len(group.rows) + 1, levels + 1):
        inverse[unknown_parent_group, unknown_parent_group] += 1  # OPTION random_upg
    return inverse[1:, 1:]


def _mendelian_precision(kind, sire, dam, code):
    if kind == "add_sire":
        return [16 / 11, 4 / 3, 16 / 15, 1][2 * (sire == 0) + (dam == 0)]
    if kind == "add_an_upginb":
        return code / 1000
    unknown_parents = code - 1 if kind == "add_an_upg" else (sire == 0) + (dam == 0)
    return [2, 4 / 3, 1][unknown_parents]


def inbreeding(parents):
    """Each animal's inbreeding coefficient, by the tabular method.

    `parents` lists each animal after its sire and dam. A parent that it does not list is unknown.
    """
    row_of = {animal: row for row, animal in enumerate(parents)}
    a = np.zeros((len(parents) + 1, len(parents) + 1))  # the last row and column serve unknown parents
    for row, pair in enumerate(parents.values()):
        sire, dam = (row_of.get(parent, -1) for parent in pair)
        a[row, :row] = (a[sire, :row] + a[dam, :row]) / 2
        a[:row, row] = a[row, :row]
        a[row, row] = 1 + a[sire, dam] / 2
    return {animal: a[row, row] - 1 for animal, row in row_of.items()}


def upginb_code(pair, coefficients):
    """The code of add_an_upginb. It is not rounded, so that the two sets of equations can agree to many digits."""
    return 4000 / sum(1 - coefficients[parent] if parent in coefficients else 2 for parent in pair)


@dataclass
class RawEffect:
    """An EFFECT with all that qualifies it. `form` is that of its classes, or of those that it is nested in."""

    columns: list
    kind: str = "cross"
    form: str = "alpha"
    nested_in: list = field(default_factory=list)
    random: str = ""
    optional: list = field(default_factory=list)
    regression_on: list = field(default_factory=list)
    covariances: dict = field(default_factory=dict)


@dataclass
class RawModel:
    """A parameter file of renumf90 with its data.

    `pedigree` has rows of animal, sire, dam, foster dam, year of birth and two groups, with parents first.
    `inbreeding` is INBREEDING's value, or the coefficients of its file.
    """

    data: list
    traits: list
    weights: list
    effects: list
    residual: np.ndarray
    pedigree: list
    missing: int
    combined: dict
    depth: int | None
    inbreeding: str | dict | None
    has_foster_dams: bool
    groups: str
    header_lines: int
    first_year_of_later_group = 2010

    def write(self, folder):
        write_rows(folder / "records.txt", [["a", "header"]] * self.header_lines + self.data)
        write_rows(folder / "herdbook.txt", self.pedigree[::-1])
        lines = [["COMBINE", new, *parts] for new, parts in self.combined.items()]
        lines += ["DATAFILE", "records.txt", "SKIP_HEADER", self.header_lines, "TRAITS", self.traits]
        lines += ["FIELDS_PASSED TO OUTPUT", "", "WEIGHT(S)", self.weights, "RESIDUAL_VARIANCE", self.residual]
        for effect in self.effects:
            lines += self._effect_lines(effect, folder)
        write_rows(folder / "renum.par", as_lines(*lines, f"OPTION missing {self.missing}", "OPTION random_upg"))
        return folder / "renum.par"

    def _effect_lines(self, effect, folder):
        lines = ["EFFECT", [*effect.columns, effect.kind, effect.form if effect.kind == "cross" else ""]]
        if effect.nested_in:
            lines += ["NESTED", [*effect.nested_in, effect.form]]
        if effect.random:
            lines += ["RANDOM", effect.random]
        if effect.optional:
            lines += ["OPTIONAL", effect.optional]
        if effect.random == "animal":
            lines += self._pedigree_lines(folder)
        if effect.regression_on:
            keyword = "RANDOM_REGRESSION" if effect.random else "FIXED_REGRESSION"
            lines += [keyword, "data", "RR_POSITION", effect.regression_on]
        for suffix, matrix in effect.covariances.items():
            lines += [f"(CO)VARIANCES{suffix}", matrix]
        return lines

    def _pedigree_lines(self, folder):
        lines = ["FILE", "herdbook.txt", "FILE_POS", [1, 2, 3, 4 if self.has_foster_dams else 0, 5, 6, 7]]
        if self.depth is not None:
            lines += ["PED_DEPTH", self.depth]
        if self.groups:
            lines += ["UPG_TYPE", self.groups, self.first_year_of_later_group if self.groups == "yob" else ""]
        if isinstance(self.inbreeding, dict):
            write_rows(folder / "inbreeding.txt", self.inbreeding.items())
            lines += ["INBREEDING", "file inbreeding.txt"]
        elif self.inbreeding:
            lines += ["INBREEDING", self.inbreeding]
        return lines

    def renumbered(self):
        """Each effect's numbered levels become a new column, after those of the data that are numbers."""
        data = [[value if isinstance(value, float) else 0 for value in row] for row in self.data]
        model = RenumberedModel(data, self.traits, self.weights, [], self.residual, [], self.missing)
        for effect in self.effects:
            if effect.random == "animal":
                self._renumber_animals(effect, model)
                continue
            classes = effect.columns if effect.kind == "cross" else effect.nested_in
            if classes:
                labels = [self._labels(column, effect.form) if column else None for column in classes]
                numbers = _numbers({label for by_row in labels if by_row for label in by_row})
                added = _add_effects(effect, labels, numbers, len(numbers), model)
            else:
                model.effects.append(RenumberedEffect(effect.columns, 1, "cov"))
                added = [len(model.effects)]
            if effect.random:
                model.groups.append(RenumberedGroup(added, "diagonal", effect.covariances[""]))
        return model

    def _labels(self, column, form):
        labels = ["".join(str(row[part - 1]) for part in self.combined.get(column, [column])) for row in self.data]
        return [str(int(label)) for label in labels] if form == "numer" else labels

    def _renumber_animals(self, effect, model):
        animals = self._labels(max(effect.columns), effect.form)
        rows = {row[0]: row for row in self.pedigree}
        dams = [self._dam(rows[animal]) if animal in rows else "0" for animal in animals]
        has_dams = bool({"mat", "mpe"} & set(effect.optional))
        parents = self._traced(animals, dams if has_dams else [])
        numbers = _numbers(parents)
        pedigree, levels = self._renumbered_pedigree(parents, numbers, rows)

        direct = [animals if column else None for column in effect.columns]
        maternal = [dams if column else None for column in effect.columns]
        added = _add_effects(effect, direct, numbers, levels, model)
        if "mat" in effect.optional:
            added += _add_effects(effect, maternal, numbers, levels, model)
        kind = "add_an_upg" if self.inbreeding == "no-inbreeding" else "add_an_upginb"
        ids = {number: animal for animal, number in numbers.items()}
        model.groups.append(RenumberedGroup(added, kind, effect.covariances[""], pedigree, ids))
        for extra, labels in ("pe", direct), ("mpe", maternal):
            if extra in effect.optional:
                added = _add_effects(effect, labels, numbers, levels, model)
                model.groups.append(RenumberedGroup(added, "diagonal", effect.covariances[f"_{extra.upper()}"]))

    def _renumbered_pedigree(self, parents, numbers, rows):
        """The rows of renadd.ped, and the number of levels: the animals, and then the unknown-parent groups."""
        groups = {animal: self._groups(rows.get(animal)) for animal in parents}
        group_numbers = {}
        coefficients = inbreeding(parents)
        if isinstance(self.inbreeding, dict):
            coefficients = {animal: self.inbreeding.get(animal, 0) for animal in parents}

        pedigree = []
        for animal, pair in parents.items():
            row = [numbers[animal]]
            for parent, group in zip(pair, groups[animal], strict=True):
                if parent not in numbers and group:
                    group_numbers.setdefault(group, len(numbers) + len(group_numbers) + 1)
                row.append(numbers.get(parent) or group_numbers.get(group, 0))
            if self.inbreeding == "no-inbreeding":
                pedigree.append([*row, 3 - sum(parent in numbers for parent in pair)])
            else:
                pedigree.append([*row, upginb_code(pair, coefficients)])
        return pedigree, len(numbers) + len(group_numbers)

    def _dam(self, row):
        return row[3] if self.has_foster_dams and row[3] != "0" else row[2]

    def _traced(self, animals, dams):
        """The parents of each animal that is within PED_DEPTH, with parents first."""
        listed = {row[0]: row[1:3] for row in self.pedigree}
        depth = 3 if self.depth is None else self.depth
        kept = set(animals) if depth else {*animals, *listed}
        for generation in range(depth or 1):
            kept |= {parent for animal in kept for parent in listed.get(animal, ())}
            if generation == 0:
                kept |= set(dams)
        kept = {animal for animal in kept if animal != "0" and not animal.startswith("-")}
        founders = dict.fromkeys(sorted(kept - listed.keys()), ("0", "0"))
        return founders | {animal: pair for animal, pair in listed.items() if animal in kept}

    def _groups(self, row):
        """The groups of an animal's two parents, should they be unknown."""
        if row is None or not self.groups:
            return ["", ""]
        return {
            "in_pedigrees": [parent if parent.startswith("-") else "" for parent in row[1:3]],
            "yob": ["late" if row[4] >= self.first_year_of_later_group else "early"] * 2,
            "group_unisex": [row[5], row[5]],
            "group": [f"sire {row[5]}", f"dam {row[5]}"],
            "group_sex": [f"sire {row[5]}", f"dam {row[6]}"],
        }[self.groups]


def _numbers(labels):
    return {label: number for number, label in enumerate(sorted(set(labels) - {"0"}), 1)}


def _add_effects(effect, labels_by_trait, numbers, levels, model):
    """Add a column of numbered levels to the data and its effects to the model, and return the effects' numbers."""
    columns = []
    column_of = {}
    for labels in labels_by_trait:
        if labels and tuple(labels) not in column_of:
            for row, label in zip(model.data, labels, strict=True):
                row.append(numbers.get(label, 0))
            column_of[tuple(labels)] = len(model.data[0])
        columns.append(column_of[tuple(labels)] if labels else 0)

    first = len(model.effects) + 1
    if effect.regression_on:
        for covariate in effect.regression_on:
            model.effects.append(
                RenumberedEffect([covariate if column else 0 for column in columns], levels, "cov", columns)
            )
    elif effect.kind == "cov":
        model.effects.append(RenumberedEffect(effect.columns, levels, "cov", columns))
    else:
        model.effects.append(RenumberedEffect(columns, levels))
    return list(range(first, len(model.effects) + 1))
