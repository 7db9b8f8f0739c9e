"""Whether the records can tell a model's variance parameters apart.

Each parameter moves the covariance of the records' contrasts in some direction. The model is identified if these
directions are linearly independent, of each other and of those rescalings of a liability that scores cannot show.

A trial looks at a few random contrasts in some of the rows. Any trial can prove a model identified, but only the last,
with all rows and more contrasts, is taken to show that it is not.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.errors import InputError
from jaxgen.problem.identification.confounding import Confounding, explain
from jaxgen.problem.identification.directions import DirectionsOfUnknowns
from jaxgen.problem.identification.estimated import EstimatedParameters
from jaxgen.problem.identification.log_variances import find_mimicked_log_variance, find_spanned_scaling
from jaxgen.problem.identification.probes import Probes
from jaxgen.problem.identification.sampling import sample_rows
from jaxgen.problem.identification.tails import require_identified_tails
from jaxgen.problem.problem import Problem

_SAMPLE_SIZES = (300, 5_000)  # records, each of which brings about a dozen others
_ROWS_PER_SAMPLED = 40  # with fewer rows for each sampled record, all the rows take little longer than a sample
_MOST_COPIES = 2  # of a row that counts several records
_SPARE_CONTRASTS = 3


def require_identified(problem: Problem, uses_priors: bool = True) -> None:
    """Refuse a model if the records cannot settle some parameter that is neither known nor has a stated prior."""
    rng = np.random.default_rng(0)
    families = problem.families
    matrices = problem.parameters.matrices
    estimated = EstimatedParameters(problem.model, matrices, families, problem.stated, uses_priors, rng)
    require_identified_tails(problem.records, problem.fixed.bases, families, estimated)
    has_scalings = any(family.scalings for family in families)
    if not (estimated.entries or estimated.ratios or has_scalings):
        return
    for rows, contrast_count in _trials(problem, rng):
        confounding = _find_confounding(problem, estimated, rows, contrast_count, rng)
        if confounding is None:
            return
    assert confounding is not None
    raise InputError(explain(confounding, problem.model.trait, problem.terms, problem.records, uses_priors))


def _trials(problem: Problem, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, int]]:
    """Each trial's rows and number of contrasts, from the cheapest trial to the most thorough."""
    records = problem.records
    contrast_count = _contrast_count(problem.terms, problem.families)
    sample_sizes = [size for size in _SAMPLE_SIZES if _ROWS_PER_SAMPLED * size < len(records)]
    for size in sample_sizes:
        rows = sample_rows(records, problem.fixed, problem.terms, problem.families, size, rng)
        yield _with_copies(rows, records.count), contrast_count
    all_rows = _with_copies(np.arange(len(records)), records.count)
    if not sample_sizes:
        yield all_rows, contrast_count
    yield all_rows, 2 * contrast_count


def _contrast_count(terms: list[LabelledTerm], families: list[LabelledFamily]) -> int:
    """Enough contrasts for their pairs to outnumber the unknowns that can bear on any two linear predictors."""
    unknown_count = 2 + 2 * max(len(family.variance.columns) for family in families)
    for term in terms:
        components_by_predictor = Counter((component.trait, component.part) for component in term.matrix.components)
        unknown_count += max(components_by_predictor.values()) ** 2
    return _SPARE_CONTRASTS + int(np.sqrt(2 * unknown_count))


def _with_copies(rows: np.ndarray, records_by_row: np.ndarray) -> np.ndarray:
    """The rows, with those that count several records repeated, so that there are contrasts within them."""
    return np.repeat(rows, np.minimum(records_by_row[rows], _MOST_COPIES).astype(int))


def _find_confounding(
    problem: Problem, estimated: EstimatedParameters, rows: np.ndarray, contrast_count: int, rng: np.random.Generator
) -> Confounding | None:
    """Make one trial."""
    probes = Probes(problem.records, problem.fixed.bases, problem.families, rows, contrast_count, rng)
    directions = DirectionsOfUnknowns(problem, estimated, probes, rng)
    return (
        find_spanned_scaling(problem.families, estimated, probes)
        or find_mimicked_log_variance(problem.families, problem.terms, estimated, probes, rng)
        or directions.first_dependent()
    )
