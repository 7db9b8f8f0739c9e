"""From a parameter file to a model file that has the same equations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxgen.blupf90.inputs.columns import Columns
from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.parameter_file.blocks import Keywords, read_blocks
from jaxgen.blupf90.parameter_file.draft import Draft
from jaxgen.blupf90.parameter_file.options import apply_options
from jaxgen.blupf90.parameter_file.raw import read_raw
from jaxgen.blupf90.parameter_file.renumbered import read_renumbered
from jaxgen.blupf90.translation.covariances import (
    known_thresholds,
    matrix_keys,
    random_covariances,
    residual_covariances,
    trait_units,
)
from jaxgen.blupf90.translation.formulas import Formula
from jaxgen.blupf90.translation.functions import derived_parameters
from jaxgen.blupf90.translation.genetic import convert_genetic_groups
from jaxgen.blupf90.translation.heterogeneity import variance_formula
from jaxgen.blupf90.translation.independent import convert_independent_groups
from jaxgen.blupf90.translation.matrices import Matrix
from jaxgen.blupf90.writing import NewTable, model_text
from jaxgen.errors import InputError
from jaxgen.spec.model import RESIDUAL, Model

Keys = dict[str, Any]


def convert(path: Path, known: bool = False) -> tuple[str, list[str]]:
    """The model file's text, and the notes that it starts with. Any tables that it needs are saved."""
    draft = _read_draft(path, known)
    keys = _model_keys(draft)
    new_tables = [(source, source["path"]) for source in _sources(keys) if isinstance(source["path"], NewTable)]
    for source, table in new_tables:
        source["path"] = table.frame
    try:
        Model(**keys)
    except InputError as error:
        raise InputError(f"{path} does not convert to a model that jaxgen fits: {error}") from None

    for source, table in new_tables:
        source["path"] = str(table.save(path))
        draft.notes.append(
            f"The model reads {source['path']}, which was made from {table.made_from.name}. If that changes, convert "
            "again."
        )
    return model_text(keys, [f"Converted from {path.name}.", *draft.notes]), draft.notes


def _read_draft(path: Path, known: bool) -> Draft:
    blocks = read_blocks(path)
    keywords = Keywords(blocks, str(path))
    options = keywords.take_all("OPTION")
    is_renumbered = any(block.keyword in ("NUMBER_OF_TRAITS", "NUMBER_OF_EFFECTS") for block in blocks)
    draft = read_renumbered(keywords) if is_renumbered else read_raw(keywords)
    draft.options.are_variances_known = known
    apply_options(options, draft)
    if not draft.options.are_variances_known:
        draft.notes.append("Variances are estimated, under half-t priors where BLUPF90's are flat. --known holds them.")
    return draft


def _model_keys(draft: Draft) -> Keys:
    records = Records(draft)
    columns = Columns(draft, records)
    genetics = convert_genetic_groups(draft, records, columns)
    matrices = [genetics.matrix] if genetics else []
    matrices += convert_independent_groups(draft, records, columns)
    formulas = [Formula(trait, matrices, draft, records, columns) for trait in range(len(draft.traits))]
    traits = [_trait_keys(trait, formula, draft, records, columns) for trait, formula in enumerate(formulas)]

    data = columns.source(does_pedigree_give_dams=genetics is not None and genetics.does_pedigree_give_dams)
    keys: Keys = {"data": data}
    if genetics:
        keys |= genetics.keys
    keys["trait"] = traits
    keys |= _dispersion_keys(matrices, formulas, draft)
    if derived := derived_parameters(formulas, draft, records):
        keys["derived"] = derived
    if draft.options.seed is not None:
        keys["mcmc"] = {"seed": draft.options.seed}
    return keys


def _trait_keys(trait: int, formula: Formula, draft: Draft, records: Records, columns: Columns) -> Keys:
    keys: Keys = {"formula": str(formula)}
    if weights := records.weights[trait]:
        keys["weight"] = columns.add(weights)
    if categories := draft.options.categories[trait]:
        keys["family"] = "ordinal"
        keys["categories"] = [str(category) for category in range(1, categories + 1)]
    if variance := variance_formula(draft, records, columns):
        keys["variance"] = variance
    return keys


def _dispersion_keys(matrices: list[Matrix], formulas: list[Formula], draft: Draft) -> Keys:
    """The keys `covariance` and `known`."""
    residual = residual_covariances(draft)
    units = trait_units(residual, draft)
    residual_names = [f"{name}.{RESIDUAL}" for name in draft.trait_names]
    sections = {RESIDUAL: matrix_keys(residual, residual_names, units, draft)}
    for matrix in matrices:
        names = [formulas[component.trait].name_of(component) for component in matrix.components]
        component_units = units[[component.trait for component in matrix.components]]
        sections[matrix.name] = matrix_keys(random_covariances(matrix, draft), names, component_units, draft)
        sections[matrix.name] |= matrix.related_by

    keys: Keys = {"covariance": {name: section for name, section in sections.items() if section}}
    if thresholds := known_thresholds(units, draft):
        keys["known"] = thresholds
    return keys


def _sources(keys: Keys) -> Iterator[Keys]:
    """The keys that name a table."""
    yield keys["data"]
    if "pedigree" in keys:
        yield keys["pedigree"]
    for section in keys["covariance"].values():
        yield from (section[key] for key in ("inverse", "relationships") if key in section)
