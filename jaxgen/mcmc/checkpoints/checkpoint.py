"""A run's whole state in one file, and the identity that shows it to belong to the same model and data."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.errors import InputError, listing
from jaxgen.io.tables.table import Table
from jaxgen.io.text.labels import as_arrow
from jaxgen.mcmc.chains.chains import Chains
from jaxgen.mcmc.checkpoints.editions import has_another_posterior, lacks_sums
from jaxgen.mcmc.checkpoints.file import AFRESH, named_leaves, open_checkpoint, read_header
from jaxgen.mcmc.checkpoints.formats import migrated
from jaxgen.mcmc.run import Runner
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.records.population import Population
from jaxgen.runtime.cores import in_parallel, spans
from jaxgen.spec.model import Model

EXTENDING = ("cycles", "ess", "max_cycles")
"""The settings that say only where a run ends, and which a resumed run may therefore change."""

_DIGEST_LENGTH = 20  # hexadecimal digits
_NUMBERS_HASHED_AT_ONCE = 2**16  # a whole copy as floats would take longer than the hash
_UNUSED_CYCLE = 2**30  # a cycle number whose random numbers no run has used

# The keys of a model that name files, and its settings. An identity holds these in other ways.
_KEYS_OUTSIDE_THE_MODEL_DIGEST: Any = {
    "data": True,
    "pedigree": True,
    "genotypes": True,
    "mcmc": True,
    "covariance": {"__all__": {"inverse", "relationships"}},
}


def digest(parts: Iterable[Any]) -> str:
    """A short hash of some labels, arrays of numbers, and values that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.Index):
            labels = pa.LargeListArray.from_arrays([0, len(part)], as_arrow(part))
            separator = pa.scalar("\0", pa.large_string())
            hasher.update(pc.binary_join(labels, separator)[0].as_buffer())
        elif isinstance(part, np.ndarray):
            numbers = part.ravel()
            for span in spans(len(numbers), _NUMBERS_HASHED_AT_ONCE):
                hasher.update(numbers[span].astype(float).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identity(problem: Problem, precision: str) -> dict[str, Any]:
    """All that a run's draws depend on: a digest of each input, under a title for messages, and the settings.

    Files count by what was read from them, so they may move.
    """
    inputs: dict[str, list[Any]] = {
        "the records": _table_contents(problem.records.table),
        "the pedigree": _pedigree_contents(problem.population),
        "an inverse": [],
        "the model": _model_contents(problem.model),
    }
    for term in problem.terms:
        for title, contents in term.relationship.fingerprint().items():
            inputs.setdefault(title, []).extend(contents)
    digests = dict(zip(inputs, in_parallel(digest, inputs.values()), strict=True))
    return digests | {"precision": precision} | settings(problem)


def _table_contents(table: Table) -> list[Any]:
    contents: list[Any] = []
    for name in sorted(table.columns):
        contents += [table[name].labels, table[name].codes]
    return contents


def _pedigree_contents(population: Population | None) -> list[Any]:
    if population is None:
        return []
    pedigree = population.pedigree
    return [pedigree.ids, pedigree.parents, *_table_contents(pedigree.table)]


def _model_contents(model: Model) -> list[Any]:
    keys = model.model_dump(mode="json", exclude=_KEYS_OUTSIDE_THE_MODEL_DIGEST, exclude_defaults=True)
    # A Box-Cox power of 0 equals its default, False, and so is not among those keys.
    are_transformed = [trait.is_transformed for trait in model.trait]
    return [keys, are_transformed]


def settings(problem: Problem) -> dict[str, Any]:
    """The settings of `[mcmc]` that a resumed run may not change."""
    return problem.model.mcmc.model_dump(exclude=set(EXTENDING))


def require_same(path: Path, stored: dict[str, Any], present: dict[str, Any]) -> None:
    """Refuse to resume from a checkpoint whose identity is not the present run's, and say what has changed."""
    changes = []
    for name, stored_value in stored.items():
        if stored_value != present.get(name):
            is_digest = " " in name  # its title is a phrase, and a setting's name is one word
            changes.append(name if is_digest else f"{name} (it was {stored_value})")
    if changes:
        raise InputError(f"Cannot resume from {path}: {listing(changes)} changed since. Undo that. {AFRESH}")


def is_of_this_posterior(path: Path, problem: Problem) -> bool:
    """Whether a checkpoint's draws are from the posterior that this problem has now.

    An earlier jaxgen may have had other priors for the same model, or have held one of its fixed effects at 0.
    """
    with open_checkpoint(path) as stored:
        has_same_effects = len(stored["positions.0.fixed"]) == problem.fixed.size
    return has_same_effects and not has_another_posterior(read_header(path), problem)


def snapshot(runner: Runner, chains: Chains) -> dict[str, Any]:
    """The arrays of a checkpoint, by name."""
    return named_leaves(_run_state(runner, chains))


def _run_state(runner: Runner, chains: Chains) -> dict[str, Any]:
    history = runner.history
    for draws in history.window, history.draws, history.checks:
        draws.arrays()  # which joins their pieces, so that the tree always has the same structure
    return {"history": history, "positions": chains.positions, "moments": chains.moments(), "tunings": chains.tunings()}


def restore(path: Path, problem: Problem, runner: Runner, chains: Chains) -> None:
    """Put a new run's runner and chains into the state that a checkpoint holds."""
    template = _run_state(runner, chains) | {"moments": chains.release_moments()}
    recorded_draw = chains.recorded_shapes
    if lacks_sums(read_header(path), problem.reporting.report.random):
        del template["moments"]
        recorded_draw = recorded_draw._replace(effects=recorded_draw.effects._replace(base=[], comparable=[]))

    with open_checkpoint(path) as stored:
        arrays = migrated(stored, recorded_draw)
        leaves = [_with_type_of(leaf, arrays[name]) for name, leaf in named_leaves(template).items()]
    state = jax.tree.unflatten(jax.tree.structure(template), leaves)
    del template, arrays, leaves  # so that each superchain's moments are freed as the devices take them

    runner.adopt(state["history"])
    chains.retune(state["tunings"])
    if "moments" in state:
        chains.adopt_moments(state["moments"])
    else:
        sampled_cycles = runner.status.cycles if runner.is_sampling else 0
        _sum_effects_again(chains, state["positions"], sampled_cycles)
    chains.positions = state["positions"]
    chains.cycles = runner.history.cycles


def _with_type_of(template: Any, stored: np.ndarray) -> Any:
    """A stored array as a Python value or an array of the working type, whichever the template is."""
    if not isinstance(template, np.ndarray):
        return stored.item()
    if not template.size:  # empty draws do not yet know their type
        return stored
    return stored.astype(template.dtype, copy=False)


def _sum_effects_again(chains: Chains, positions: list[Position], cycles: int) -> None:
    """Make the running moments anew, from a branch of the chains that runs for so many cycles, in two batches."""
    chains.positions = positions
    chains.cycles = _UNUSED_CYCLE
    chains.forget_moments()
    for batch_length in (cycles // 2, cycles - cycles // 2):
        if batch_length:
            for _ in chains.advance(batch_length):
                pass
        chains.end_batch()
