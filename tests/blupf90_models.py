"""Random models of BLUPF90, raw and renumbered, with their data. All of them can be converted."""

import numpy as np

from tests.blupf90_dense import (
    RawEffect,
    RawModel,
    RenumberedEffect,
    RenumberedGroup,
    RenumberedModel,
    inbreeding,
    upginb_code,
)

TRAITS = [1, 2, 3]
WEIGHTS = [4, 5, 6]
COVARIATES = [7, 8, 9]
SEX = 10
HERD = 11
PEN = 12  # with many levels, which jaxgen keeps apart from its dense columns
ANIMAL = 13
DAM = 14
SIRE = 15
HERD_AND_SEX = 20

LEVELS = {SEX: 2, HERD: 4, PEN: 36}
ANIMALS = 24
FOUNDERS = 6


class RandomChoices:
    """The random choices that make up a model and its data."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def happens(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, choices):
        """One or more of the choices, in order."""
        return [choice for choice in choices if self.happens(0.5)] or [self.pick(*choices)]

    def by_trait(self, column, trait_count):
        """An effect's column for each trait, or 0 for a trait that lacks it."""
        traits = self.some(range(trait_count)) if self.happens(0.25) else range(trait_count)
        return [column if trait in traits else 0 for trait in range(trait_count)]

    def covariances(self, size):
        root = self.rng.normal(size=(size, size + 2))
        return (root @ root.T / size + 0.2 * np.eye(size)).round(3)

    def parents(self, are_dams_known):
        """Each animal's sire, who is odd, and dam, who is even. If all parents are founders, none is inbred."""
        largest_age_gap = self.pick(4, 8, None)
        parents = dict.fromkeys(range(1, FOUNDERS + 1), (0, 0))
        for animal in range(FOUNDERS + 1, ANIMALS + 1):
            elders = range(max(1, animal - largest_age_gap), animal) if largest_age_gap else range(1, FOUNDERS + 1)
            sire = self.pick(*(elder for elder in elders if elder % 2))
            dam = self.pick(*(elder for elder in elders if not elder % 2))
            is_sire_known = not self.happens(0.1)
            is_dam_known = are_dams_known or self.happens(0.85)
            parents[animal] = (sire if is_sire_known else 0, dam if is_dam_known else 0)
        return parents

    def data(self, parents, missing):
        """Rows of the columns above. A class may be 0 in some."""
        youngest = range(self.pick(FOUNDERS + 1, ANIMALS - 5), ANIMALS + 1)
        share_missing = self.pick(0, 0.2)
        has_zeros = {column: self.happens(0.25) for column in (SEX, HERD, PEN, ANIMAL)}
        rows = []
        for row_number in range(self.pick(30, 30, 80)):
            records = [float(missing) if self.happens(share_missing) else y for y in self._numbers(20, 40)]
            classes = {column: int(self.rng.integers(levels)) + 1 for column, levels in LEVELS.items()}
            classes[PEN] = row_number // 2 % LEVELS[PEN] + 1
            classes[ANIMAL] = self.pick(*youngest)
            sire, dam = parents[classes[ANIMAL]]
            levels = [0 if has_zeros[column] and self.happens(0.15) else level for column, level in classes.items()]
            weights = self._numbers(0.5, 2)
            covariates = self._numbers(-1, 1)
            rows.append([*records, *weights, *covariates, *levels, dam, sire])
        return rows

    def _numbers(self, low, high):
        return self.rng.uniform(low, high, 3).round(2).tolist()

    def weights(self, trait_count):
        return self.pick([], [], WEIGHTS[:1], WEIGHTS[:trait_count])

    def covariate_columns(self, trait_count, missing):
        """The first trait may be a covariate of the others."""
        if trait_count > 1 and missing == 0 and self.happens(0.3):
            return [0, *[TRAITS[0]] * (trait_count - 1)]
        return self.by_trait(self.pick(*COVARIATES), trait_count)


def renumbered_model(seed):
    random = RandomChoices(seed)
    trait_count = random.pick(1, 1, 2, 3)
    missing = random.pick(0, -999)
    parents = random.parents(are_dams_known=random.happens(0.5))
    data = random.data(parents, missing)
    residual = random.covariances(trait_count)
    model = RenumberedModel(data, TRAITS[:trait_count], random.weights(trait_count), [], residual, [], missing)

    model.effects.append(RenumberedEffect([random.pick(SEX, HERD) for _ in range(trait_count)], LEVELS[HERD]))
    for _ in range(random.pick(0, 1, 2, 3)):
        classes = random.pick(SEX, HERD, PEN)
        covariates = random.covariate_columns(trait_count, missing)
        crossed = RenumberedEffect(random.by_trait(classes, trait_count), LEVELS[classes])
        nested = RenumberedEffect(covariates, LEVELS[classes], "cov", [classes] * trait_count)
        model.effects.append(random.pick(crossed, nested, RenumberedEffect(covariates, 1, "cov")))

    if random.happens(0.85):
        _add_genetic_groups(model, parents, random)
    for _ in range(random.pick(0, 1, 2)):
        column = random.pick(HERD, ANIMAL, ANIMAL, DAM, 0)
        levels = LEVELS.get(column, ANIMALS) if column else 1
        if random.happens(0.3):
            kind = random.pick("user_file", "user_file_inv")
            _add_group(model, [column], levels, kind, _triangle(levels, random), random)
        else:
            _add_group(model, [column], levels, "diagonal", (), random)
    return model


def _triangle(levels, random):
    matrix = random.covariances(levels)
    return [(row + 1, column + 1, matrix[row, column]) for row in range(levels) for column in range(row + 1)]


def _add_genetic_groups(model, parents, random):
    kind = random.pick("add_animal", "add_animal", "add_an_upg", "add_an_upginb", "add_sire")
    groups = [ANIMALS + 1, ANIMALS + 2] if "upg" in kind and random.happens(0.6) else []
    coefficients = inbreeding(parents)
    rows = []
    for animal, pair in parents.items():
        code = upginb_code(pair, coefficients) if kind == "add_an_upginb" else 1 + pair.count(0)
        rows.append([animal, *(parent or random.pick(0, *groups, *groups) for parent in pair), code])
    rows = [rows[index] for index in random.rng.permutation(len(rows))]

    columns = random.pick([ANIMAL], [ANIMAL], [ANIMAL, DAM], [DAM, ANIMAL], [ANIMAL, SIRE])
    are_correlated = random.happens(0.7)
    columns_by_group = [columns] if are_correlated else [[column] for column in columns]
    for correlated in columns_by_group:
        _add_group(model, correlated, ANIMALS + len(groups), kind, rows, random)


def _add_group(model, columns, levels, kind, rows, random):
    """Add a random group with an intercept, slopes, or both on each column. Column 0 has slopes that are not nested."""
    trait_count = len(model.traits)
    first = len(model.effects) + 1
    for column in columns:
        covariates = random.pick([0], [0], [0], [0, COVARIATES[0]], COVARIATES[:2]) if column else COVARIATES[1:]
        for covariate in covariates:
            if covariate:
                nested_in = [column] * trait_count if column else ()
                model.effects.append(
                    RenumberedEffect(random.by_trait(covariate, trait_count), levels, "cov", nested_in)
                )
            else:
                model.effects.append(RenumberedEffect(random.by_trait(column, trait_count), levels))
    numbers = list(range(first, len(model.effects) + 1))
    model.groups.append(RenumberedGroup(numbers, kind, random.covariances(len(numbers) * trait_count), rows))


def raw_model(seed):
    random = RandomChoices(seed)
    trait_count = random.pick(1, 1, 2, 3)
    missing = random.pick(0, -999)
    groups = random.pick("in_pedigrees", "yob", "group", "group_unisex", "group_sex") if random.happens(0.3) else ""
    parents = random.parents(are_dams_known=bool(groups) or random.happens(0.5))
    data = random.data(parents, missing)
    for row in data:
        row[SEX - 1] = ["0", "M", "F"][row[SEX - 1]]
        row[HERD - 1] = f"{row[HERD - 1]:0{random.pick(1, 2)}}" if row[HERD - 1] else "0"
        row[ANIMAL - 1] = _id(row[ANIMAL - 1])

    effects = [RawEffect([random.pick(SEX, HERD, HERD_AND_SEX) for _ in range(trait_count)])]
    effects += [_raw_effect(trait_count, missing, random) for _ in range(random.pick(0, 1, 2, 3))]
    effects.insert(random.pick(1, len(effects)), _raw_animal_effect(trait_count, random))
    coefficients = {_id(animal): round(random.rng.uniform(0, 0.2), 3) for animal in parents}
    return RawModel(
        data,
        TRAITS[:trait_count],
        random.weights(trait_count),
        effects,
        random.covariances(trait_count),
        _raw_pedigree(parents, groups, random),
        missing,
        combined={HERD_AND_SEX: [HERD, SEX]},
        depth=random.pick(None, None, 0, 1, 2),
        inbreeding=random.pick(None, None, "pedigree", "no-inbreeding", coefficients),
        has_foster_dams=random.happens(0.2),
        groups=groups,
        header_lines=random.pick(0, 0, 2),
    )


def _id(animal):
    return f"UK{animal}" if animal else "0"


def _raw_effect(trait_count, missing, random):
    classes = random.pick(SEX, HERD, PEN, HERD_AND_SEX)
    form = random.pick("alpha", "numer") if classes in (HERD, PEN) else "alpha"
    covariates = random.covariate_columns(trait_count, missing)
    effect = random.pick(
        RawEffect(random.by_trait(classes, trait_count), "cross", form),
        RawEffect(random.by_trait(classes, trait_count), "cross", form, regression_on=random.some(COVARIATES)),
        RawEffect(covariates, "cov", form, nested_in=[classes] * trait_count),
        RawEffect(covariates, "cov"),
    )
    if random.happens(0.4):
        effect.random = "diagonal"
        effect.covariances[""] = random.covariances(trait_count * max(1, len(effect.regression_on)))
    return effect


def _raw_animal_effect(trait_count, random):
    effect = RawEffect(random.by_trait(ANIMAL, trait_count), random="animal")
    effect.optional = [extra for extra in ("pe", "mat", "mpe") if random.happens(0.35)]
    effect.regression_on = COVARIATES[:2] if random.happens(0.25) else []
    size = trait_count * max(1, len(effect.regression_on))
    effect.covariances[""] = random.covariances(2 * size if "mat" in effect.optional else size)
    for extra in effect.optional:
        if extra != "mat":
            effect.covariances[f"_{extra.upper()}"] = random.covariances(size)
    return effect


def _raw_pedigree(parents, groups, random):
    """Without groups, a parent and a recorded animal may have no row."""
    unlisted = {1, ANIMALS} if not groups and random.happens(0.4) else set()
    rows = []
    for animal, pair in parents.items():
        unknown = random.pick("-1", "-2") if groups == "in_pedigrees" else "0"
        foster_dam = random.pick(2, 4, 6) if animal > FOUNDERS and random.happens(0.3) else 0
        row = [_id(animal), *(_id(parent) if parent else unknown for parent in pair), _id(foster_dam)]
        if animal not in unlisted:
            rows.append([*row, 1960 + 3 * animal, random.pick("north", "south"), random.pick("north", "east")])
    return rows
