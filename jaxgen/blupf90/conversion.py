"""From a parameter file to the text of a model file."""

import json
import textwrap
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from jaxgen.blupf90.blocks import Block, Keywords, read_blocks
from jaxgen.blupf90.draft import DAM, Draft, Effect, table
from jaxgen.blupf90.options import NO_GENOMICS, apply_option
from jaxgen.blupf90.raw import read_raw
from jaxgen.blupf90.renumbered import read_renumbered
from jaxgen.errors import InputError, printable
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import GENETIC, RESIDUAL, Model

_IGNORED = {
    "SNP_FILE": NO_GENOMICS,
    "GEN_INT": "generation intervals are not checked, and missing years of birth are not guessed.",
    "REC_SEX": "the sex of recorded animals is not checked.",
}


def convert(path: Path, known: bool = False) -> tuple[str, list[str]]:
    """The model file, and notes on all that does not carry over exactly. The file starts with them too."""
    keywords = Keywords(blocks := read_blocks(path), str(path))
    options, is_renumbered = keywords.all("OPTION"), any(own.keyword == "NUMBER_OF_EFFECTS" for own in blocks)
    draft = (read_renumbered if is_renumbered else read_raw)(keywords, path.parent)
    draft.is_known = known
    for block in options:
        apply_option(block, draft)
    for block in (own for own in (*keywords.left, *draft.ignored) if own.words):
        draft.note(block, _IGNORED.get(block.keyword, "not carried over."))
    if not draft.is_known:
        draft.notes.append("Variances are estimated, under half-t priors where BLUPF90's are flat. --known holds them.")
    keys = (
        {"data": _data(draft, blocks[0])}
        | draft.keys
        | {"trait": list(_traits(draft)), "covariance": dict(_matrices(draft))}
    )
    try:
        Model(**keys)
    except InputError as error:
        raise InputError(f"{path} does not convert to a model that jaxgen fits: {error}") from None
    comments = (
        line for note in [f"Converted from {path.name}.", *draft.notes] for line in textwrap.wrap(printable(note), 110)
    )
    return "".join(f"# {line}\n" for line in comments) + "\n".join(_toml(keys)) + "\n", draft.notes


def _data(draft: Draft, first: Block) -> dict[str, Any]:
    effects = [*draft.fixed, *(effect for group in draft.groups for effect in group.effects)]
    used = {*draft.traits, *draft.weights, *(column for own in effects for column in (*own.classes, *own.covariates))}
    used = {part for column in used - {0, DAM} for part in draft.combined.get(column, [column])}
    keys = table(draft.data, {column: draft.name(column) for column in used}, first, draft.skip)
    codes = ("0" if "family" in own else draft.missing for own in draft.trait_keys)
    if any(own.role != "animal" and own.classes[0] > 0 and not any(own.covariates) for own in effects):
        draft.notes.append(
            "A class of 0, if the data have one, is a level like any other. BLUPF90 would drop the effect."
        )
    return keys | {"missing": {draft.name(column): [code] for column, code in zip(draft.traits, codes, strict=True)}}


def _traits(draft: Draft) -> Iterator[dict[str, Any]]:
    for t, (column, weight, keys) in enumerate(zip(draft.traits, draft.weights, draft.trait_keys, strict=True)):
        fixed = [effect for effect in draft.fixed if effect.acts_on(t)]
        terms = ["0"] * all(effect.covariates[t] for effect in fixed)  # BLUPF90 adds no intercept
        for effect in fixed:
            classes = [f"factor({name})" for name in draft.parts(effect.classes[t])] if effect.classes[t] else []
            terms.append(
                ":".join([*classes, *[f"linear({draft.name(effect.covariates[t])})"] * bool(effect.covariates[t])])
            )
        terms += [term for group in draft.groups for term in _random_terms(draft, group.effects, t)]
        formula = f"{draft.name(column)} ~ {' + '.join(terms)}"
        yield {"formula": formula} | ({"weight": draft.name(weight)} if weight else {}) | keys


def _random_terms(draft: Draft, effects: list[Effect], t: int) -> Iterator[str]:
    for role in dict.fromkeys(effect.role for effect in effects if effect.acts_on(t)):
        own = [effect for effect in effects if effect.role == role and effect.acts_on(t)]
        slopes = [f"linear({draft.name(effect.covariates[t])})" for effect in own if effect.covariates[t]]
        left, levels = " + ".join([str(int(len(slopes) < len(own))), *slopes]), ":".join(draft.parts(own[0].classes[t]))
        yield f"({left} | {levels})" if role == INDEPENDENT else f"{role}({f'{left} | ' * bool(slopes)}{levels})"


def _matrices(draft: Draft) -> Iterator[tuple[str, dict[str, Any]]]:
    count, names = len(draft.traits), [f"{draft.name(column)}.{RESIDUAL}" for column in draft.traits]
    is_ordinal = np.array(["family" in own for own in draft.trait_keys])
    units = np.where(is_ordinal, np.sqrt(abs(draft.residual.matrix(count).diagonal())), 1)
    yield RESIDUAL, _matrix(draft, draft.residual, [*names], units)
    for group in draft.groups:
        effect = group.effects[0]
        if effect.role == INDEPENDENT and len(set(effect.classes) - {0}) > 1:
            raise (group.start or draft.residual).problem("A random effect must have the same column in all traits.")
        name = ":".join(draft.parts(next(filter(None, effect.classes)))) if effect.role == INDEPENDENT else GENETIC
        keys = _matrix(draft, group.start, draft.components(group), np.tile(units, len(group.effects)))
        yield name, keys | ({"inverse": group.inverse} if group.inverse else {})


def _matrix(draft: Draft, start: Block | None, names: list[str | None], units: np.ndarray) -> dict[str, Any]:
    """A starting covariance of 0 stays 0. A liability's residual variance becomes 1."""
    kept = [k for k, name in enumerate(names) if name]
    values = (start.matrix(len(names)) / np.outer(units, units) if start else np.eye(len(names)))[np.ix_(kept, kept)]
    order = [names[k] for k in kept]
    if start and not (values.diagonal() > 0).all():
        raise start.problem("A variance of 0 means no effect. Set that trait's column to 0 under EFFECT.")
    if not draft.is_known:
        zeros = [[order[a], order[b]] for a, b in combinations(range(len(kept)), 2) if start and not values[a, b]]
        return {"zero": zeros} if zeros else {}
    if start and not np.allclose(values, values.T):
        draft.notes.append(f"{start.where}: the matrix is not symmetric, so its two triangles are averaged.")
    return {"known": ((values + values.T) / 2).round(12).tolist(), "order": order}


def _toml(keys: dict[str, Any]) -> Iterator[str]:
    """Laid out as a person would write it, with a line for each key."""
    yield from (f"{key} = {_value(own)}" for key, own in keys.items() if key not in ("trait", "covariance"))
    tables = [("[trait]", own) for own in keys["trait"]]
    for heading, own in [
        *tables,
        *((f"covariance.{_value(name)}", own) for name, own in keys["covariance"].items() if own),
    ]:
        yield from (f"\n[{heading}]", *(f"{key} = {_value(value)}" for key, value in own.items()))


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{key if key.isascii() else _value(key)} = {_value(own)}" for key, own in value.items())
            + " }"
        )
    return json.dumps(value, ensure_ascii=False)
