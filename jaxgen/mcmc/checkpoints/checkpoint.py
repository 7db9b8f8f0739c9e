"""A run's whole state in one file, and what shows that it belongs to the same model and data."""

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
from jaxgen.mcmc.checkpoints.file import AFRESH, named_leaves, opened, read_header
from jaxgen.mcmc.checkpoints.formats import migrated
from jaxgen.mcmc.run import Runner
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime.cores import in_parallel, spans

EXTENDING = ("cycles", "ess", "max_cycles")

_BRANCH = 2**30  # a cycle number whose random numbers no run has used


def digest(parts: Iterable[Any]) -> str:
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.Index):
            labels = pa.LargeListArray.from_arrays([0, len(part)], as_arrow(part))
            found.update(pc.binary_join(labels, pa.scalar("\0", pa.large_string()))[0].as_buffer())
        elif isinstance(part, np.ndarray):
            numbers = part.ravel()
            for some in spans(len(numbers), 2**16):  # a whole copy as floats would take longer than the hash
                found.update(numbers[some].astype(float).data)
        else:
            found.update(json.dumps(part, sort_keys=True).encode())
    return found.hexdigest()[:20]


def _columns(table: Table) -> list[pd.Index | np.ndarray]:
    return [part for name in sorted(table.columns) for part in (table[name].labels, table[name].codes)]


def identity(problem: Problem, precision: str) -> dict[str, Any]:
    """All that the draws depend on. Files count by what was read from them, so they may move."""
    model, pedigree = problem.model, problem.population and problem.population.pedigree
    tables: Any = {
        "data": True,
        "pedigree": True,
        "mcmc": True,
        "covariance": {"__all__": {"inverse", "relationships"}},
    }
    scales = [trait.is_transformed for trait in model.trait]  # a power of 0 equals its default, False
    parts: dict[str, list[Any]] = {
        "the records": _columns(problem.records.table),
        "the pedigree": [pedigree.ids, pedigree.parents, *_columns(pedigree.table)] if pedigree else [],
        "an inverse": [],
        "the model": [model.model_dump(mode="json", exclude=tables, exclude_defaults=True), scales],
    }
    for term in problem.terms:
        for title, its_parts in term.relationship.fingerprint().items():
            parts[title] = [*parts.get(title, []), *its_parts]
    digests = dict(zip(parts, in_parallel(digest, parts.values()), strict=True))
    return digests | {"precision": precision} | settings(problem)


def settings(problem: Problem) -> dict[str, Any]:
    """Those that a resumed run may not change."""
    return problem.model.mcmc.model_dump(exclude=set(EXTENDING))


def _state(runner: Runner, chains: Chains) -> dict[str, Any]:
    history = runner.history
    for draws in history.window, history.draws, history.checks:
        draws.arrays()  # in one piece each, so that the tree has one form
    return {"history": history, "positions": chains.positions, "moments": chains.moments(), "tunings": chains.tunings()}


def snapshot(runner: Runner, chains: Chains) -> dict[str, Any]:
    return named_leaves(_state(runner, chains))


def require_same(path: Path, stored: dict[str, Any], present: dict[str, Any]) -> None:
    changed = [
        name if " " in name else f"{name} (it was {own})" for name, own in stored.items() if own != present.get(name)
    ]
    if changed:
        raise InputError(f"Cannot resume from {path}: {listing(changed)} changed since. Undo that. {AFRESH}")


def is_of_this_posterior(path: Path, problem: Problem) -> bool:
    """An earlier jaxgen may have had other priors for the same model, or have held one of its fixed effects at 0."""
    with opened(path) as stored:
        has_same_effects = len(stored["positions.0.fixed"]) == problem.fixed.size
    return has_same_effects and not has_another_posterior(read_header(path), problem)


def restore(path: Path, problem: Problem, runner: Runner, chains: Chains) -> None:
    template = _state(runner, chains) | {"moments": chains.release_moments()}
    recorded_draw = chains.recorded_shapes
    if lacks_sums(read_header(path), problem):
        del template["moments"]
        recorded_draw = recorded_draw._replace(effects=recorded_draw.effects._replace(base=[], comparable=[]))
    with opened(path) as stored:
        arrays = migrated(stored, recorded_draw)
        leaves = [_like(leaf, arrays[name]) for name, leaf in named_leaves(template).items()]
    state = jax.tree.unflatten(jax.tree.structure(template), leaves)
    del template, arrays, leaves  # so that each superchain's moments are freed as the devices take them
    runner.adopt(state["history"])
    chains.retune(state["tunings"])
    if "moments" in state:
        chains.adopt_moments(state["moments"])
    else:
        _sum_again(chains, state["positions"], runner.status.cycles if runner.is_sampling else 0)
    chains.positions = state["positions"]
    chains.cycles = runner.history.cycles


def _sum_again(chains: Chains, positions: list[Position], cycles: int) -> None:
    """The effects' sums, from a branch of the chains that is as long as the sampling so far."""
    chains.positions = positions
    chains.cycles = _BRANCH
    chains.forget_moments()
    for batch in (cycles // 2, cycles - cycles // 2):
        for _ in chains.advance(batch) if batch else ():
            pass
        chains.end_batch()


def _like(template: Any, stored: np.ndarray) -> Any:
    """A number, or an array of the working type. An empty template of draws does not yet know its type."""
    if not isinstance(template, np.ndarray):
        return stored.item()
    return stored.astype(template.dtype, copy=False) if template.size else stored
