"""How the levels of a random effect are related, as the keys of a model.

jaxgen works out A⁻¹ from a pedigree with its inbreeding. BLUPF90 may ignore inbreeding, or be told it. Where the two
then differ, the model gets BLUPF90's A⁻¹ as a table.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.blupf90.inputs.ancestry import NO_GROUP, Ancestry
from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.blupf90.parameter_file.draft import Draft, PedigreeFile
from jaxgen.blupf90.writing import NewTable
from jaxgen.io.pedigree.inbreeding import inbreeding
from jaxgen.io.pedigree.pedigree import SHARES, UNKNOWN, generations

_CODE_SCALE = 1000  # add_an_upginb's code is this over the Mendelian variance, as a whole number
_MENDELIAN_BY_CODE = np.array([np.nan, 0.5, 0.75, 1])  # add_an_upg's code is 3 less the number of known parents


def inverse_if_different(ancestry: Ancestry, file: PedigreeFile, draft: Draft) -> dict[str, Any] | None:
    """The key `inverse` with BLUPF90's A⁻¹, or None if jaxgen's own is the same, to the digits of BLUPF90's codes."""
    shares = SHARES[file.second_parent]
    generation = generations(ancestry.parents)
    if (generation < 0).any():
        ancestry.rows["id"].refuse(
            (generation < 0)[: ancestry.listed],
            "is its own ancestor, or descends from an animal that is. Correct a parent, or make it unknown.",
        )
    coefficients = inbreeding(ancestry.parents, shares, generation)
    in_jaxgen = _mendelian_variances(ancestry, shares, coefficients)
    if file.inbreeding == "pedigree":
        if file.inbreeding_block.keyword != "INBREEDING" and coefficients.any():
            draft.note(file.inbreeding_block, "inbreeding is counted, as renumf90 has done since version 1.157.")
        return None

    in_blupf90 = _stated_mendelian_variances(ancestry, file, shares)
    different = np.count_nonzero(abs(_CODE_SCALE / in_blupf90 - _CODE_SCALE / np.maximum(in_jaxgen, 1e-9)) > 1)
    if not different:
        return None
    cure = "give renumf90 'INBREEDING pedigree'" if ancestry.has_groups else "remove 'inverse'"
    draft.note(
        file.inbreeding_block,
        f"BLUPF90's Mendelian variances of {different:,} animals are not those that the pedigree's inbreeding gives, "
        f"so the model has BLUPF90's A⁻¹ as its 'inverse'. To count that inbreeding, {cure}.",
    )
    return {"path": NewTable("inverse", _inverse(ancestry, shares, in_blupf90), ancestry.table.path), "decimal": "."}


def _mendelian_variances(ancestry: Ancestry, shares: tuple[float, float], coefficients: np.ndarray) -> np.ndarray:
    """Given the animals' inbreeding coefficients."""
    variances = np.append(1 + coefficients, 0)  # the spare slot serves unknown parents
    return 1 - np.square(shares) @ variances[ancestry.parents]


def _stated_mendelian_variances(ancestry: Ancestry, file: PedigreeFile, shares: tuple[float, float]) -> np.ndarray:
    if file.inbreeding == "ignored":
        return _mendelian_variances(ancestry, shares, np.zeros(len(ancestry)))
    if file.inbreeding == "file":
        return _mendelian_variances(ancestry, shares, _read_inbreeding(file.inbreeding_block, ancestry))
    field = ancestry.rows["code"]
    codes = field.numbers()
    if file.inbreeding_block.choice == "add_an_upg":
        field.refuse(~np.isin(codes, [1, 2, 3]), "should be 3 less the number of known parents, for add_an_upg.")
        return _MENDELIAN_BY_CODE[codes.astype(int)]
    field.refuse(~(codes > 3), "is not a code of inbreeding, like 1000 or 2000. Correct it, or use add_an_upg.")
    return _CODE_SCALE / codes


def _read_inbreeding(block: Block, ancestry: Ancestry) -> np.ndarray:
    """An animal that the file leaves out is not inbred."""
    table = TextTable(block.file.parent / " ".join(block.words[1:]), block)
    ids = table.field(1, block)
    ids.refuse(pd.Index(ids.text).duplicated(), "has an earlier row too. Delete one.")
    field = table.field(2, block).as_numbers()
    given = field.numbers()
    field.refuse((given < 0) | (given >= 1), "is not an inbreeding coefficient, from 0 to below 1. Correct it.")
    coefficients = np.zeros(len(ancestry) + 1)  # the spare slot takes animals that are not in the pedigree
    coefficients[ancestry.find(ids.text)] = given
    return coefficients[:-1]


def _inverse(ancestry: Ancestry, shares: tuple[float, float], mendelian: np.ndarray) -> pd.DataFrame:
    """The lower triangle of (I − P)′ D⁻¹ (I − P), which is Henderson's rule. A random group is a founder."""
    is_grouped = ancestry.groups != NO_GROUP
    group_codes, group_labels = pd.factorize(ancestry.groups[is_grouped])
    parents = ancestry.parents.copy()
    parents[is_grouped] = len(ancestry) + group_codes
    labels = np.concatenate([ancestry.ids, "group_" + group_labels])

    slot, offspring = np.nonzero(parents != UNKNOWN)
    shape = (len(labels), len(labels))
    inherited = sparse.csr_array((np.array(shares)[slot], (offspring, parents[slot, offspring])), shape)
    deviations = sparse.eye_array(len(labels)) - inherited
    precisions = sparse.diags_array(np.append(1 / mendelian, np.ones(len(group_labels))))
    triangle = sparse.tril(deviations.T @ precisions @ deviations).tocsr().tocoo()
    return pd.DataFrame({"row": labels[triangle.row], "column": labels[triangle.col], "value": triangle.data})


def pedigree_keys(ancestry: Ancestry, file: PedigreeFile) -> dict[str, Any]:
    """The model's keys `pedigree` and `publish`."""
    keys: dict[str, Any] = {}
    names = [name for name in ("id", "sire", file.second_parent, "born") if name in file.positions]
    by_position = {file.positions[name]: name for name in names}
    if ancestry.is_as_written and not ancestry.has_groups and len(by_position) == len(names):
        keys["pedigree"] = ancestry.table.source(by_position)
    else:
        keys["pedigree"] = {"path": NewTable("pedigree", _as_frame(ancestry, file), ancestry.table.path)}
    if "born" in names:
        keys["pedigree"]["missing"] = {"born": ["0"]}
        keys["publish"] = {"by": "born"}
    return keys


def _as_frame(ancestry: Ancestry, file: PedigreeFile) -> pd.DataFrame:
    sires, second_parents = ancestry.labels(ancestry.parents[:, : ancestry.listed])
    frame = pd.DataFrame({"id": ancestry.rows["id"].text, "sire": sires, file.second_parent: second_parents})
    if "born" in ancestry.rows:
        frame["born"] = ancestry.rows["born"].text
    if ancestry.has_groups:
        frame["sire_group"] = ancestry.groups[0, : ancestry.listed]
        frame["dam_group"] = ancestry.groups[1, : ancestry.listed]
    return frame
