"""The tables that records are simulated on: the user's, or a generated herdbook with a model's columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, suggest
from jaxgen.io.pedigree.pedigree import Pedigree
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import Table
from jaxgen.io.text.headings import ANIMAL_HEADINGS
from jaxgen.records.population import read_model_pedigree
from jaxgen.records.reading import animal_variables
from jaxgen.simulation.generated_columns import GeneratedColumns
from jaxgen.simulation.herdbook import breed
from jaxgen.spec.model import UNUSED_PEDIGREE, Model
from jaxgen.spec.modelfile import Keys, ModelLike, resolve_model
from jaxgen.spec.study import HerdbookSpec

_PLACEHOLDER = "<generated>"  # the path of a table that is yet to be generated


def user_tables(models: Iterable[Model]) -> dict[str, pd.DataFrame]:
    """The first model's data and pedigree as text, with the columns that any of the models reads.

    Traits that the records lack get no column.
    """
    first, *others = models
    headings = {}
    for model in (first, *others):
        for name in _data_columns(model):
            headings[name] = ANIMAL_HEADINGS.get(name, (name,))
    censoring_columns = [trait.censored for trait in first.trait if trait.censored]
    optional = [*first.names, *first.inherited_columns, *censoring_columns]
    tables = {"data": _text_frame(read_table(first.data, "data", headings, optional))}

    other_columns = [name for model in others for name in model.pedigree_columns]
    pedigree = read_model_pedigree(first, other_columns)
    if pedigree:
        tables["pedigree"] = _pedigree_frame(pedigree)
    return tables


def generated_tables(
    models: list[Model], herd: HerdbookSpec, truth: Mapping[str, float], rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    """The data and the pedigree of a new herdbook, with the columns that any of the models reads but its traits."""
    if any(model.genotypes for model in models):
        raise InputError(
            "A generated herdbook has no genotypes. Leave out the herdbook, so that the model's own records, pedigree "
            "and genotypes are the design, or remove 'genotypes'. 'jaxgen example single_step DIR' writes a design."
        )
    males_per_year = herd.births // 2
    book = breed(rng, herd.births, herd.years, herd.herds, min(herd.sires, males_per_year))
    generated = GeneratedColumns(book, herd.records, herd.classes, truth, rng)
    columns = {}
    pedigree = book.table()
    for model in models:
        for name in _data_columns(model):
            if name not in columns:
                columns[name] = generated.data_column(name, model)
        pedigree = pedigree.assign(**generated.pedigree_columns(model))
    for name in herd.classes:
        if name not in columns:
            raise InputError(f"classes: no model reads a column '{name}'. {suggest(name, columns)}")
    filled = {name: values for name, values in columns.items() if values is not None}
    data = pd.DataFrame(filled, pd.RangeIndex(generated.row_count))
    return {"data": data.astype(str).astype(object), "pedigree": pedigree}


def resolve_for_simulation(model: ModelLike | Keys, is_generated: bool, **keys: Any) -> Model:
    """The checked model. If its herdbook `is_generated`, it need not name any tables."""
    if not is_generated:
        return resolve_model(model, **keys)[0]
    try:
        return resolve_model(model, **keys | {"data": _PLACEHOLDER, "pedigree": _PLACEHOLDER})[0]
    except InputError as error:
        if UNUSED_PEDIGREE not in str(error):
            raise
    # The model has no use for a pedigree, and refuses to be given one.
    return resolve_model(model, **keys | {"data": _PLACEHOLDER})[0]


def with_tables(model: Model, tables: Mapping[str, Any]) -> Model:
    """The model with these tables in place of those that it names.

    Simulated records are not screened: whatever was drawn is real.
    """
    sources = {}
    for key, table in tables.items():
        source = getattr(model, key)
        if source:
            sources[key] = source.moved_to(table)
    sources["data"] = sources["data"].model_copy(update={"allow": list(model.data.CHECKS)})
    return model.model_copy(update=sources)


def _data_columns(model: Model) -> list[str]:
    """The columns that a model reads from its data. Those that describe an animal come from the pedigree."""
    names = [name for trait in model.trait for name in trait.columns]
    from_pedigree = {variable.column for variable in animal_variables(model.trait)}
    return [name for name in dict.fromkeys(names) if name not in from_pedigree]


def _text_frame(table: Table) -> pd.DataFrame:
    """A table's labels, with '' where a value is missing."""
    columns = {name: column.texts() for name, column in table.columns.items()}
    return pd.DataFrame(columns, dtype=object)


def _pedigree_frame(pedigree: Pedigree) -> pd.DataFrame:
    """The listed animals, with their parents and the other columns that were read."""
    sire, second_parent = np.append(pedigree.ids, "")[pedigree.parents[:, : pedigree.listed_count]]
    parents = {"id": pedigree.ids[: pedigree.listed_count], "sire": sire, pedigree.second_role: second_parent}
    frame = pd.DataFrame(parents, dtype=object)
    for name, values in _text_frame(pedigree.table).items():
        # The table's columns of parents hold only the codes of groups, where the parent's ID is ''.
        frame[name] = frame[name] + values if name in frame else values
    return frame
