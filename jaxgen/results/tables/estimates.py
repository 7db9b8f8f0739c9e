"""The summary of a solved run: estimates, their standard errors, and which of them lie on a boundary."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mme.run import SolvedRun
from jaxgen.problem.problem import Problem

_ON_BOUNDARY = 1e-6  # of the records' variance


def estimates_table(problem: Problem, outcome: SolvedRun, named: NamedValues) -> tuple[pd.DataFrame, list[str]]:
    """With a sentence on each boundary. Standard errors are by the delta method, which does not hold there."""
    table = pd.DataFrame({"estimate": {name: float(value) for name, value in named.items()}, "se": np.nan})
    if outcome.nudged is not None:
        table["se"] = 0.0
    if outcome.nudged:
        censoring = (jax.tree.map(lambda *own: np.stack(own), *side) for side in zip(*outcome.nudged, strict=True))
        ahead, behind = map(problem.parameters, censoring)
        table["se"] = [np.linalg.norm(ahead[name] - behind[name]) / (2 * outcome.nudge) for name in named]

    notes = []
    for note, vanished, extreme in _boundaries(problem, outcome):
        notes.append(note)
        for name in table.index:
            kind, _, inside = name[:-1].partition("[")
            if vanished in inside.split(","):
                table.loc[name] = 0 if kind in ("var", "cov", "var_own") else np.nan, np.nan
            elif name in extreme and abs(table.loc[name, "estimate"]) > 1 - 1e-4:
                table.loc[name] = np.sign(table.loc[name, "estimate"]), np.nan
    is_share = table.index.str.match(r"h2") & (table["estimate"] < _ON_BOUNDARY) & bool(notes)
    table[is_share] = 0, np.nan
    return table.rename_axis("parameter").reset_index(), notes


def _boundaries(problem: Problem, outcome: SolvedRun) -> Iterator[tuple[str, str | None, list[str]]]:
    """A sentence, with the component that has vanished or the correlations that may be ±1."""
    for matrix, root in zip(problem.parameters.matrices, outcome.dispersion.roots, strict=True):
        if matrix.prior is None or "estimation" not in outcome.record:
            continue
        covariance, names = root @ root.T, [component.name for component in matrix.components]
        kept = np.diag(covariance) >= _ON_BOUNDARY
        for name in np.array(names)[~kept]:
            yield f"var[{name}] is 0, on the boundary: the records show none of that variation.", name, []
        if kept.any() and np.linalg.eigvalsh(covariance[np.ix_(kept, kept)])[0] < _ON_BOUNDARY:
            note = f"The matrix '{matrix.name}' is singular, on the boundary, so its standard errors are rough."
            yield note, None, [f"cor[{a},{b}]" for a in names for b in names]
