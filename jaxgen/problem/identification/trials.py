"""Whether the records can tell a model's variance parameters apart.

Each parameter moves the covariance of the records' contrasts in some direction. The model is identified if these
directions are linearly independent, of each other and of those rescalings of a liability that scores cannot show.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.families.outcomes.ordinal import Thresholds
from jaxgen.linalg.aliasing import SMALLEST_SHARE, find_dependence, independent_columns
from jaxgen.problem.identification.confounding import Confounding, Rescaling, Unknown
from jaxgen.problem.identification.covariance_structures import ResidualStructure, TermStructure
from jaxgen.problem.identification.estimated import Entry, Estimated, Ratio
from jaxgen.problem.identification.probes import FixedPart, probed_predictors, sample_rows
from jaxgen.problem.problem import Problem
from jaxgen.spec.model import GENETIC, RESIDUAL
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

_SAMPLE_SIZES = (300, 5_000)  # records, each of which brings about a dozen others
_ROWS_PER_SAMPLED = 40  # with fewer, all the rows take little longer
_COPIES = 2  # of a row that counts several records
_LEAST_LENGTH = 1e-4  # per row: a direction is 0 if it is negligible beside this


def require_identified(problem: Problem, uses_priors: bool = True) -> None:
    """Refuse a model if the records cannot settle some parameter that is neither known nor has a stated prior."""
    rng = np.random.default_rng(0)
    estimated = Estimated(problem, uses_priors, rng)
    _check_tails(problem, estimated)
    if not (estimated.entries or estimated.ratios or any(labelled.scalings for labelled in problem.families)):
        return
    for rows, count in _trials(problem, rng):
        trial = _Trial(problem, estimated, rows, count, rng)
        if (confounding := trial.confounding()) is None:
            return
    assert confounding is not None
    raise InputError(confounding.message(problem, uses_priors))


def _trials(problem: Problem, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, int]]:
    """Rows, and a number of contrasts. Any trial can prove a model identified, and only the last that it is not."""
    entries = 2 + 2 * max(len(labelled.variance.columns) for labelled in problem.families)
    for term in problem.terms:
        entries += pd.Series([(c.trait, c.part) for c in term.matrix.components]).value_counts().max() ** 2
    count = 3 + int(np.sqrt(2 * entries))
    all_rows = np.arange(len(problem.records))
    sizes = [size for size in _SAMPLE_SIZES if _ROWS_PER_SAMPLED * size < len(all_rows)]
    for size in sizes:
        yield _with_copies(sample_rows(problem, size, rng), problem), count
    if not sizes:
        yield _with_copies(all_rows, problem), count
    yield _with_copies(all_rows, problem), 2 * count


def _with_copies(rows: np.ndarray, problem: Problem) -> np.ndarray:
    return np.repeat(rows, np.minimum(problem.records.count[rows], _COPIES).astype(int))


class _Trial:
    """The parameters' directions, as seen between `count` random contrasts of each predictor in these rows."""

    def __init__(
        self, problem: Problem, estimated: Estimated, rows: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        self._problem = problem
        self._estimated = estimated
        self._rows = rows
        self._rng = rng
        self._predictors = probed_predictors(problem)
        self._fixed = [FixedPart(problem, predictor, rows) for predictor in self._predictors]
        self._contrasts = np.array([fixed.residuals(rng.standard_normal((count, len(rows)))) for fixed in self._fixed])
        self._terms = [TermStructure(term, problem, self._predictors, rows) for term in problem.terms]
        self._residual = ResidualStructure(problem, rows, rng)

    def confounding(self) -> Confounding | None:
        """The first parameter whose direction is a combination of earlier ones. Those easiest to spare come last."""
        if scaling := next(self._spanned_scalings(), None):
            return Confounding(scaling, [], [])
        if mimicked := next(self._mimicked_variances(), None):
            return mimicked
        found = [*self._rescalings(), *self._entries(RESIDUAL), *self._ratios()]
        others = dict.fromkeys(term.matrix.level for term in self._problem.terms if not term.is_genetic)
        for level in (GENETIC, *others):
            found += self._entries(level)
        if not found:
            return None
        unknowns = [unknown for unknown, _ in found]
        directions = np.array([direction for _, direction in found])
        lengths = np.linalg.norm(directions, axis=1) + _LEAST_LENGTH * len(self._rows)
        is_independent, weights = find_dependence(directions[:, directions.any(axis=0)], lengths)
        lost = [at for at, unknown in enumerate(unknowns) if not (is_independent[at] or isinstance(unknown, Rescaling))]
        if not lost:
            return None
        partners = [unknowns[at] for at in np.flatnonzero(is_independent)[weights[lost[0]] != 0]]
        culprit = unknowns[lost[0]]
        also = [unknowns[at] for at in lost[1:]]
        return Confounding(culprit, partners, also, self._class_without_contrasts(culprit))

    def _entries(self, level: str) -> list[tuple[Unknown, np.ndarray]]:
        matrices = self._problem.parameters.matrices
        unjudged = {at for at, term in enumerate(self._terms) if not term.can_be_judged}
        entries = [entry for entry in self._estimated.entries if matrices[entry.matrix].level == level]
        entries = [entry for entry in entries if not unjudged & entry.changes.keys()]
        directions = {entry.name: np.zeros(1) for entry in entries}
        for at in dict.fromkeys(at for entry in entries for at in entry.changes):
            moving = [entry for entry in entries if at in entry.changes]
            for entry, change in zip(moving, self._changes(at, moving), strict=True):
                directions[entry.name] = directions[entry.name] + _distinct(change)
        return [(entry, directions[entry.name]) for entry in entries]

    def _changes(self, at: int, entries: list[Entry]) -> list[np.ndarray]:
        changes = [entry.changes[at] for entry in entries]
        if at < len(self._terms):
            return self._terms[at].covariances(changes, self._contrasts, self._contrasts)
        return [self._residual.change(self._estimated.matrices[at], change, self._contrasts) for change in changes]

    def _ratios(self) -> Iterator[tuple[Unknown, np.ndarray]]:
        for ratio in self._estimated.ratios:
            column = ratio.weights @ self._problem.families[ratio.trait].variance.columns[:, self._rows]
            scaled = self._scaled(ratio.trait, column)
            yield ratio, _both_ways(self._residual.covariances(self._estimated.matrices[-1], scaled, self._contrasts))

    def _rescalings(self) -> Iterator[tuple[Unknown, np.ndarray]]:
        """Multiplying each record's liability by s changes their covariance V by S V + V S."""
        *of_terms, of_residual = self._estimated.matrices
        for place, (trait, part) in enumerate(self._predictors):
            for factors in self._unseen_factors(place):
                scaled = self._scaled(place, factors)
                covariances = self._residual.covariances(of_residual, scaled, self._contrasts)
                if part == MEMBERSHIP:
                    covariances[0, place, :, place] += scaled[place] @ self._contrasts[place].T
                for term, matrix in zip(self._terms, of_terms, strict=True):
                    covariances += term.covariances([matrix], scaled, self._contrasts)[0]
                yield Rescaling(trait, part, is_uniform=not np.ptp(factors)), _both_ways(covariances)

    def _unseen_factors(self, place: int) -> np.ndarray:
        """Those that rescale a liability without a trace. With two categories, fixed effects can undo more."""
        trait, part = self._predictors[place]
        labelled = self._problem.families[trait]
        uniform = np.ones((1, len(self._rows)))
        if part == MEMBERSHIP:
            return uniform
        thresholds = (
            f"threshold[{labelled.trait.name}.{k + 2}]" for k in range(labelled.parameters.count(Thresholds.key))
        )
        if part or not labelled.arrays.is_liability or any(map(self._estimated.is_stated, thresholds)):
            return uniform[:0]
        if labelled.parameters.count(Thresholds.key):
            return uniform
        is_seen = self._problem.records.observed[trait, self._rows]
        slopes = [term.slopes(place) for term in self._terms]
        candidates = np.vstack([uniform, labelled.variance.columns[:, self._rows], *slopes]) * is_seen
        candidates = candidates[independent_columns(candidates)][1:]
        moved_means = candidates * self._fixed[place].fitted(self._rng.standard_normal(uniform.shape))
        left = self._fixed[place].residuals(moved_means)
        is_seen_in_means, weights = find_dependence(left, np.linalg.norm(moved_means, axis=1))
        return np.vstack([uniform, (candidates - weights @ candidates[is_seen_in_means])[~is_seen_in_means]])

    def _scaled(self, place: int, factors: np.ndarray) -> np.ndarray:
        scaled = np.zeros(self._contrasts.shape)
        scaled[place] = self._contrasts[place] * factors / (np.sqrt(np.mean(factors**2)) or 1)
        return scaled

    def _spanned_scalings(self) -> Iterator[str]:
        """The names of the αs whose levels the fixed terms of `variance` take up."""
        for contrasts, (trait, part) in zip(self._contrasts, self._predictors, strict=True):
            if part != LOGVAR:
                continue
            for unknown, levels in self._on_log_variance(trait):
                sums = np.bincount(levels[self._rows] + 1, contrasts[0])
                if isinstance(unknown, str) and abs(sums).max() < SMALLEST_SHARE:
                    yield unknown

    def _mimicked_variances(self) -> Iterator[Confounding]:
        """Random effects on the variance of a lone binary trait, whose fixed effects can undo them level by level."""
        for trait, labelled in enumerate(self._problem.families):
            is_binary = labelled.arrays.is_liability and not labelled.parameters.count(Thresholds.key)
            if not is_binary or labelled.trait.terms.random or not labelled.arrays.alone:
                continue
            means = self._fixed[trait].fitted(self._rng.standard_normal((1, len(self._rows))))
            for unknown, levels in self._on_log_variance(trait):
                moved = means * self._rng.standard_normal(levels.max() + 1)[levels[self._rows]]
                if np.linalg.norm(self._fixed[trait].residuals(moved)) <= SMALLEST_SHARE * np.linalg.norm(moved):
                    yield Confounding(unknown, [Rescaling(trait, "", is_uniform=False)], [])

    def _on_log_variance(self, trait: int) -> Iterator[tuple[Unknown, np.ndarray]]:
        """The estimated spreads of a trait's residual variances, each with its level in every row."""
        labelled = self._problem.families[trait]
        for group, levels in zip(labelled.scalings, labelled.arrays.scalings, strict=True):
            if not self._estimated.is_stated(name := f"alpha[{labelled.trait.name}.{group}]"):
                yield name, levels
        for entry in self._estimated.entries:
            if entry.is_variance and (entry.first.trait, entry.first.part) == (trait, LOGVAR):
                term = self._problem.terms[entry.matrix]
                yield entry, term.by_row(term.matrix.components.index(entry.first))

    def _class_without_contrasts(self, culprit: Unknown) -> str:
        """A class of `variance` whose records the fixed effects fit exactly, or ''."""
        if not isinstance(culprit, Ratio):
            return ""
        has_contrasts = np.zeros(len(self._problem.records), bool)
        has_contrasts[self._rows] = abs(self._contrasts[culprit.trait]).max(axis=0) > SMALLEST_SHARE
        classes = self._problem.families[culprit.trait].variance.class_rows(self._problem.records)
        return next((label[1:] for label, rows in classes if not has_contrasts[rows].any()), "")


def _distinct(covariances: np.ndarray) -> np.ndarray:
    """Those of two different contrasts. Variances are far larger, and would hide a faint relationship."""
    size = covariances.shape[1] * covariances.shape[2]
    return covariances.reshape(2, size, size)[:, *np.triu_indices(size, 1)].ravel()


def _both_ways(covariances: np.ndarray) -> np.ndarray:
    return _distinct(covariances + covariances.transpose(0, 3, 4, 1, 2))


def _check_tails(problem: Problem, estimated: Estimated) -> None:
    """Without random effects, scores show only each distinct record's probabilities, which ν must not outnumber."""
    records = problem.records
    for at, labelled in enumerate(problem.families):
        trait = labelled.trait
        name = f"nu[{trait.name}]"
        has_random_effects = trait.random or trait.scalings or not labelled.arrays.alone
        if (
            not (labelled.arrays.is_liability and labelled.arrays.estimates_nu)
            or has_random_effects
            or estimated.is_stated(name)
        ):
            continue
        columns = {column: records.table[column].codes for column in trait.columns[1:] if column != trait.count}
        distinct = len(pd.DataFrame(columns | {"": records.weight[at]})[records.observed[at]].drop_duplicates())
        cuts = len(records.categories[at]) - 1
        thresholds = sum(not estimated.is_stated(f"threshold[{trait.name}.{k}]") for k in range(2, cuts + 1))
        others = problem.fixed.bases[at].rank + thresholds + sum(ratio.trait == at for ratio in estimated.ratios)
        if distinct * cuts == others:
            raise InputError(
                f"The model is not identified: the other parameters of {trait.name} fit the share of each score in "
                f"each class exactly, whatever {name} is. Give 'nu' a value, or remove 'tails'."
            )
