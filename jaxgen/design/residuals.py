"""The residual covariance matrix, and the patterns of missing traits."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from jaxgen.design.covariances import Component, Matrix, resolve_matrix
from jaxgen.design.fixed import FixedEffects
from jaxgen.design.random import RESIDUAL
from jaxgen.design.records import Records
from jaxgen.model.residuals import Residuals
from jaxgen.spec.model import Model
from jaxgen.spec.section import KeyProblem


def build_residuals(model: Model, records: Records, fixed: FixedEffects) -> tuple[Residuals, Matrix]:
    observed, traits = records.observed, range(len(model.trait))
    code = 2 ** np.arange(len(observed)) @ observed
    _, first, pattern, counts = np.unique(code, return_index=True, return_inverse=True, return_counts=True)
    pairs = tuple((a, b) for a, b in combinations(traits, 2) if (observed[a] & observed[b]).any())
    free = tuple(trait for trait in traits if trait not in records.categories)

    # R is the covariance at weight 1, so large weights make it large. Its default prior follows.
    typical = np.where(np.isin(traits, free), np.sqrt(np.mean(records.weight, axis=1, where=observed)), 1)
    units, given = records.units * typical, model.covariance.get(RESIDUAL)
    components = [Component(f"{model.trait[t].name}.{RESIDUAL}", t, RESIDUAL, "", "", units[t]) for t in traits]
    freedom = min(int(observed[t].sum()) - fixed.bases[t].rank + 1 for t in traits)
    matrix = resolve_matrix(RESIDUAL, components, given, freedom)
    for trait in records.categories:
        if matrix.known_root is not None and not np.isclose((matrix.known_root[trait] ** 2).sum(), 1):
            reason = (
                f"{model.trait[trait].name} is ordinal, so its residual variance is 1. Rescale the other variances."
            )
            raise KeyProblem(("covariance", RESIDUAL, "known"), reason)
    if not free and not pairs:
        if given and given.prior:
            reason = "an ordinal trait's residual variance is 1, so there is nothing to estimate. Remove the prior."
            raise KeyProblem(("covariance", RESIDUAL, "prior"), reason)
        matrix = replace(matrix, prior=None, known_root=np.eye(len(traits)), description="1, for the liability")
    elif records.categories and matrix.prior:
        matrix = replace(matrix, description=f"{matrix.description}, given that ordinal traits' variances are 1")

    scale, patterns = np.sqrt(records.weight) / typical[:, None], (pattern, observed[:, first], 1.0 * counts)
    return Residuals(scale, *patterns, matrix.prior, pairs, free, bool(observed.all())), matrix
