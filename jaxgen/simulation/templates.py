"""The tables that records are simulated on: a user's own, or a generated herdbook with a model's columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, suggest
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import Table
from jaxgen.io.text.headings import ANIMAL_HEADINGS
from jaxgen.records.population import read_model_pedigree
from jaxgen.simulation.herdbook import Herdbook, breed
from jaxgen.spec.formula import BREED_FUNCTIONS
from jaxgen.spec.model import UNUSED_PEDIGREE, Model
from jaxgen.spec.modelfile import Keys, ModelLike, resolve_model
from jaxgen.spec.study import Herd

FIRST_YEAR = 2015
_LATER = "<generated>"
_FIXED_CLASSES, _RANDOM_CLASSES, _GROUPS = 2, 50, 3


def _data_columns(model: Model) -> list[str]:
    supplied = {v.column for trait in model.trait for v in trait.variables if v.function in BREED_FUNCTIONS}
    return [name for name in dict.fromkeys(n for trait in model.trait for n in trait.columns) if name not in supplied]


def _frame(table: Table) -> pd.DataFrame:
    return pd.DataFrame(
        {name: np.append(own.labels, "")[own.codes] for name, own in table.columns.items()}, dtype=object
    )


def own_tables(models: Iterable[Model]) -> dict[str, pd.DataFrame]:
    """The first model's, with the columns that any of them reads. Traits that the records lack get no column."""
    model, *others = models
    wanted = {name: ANIMAL_HEADINGS.get(name, (name,)) for own in (model, *others) for name in _data_columns(own)}
    optional = [*model.names, *model.inherited_columns, *filter(None, (trait.censored for trait in model.trait))]
    tables = {"data": _frame(read_table(model.data, "data", wanted, optional))}
    if pedigree := read_model_pedigree(model, [name for other in others for name in other.pedigree_columns]):
        sire, second = np.append(pedigree.ids, "")[pedigree.parents[:, : pedigree.listed]]
        family = pd.DataFrame(
            {"id": pedigree.ids[: pedigree.listed], "sire": sire, pedigree.second: second}, dtype=object
        )
        extra = _frame(pedigree.table)  # its parents' columns hold the codes of groups
        tables["pedigree"] = family.assign(
            **{n: family.get(n, "") + own if n in family else own for n, own in extra.items()}
        )
    return tables


def generated_tables(
    models: list[Model], herd: Herd, truth: Mapping[str, float], rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    book = breed(rng, herd.births, herd.years, herd.herds, min(herd.sires, herd.births // 2))
    animal, data, pedigree = np.repeat(np.flatnonzero(book.year > 0), herd.records), dict[str, Any](), book.table()
    for model in models:
        data |= {
            name: _column(name, model, herd, book, animal, _labels(name, truth), rng)
            for name in _data_columns(model)
            if name not in data
        }
        pedigree = pedigree.assign(**_pedigree_columns(model, book, truth, rng))
    for name in herd.classes.keys() - data.keys():
        raise InputError(f"classes: no model reads a column '{name}'. {suggest(name, data)}")
    frame = pd.DataFrame({name: own for name, own in data.items() if own is not None}, pd.RangeIndex(len(animal)))
    return {"data": frame.astype(str).astype(object), "pedigree": pedigree}


def _labels(column: str, truth: Mapping[str, float]) -> set[str]:
    """The classes of a column that the truth mentions."""
    found = (re.search(rf"\.{re.escape(column)}[=\[](.*)\]$", name) for name in truth)
    return {own[1] for own in found if own} - {column}


def _column(
    name: str, model: Model, herd: Herd, book: Herdbook, animal: np.ndarray, named: set[str], rng: np.random.Generator
) -> Any:
    """By the use that the model makes of it, or else by its name. Traits and their censoring come later."""
    rows, (sire, dam) = len(animal), book.pedigree.parents[:, animal]
    terms = [
        term for trait in model.trait for own in trait.formulas.values() for term in own.random if name in term.columns
    ]
    relatives = {"animal": animal, "maternal": dam, "sire": sire, "mgs": book.pedigree.parents[0, dam]}
    uses = {
        key
        for trait in model.trait
        for key in ("weight", "mean_of", "count", "censored")
        if getattr(trait, key) == name
    }
    reading = next((v for trait in model.trait for v in trait.variables if v.column == name), None)
    if name in model.names or "censored" in uses:
        return None
    if role := next((term.role for term in terms if term.role in relatives), None):
        return book.ids(relatives[role])
    if uses:
        return np.ones(rows, int) if "count" in uses else rng.integers(1, 6, rows)
    if reading and reading.function not in ("", "factor"):
        low, high = reading.arguments[1:] or (1, 2)
        return rng.uniform(low, high, rows).round(4)
    known = {
        "id": book.ids(animal),
        "sire": book.ids(sire),
        "dam": book.ids(dam),
        "year": FIRST_YEAR + book.year[animal],
    }
    known |= {
        "sex": np.where(book.male[animal], "M", "F"),
        "herd": np.char.add("H", (book.herd[animal] + 1).astype(str)),
    }
    if name in known and name not in herd.classes:
        return known[name]
    levels = herd.classes.get(name, _RANDOM_CLASSES if terms else _FIXED_CLASSES)
    labels = [f"{name[0].upper() * (not reading or not reading.function)}{k + 1}" for k in range(levels)]
    if named - set(labels):
        labels = ["(base)", *sorted(named)]
    return np.array(labels)[rng.permutation(rows) % len(labels)]


def _pedigree_columns(
    model: Model, book: Herdbook, truth: Mapping[str, float], rng: np.random.Generator
) -> dict[str, Any]:
    """Founders get breeds and groups at random. Other columns hold the year of birth."""
    founder, groups = book.year == 0, model.groups

    def at_random(labels: list[str]) -> np.ndarray:
        return np.where(founder, rng.choice(labels, len(founder)), "")

    columns: dict[str, Any] = dict.fromkeys(model.pedigree_columns, FIRST_YEAR + book.year)
    if len(model.breeds) == 1:
        pairs = (
            re.fullmatch(r"var\[.*\.(?:animal|sire)\.([^.:]+)\]", name) for name in (*truth, *model.known, *model.prior)
        )
        columns[model.breeds[0]] = at_random(sorted({own[1] for own in pairs if own}) or ["A", "B"])
    elif model.breeds:
        chosen = at_random(model.breeds)
        columns |= {name: np.where(founder, (1 * (chosen == name)).astype(str), "") for name in model.breeds}
    columns |= {name: at_random([f"G{k + 1}" for k in range(_GROUPS)]) for name in (groups.columns if groups else ())}
    if groups and groups.codes:
        columns |= {
            name: book.table()[name] + at_random([f"-{k + 1}" for k in range(_GROUPS)]) for name in ("sire", "dam")
        }
    return columns


def resolve_for_simulation(model: ModelLike | Keys, is_generated: bool, **keys: Any) -> Model:
    """On a generated herdbook, a model needs no tables of its own."""
    if not is_generated:
        return resolve_model(model, **keys)[0]
    try:
        return resolve_model(model, **keys | {"data": _LATER, "pedigree": _LATER})[0]
    except InputError as error:
        if UNUSED_PEDIGREE not in str(error):
            raise
    return resolve_model(model, **keys | {"data": _LATER})[0]


def on_tables(model: Model, tables: Mapping[str, Any]) -> Model:
    """Simulated records are not screened: whatever was drawn is real."""
    sources = {key: source.moved_to(table) for key, table in tables.items() if (source := getattr(model, key))}
    sources["data"] = sources["data"].model_copy(update={"allow": list(model.data.CHECKS)})
    return model.model_copy(update=sources)
