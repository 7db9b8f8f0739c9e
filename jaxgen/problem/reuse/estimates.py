"""An earlier run's estimates, carried over to the base levels and origins of a model with other records."""

import numpy as np

from jaxgen.design.fixed.basis import with_slope
from jaxgen.design.fixed.submodel_terms import counted_from, factor_names
from jaxgen.errors import InputError
from jaxgen.problem.earlier_run import EFFECT_KINDS, FORMULA_KEYS, EarlierRun
from jaxgen.problem.problem import Problem
from jaxgen.problem.reuse.same_meaning import ANEW, MeaningCheck
from jaxgen.problem.reuse.stored_basis import centred_slopes
from jaxgen.spec.formula import Term
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

EarlierEstimates = dict[str, float]

_SAME_BASE = 1e-6  # of the log residual variance


def carried_over(
    problem: Problem, run: EarlierRun, takes_all: bool = False, is_generated: bool = False
) -> EarlierEstimates:
    """The run's estimates as they apply to the model, which is refused if they cannot.

    A simulation `takes_all` of them. If its design `is_generated`, classes that the run lacks stand for its base.
    """
    estimates = dict(run.estimates)
    for at, name in enumerate(problem.model.names):
        if name not in run.traits:
            continue
        comparison = MeaningCheck(problem, at, run, takes_all)
        comparison.require_same()
        stored = run.traits[name].stored
        estimates |= stored["exact_ratios"] if stored else {}
        if comparison.takes_residual:
            log_ratio = _SideEffects(problem, at, LOGVAR, run, is_generated).rebase(estimates)
            _rescale_residual(problem, at, log_ratio, estimates, run)
        if takes_all:
            _SideEffects(problem, at, MEMBERSHIP, run, is_generated).rebase(estimates)
            _uncentre(problem, at, estimates, run)
    return estimates


class _SideEffects:
    """The fixed effects of a trait's `variance` or `membership`."""

    def __init__(self, problem: Problem, at: int, part: str, run: EarlierRun, is_generated: bool) -> None:
        labelled = problem.families[at]
        self._part = part
        self._run = run
        self._is_generated = is_generated
        self._known = problem.stated.known
        self._name = labelled.trait.name
        self._earlier = run.traits[self._name]
        self._side = labelled.variance if part == LOGVAR else labelled.membership
        self._rows = problem.records.observed[at]
        origins = self._earlier.origins(labelled.trait.variance_terms.variables) if part == LOGVAR else {}
        covariates = {v: origin for v, origin in origins.items() if isinstance(problem.records.variables[v], dict)}
        self._records = counted_from(covariates, problem.records)

    def rebase(self, estimates: EarlierEstimates) -> float:
        """Put contrasts with the model's base in place of the run's. Returns that base's effect against the run's."""
        terms = [term for term in self._side.terms if term]
        if not terms:
            return 0.0
        effects = np.sum([self._by_record(term, estimates) for term in terms], axis=0)
        start = f"{EFFECT_KINDS[self._part]}[{self._name}."
        for name in [name for name in estimates if name.startswith(start) and not name[len(start) : -1].isdecimal()]:
            del estimates[name]
        average = self._side.classes[""]
        coefficients = (self._side.columns[:, self._rows] - average[:, None]) @ effects / len(effects)
        for label, weights in self._side.contrasts.items():
            contrast = weights @ coefficients
            estimates[self._parameter(label)] = float(np.exp(contrast) if self._part == LOGVAR else contrast)
        return float(effects.mean() - coefficients @ average)

    def _parameter(self, label: str) -> str:
        return f"{EFFECT_KINDS[self._part]}[{self._name}.{label}]"

    def _by_record(self, term: Term, estimates: EarlierEstimates) -> np.ndarray:
        """What the run gives each of the model's records for this term. Its base levels have no parameter."""
        factors = self._records.factors(term)
        classes = self._records.classes(term, self._rows)
        codes = classes.codes if factors else classes.codes[self._rows]
        start = f"{factor_names(term, self._records)}=" if factors else ""
        if factors and not self._is_generated:
            self._require_classes(factors, start, classes.labels)
        total = np.zeros(len(codes))
        for slope, values in self._records.covariates(term).items():
            labels = [start + label for label in with_slope(classes.labels, slope)]
            found = np.array([estimates.get(self._parameter(label), np.nan) for label in labels])
            needed = [self._parameter(label) for label in labels if label in self._side.contrasts]
            if slope and np.isnan(found).all() and not self._known.keys() >= set(needed):
                raise InputError(f"{self._run.source} has no value of {needed[0]}. State it as known, {ANEW}.")
            total += np.nan_to_num(np.log(found) if self._part == LOGVAR else found)[codes] * values[self._rows]
        return total

    def _require_classes(self, factors: Term, start: str, labels: np.ndarray) -> None:
        for label in labels:
            is_known = self._parameter(start + label) in self._known
            if not (is_known or self._earlier.had_class(self._part, factors, label)):
                raise InputError(
                    f"{self._run.source} shows no records of {self._name} with {start}{label}, a class of its "
                    f"'{FORMULA_KEYS[self._part]}'. Join that class to one that the run had, {ANEW}."
                )


def _rescale_residual(
    problem: Problem, at: int, log_ratio: float, estimates: EarlierEstimates, run: EarlierRun
) -> None:
    """The residual variance is that of the base, which is exp(`log_ratio`) times as variable as the run's."""
    if abs(log_ratio) < _SAME_BASE:
        return
    trait = problem.model.trait[at]
    if trait.is_ordinal:
        raise InputError(
            f"{run.source} sets the scale of {trait.name}'s liability by another base of 'variance' than these records "
            f"do. Include records of the run's first level and of its range of covariates, {ANEW}."
        )
    residual = problem.parameters.matrices[-1].components[at].name
    for name in estimates:
        kind, _, inside = name[:-1].partition("[")
        if kind in ("var", "cov") and residual in inside.split(","):
            estimates[name] *= float(np.exp(log_ratio if kind == "var" else log_ratio / 2))


def _uncentre(problem: Problem, at: int, estimates: EarlierEstimates, run: EarlierRun) -> None:
    """A run gives a large factor's effects at its covariates' means, and a truth gives them at 0."""
    stored = run.traits[problem.model.names[at]].stored
    if stored is None:
        if centred := next(centred_slopes(problem, at), None):
            raise InputError(
                f"{run.source} does not say about which mean the slopes of {centred['slopes']} act. Solve its model "
                "again at that run's variances, and give the new run."
            )
        return
    for centred in stored["centred_slopes"]:
        start = f"{centred['classes']}["
        for name in (name for name in estimates if name.startswith(start)):
            slope = estimates.get(f"{centred['slopes']}[{name[len(start) : -1]}:{centred['covariate']}]", 0)
            estimates[name] -= slope * centred["mean"]
