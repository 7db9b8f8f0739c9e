"""A parameter that the records cannot tell from others, put into words with its cause and its cure."""

from dataclasses import dataclass

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.errors import listing
from jaxgen.problem.identification.estimated import Entry, Ratio
from jaxgen.problem.problem import Problem
from jaxgen.spec.formula import INDEPENDENT, INTERCEPT, term_name
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

_KEYS = {LOGVAR: "variance", MEMBERSHIP: "membership"}


@dataclass(frozen=True)
class Rescaling:
    """A change in the scale of a liability that its categories cannot show, in all records or in some."""

    trait: int
    part: str
    is_uniform: bool


Unknown = Entry | Ratio | Rescaling | str
"""A text is the name of a scaling's α."""


@dataclass(frozen=True)
class Confounding:
    """The `culprit` does nothing that its `partners`, or else the fixed effects, cannot do. `also` lists other such."""

    culprit: Unknown
    partners: list[Unknown]
    also: list[Unknown]
    empty_class: str = ""

    def message(self, problem: Problem, uses_priors: bool) -> str:
        fault, cure = self._diagnosis(problem)
        stating = "under [known] or [prior]" if uses_priors else "under [known] ('solve' ignores priors)"
        sentences = [f"The model is not identified: {fault}.", f"{cure}, or state {_name(self.culprit)} {stating}."]
        if self.also:
            sentences.append(f"The records cannot settle {listing([_name(unknown) for unknown in self.also])} either.")
        return " ".join(sentences)

    def _diagnosis(self, problem: Problem) -> tuple[str, str]:
        """The fault, and the change to the model that ends it."""
        culprit = self.culprit
        is_on_mean = isinstance(culprit, Entry) and culprit.first.part != LOGVAR
        if not is_on_mean and any(isinstance(other, Rescaling) and not other.is_uniform for other in self.partners):
            fault = f"{_name(culprit)} cannot be told from the fixed effects, since the trait has only two categories"
            return fault, "Remove its term from 'variance'"
        if isinstance(culprit, Entry):
            return self._of_entry(culprit, problem)
        if not isinstance(culprit, Ratio):
            fault = f"the scalings of {culprit} have one level, or levels that the fixed terms of 'variance' take up"
            return fault, "Remove that scaling() or the fixed term"
        if self.empty_class:
            fault = f"the fixed effects fit every record of {self.empty_class} exactly, so none shows its variance"
            return fault, "Join that class of 'variance' to another"
        return f"{culprit.name} cannot be told from {self._others(problem)}", "Remove its term from 'variance'"

    def _of_entry(self, entry: Entry, problem: Problem) -> tuple[str, str]:
        component = entry.first
        term = _written(entry.second, problem)
        is_own_partner = [
            isinstance(partner, Entry) and _written(partner.second, problem) == term for partner in self.partners
        ]
        if entry.second.slope and is_own_partner and all(is_own_partner):
            fault = f"the records have too few different values of the covariates of {term} to show {entry.name}"
            return fault, 'Give the term fewer slopes, or structure = "diagonal"'
        if not entry.is_variance:
            cure = f'Put "cov[{entry.first.name},{entry.second.name}]" = 0 under [known]'
            if self.partners:
                return f"{entry.name} cannot be told from {self._others(problem)}", cure
            return f"no two records show {entry.name}, once the fixed effects are fitted", cure
        if component.role == RESIDUAL:
            return f"the fixed effects leave no record to show {entry.name}", "Remove some fixed terms"

        subject = f"the slope {component.slope} of {term}" if component.slope else term
        records_per_level = _records_per_level(entry, problem)
        if not self.partners:
            if len(records_per_level) == 1:
                return f"{subject} has only one level", "Remove it"
            fault = f"{subject} cannot be told from the fixed effects, which take up all of its levels"
            return fault, "Remove it or the fixed term"
        fault = f"{subject} cannot be told from {self._others(problem)}"
        involved = [entry, *(partner for partner in self.partners if isinstance(partner, Entry))]
        genetic = {unknown.first.is_genetic for unknown in involved}
        if self._others(problem) == "the residual" and records_per_level.max() == 1:
            unrelated = ", and the fixed effects and pedigree leave no relatives to compare" * (component.is_genetic)
            return f"{fault}, since each of its levels has one record{unrelated}", "Remove it"
        if len(involved) == 2 == len(genetic) and len(self.partners) == 1:
            return f"{fault}, since the pedigree does not relate the animals that they act through", "Remove one"
        if len(involved) == 2 and len(self.partners) == 1:
            return f"{fault}, since they group the records alike", "Remove one"
        return fault, "Remove it"

    def _others(self, problem: Problem) -> str:
        """A rescaling takes all of a liability's variances along, so those need no mention beside it."""
        rescalings = [partner for partner in self.partners if isinstance(partner, Rescaling)]
        if rescalings and isinstance(self.culprit, Entry):
            is_uniform = all(rescaling.is_uniform for rescaling in rescalings)
            return "the residual" if is_uniform else "the residual and the fixed effects"
        names = [_described(partner, problem) for partner in self.partners]
        if any(isinstance(partner, Ratio) for partner in self.partners) and "the residual" in names:
            names = [name for name in names if not name.startswith("ratio[")]
        names = list(dict.fromkeys(names)) or ["the fixed effects"]
        return names[0] if len(names) == 1 else f"a combination of {listing(names[:-1])} and {names[-1]}"


def _name(unknown: Unknown) -> str:
    return unknown.name if isinstance(unknown, Entry | Ratio) else str(unknown)


def _described(unknown: Unknown, problem: Problem) -> str:
    if isinstance(unknown, Rescaling):
        return "the liability's scale"
    if isinstance(unknown, Entry) and unknown.is_variance and not (unknown.first.slope or unknown.first.source):
        return _written(unknown.first, problem)
    return _name(unknown)


def _written(component: Component, problem: Problem) -> str:
    """Its term, as in a formula."""
    if component.role == RESIDUAL:
        return "the residual"
    part = "" if component.is_on_mean else component.part
    terms = problem.model.trait[component.trait].formulas[part].random
    term = next(term for term in terms if (term.role, term.group) == (component.role, component.group))
    slopes = " + ".join(["0"] * (INTERCEPT not in term.slopes) + [term_name(slope) for slope in term.slopes])
    if term.role == INDEPENDENT:
        text = f"({slopes} | {term.group})"
    else:
        text = f"{term.role}({term.group})" if slopes == "1" else f"{term.role}({slopes} | {term.group})"
    return f"{text} in '{_KEYS[part]}'" if part else text


def _records_per_level(entry: Entry, problem: Problem) -> np.ndarray:
    term = problem.terms[entry.matrix]
    levels = term.by_row(term.matrix.components.index(entry.first))[problem.records.observed[entry.first.trait]]
    return np.unique(levels[levels >= 0], return_counts=True)[1]
