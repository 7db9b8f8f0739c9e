"""Whether an earlier run's estimates mean the same in a model, and if not, what to change."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.errors import InputError, listing
from jaxgen.problem.earlier_run import FORMULA_KEYS, EarlierRun, EarlierTrait, category_key, legendre
from jaxgen.problem.problem import Problem
from jaxgen.records.variables import Range
from jaxgen.spec.formula import INDEPENDENT, SCALING, Formula, RandomTermSpec, Term, Variable, term_name
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

ANEW = "or estimate the variances anew"
_SAME = 1e-4  # the relative error of a ν or λ that was copied from a summary


class MeaningCheck:
    """One trait of a model, beside that of an earlier run.

    A solved model takes only the variances that it does not state. A simulation `takes_all`, and the effects too.
    """

    def __init__(self, problem: Problem, at: int, run: EarlierRun, takes_all: bool) -> None:
        self._problem = problem
        self._at = at
        self._run = run
        self._takes_all = takes_all
        self._trait = problem.model.trait[at]
        self._name = self._trait.name
        self._earlier: EarlierTrait = run.traits[self._name]

    def require_same(self) -> None:
        if reason := next(self._differences(), None):
            raise InputError(f"{self._run.source} {reason}")

    @property
    def takes_residual(self) -> bool:
        """A liability's variances are all relative to its residual."""
        if self._trait.is_ordinal:
            return self._takes_any()
        labels = self._problem.families[self._at].variance.contrasts
        takes_ratios = any(f"ratio[{self._name}.{label}]" not in self._problem.stated.known for label in labels)
        return takes_ratios or bool(self._taken(self._problem.parameters.matrices[-1]))

    def _taken(self, matrix: CovarianceMatrix) -> list[Component]:
        """The trait's components of which the run gives the variance, or may give a covariance."""
        components = [component for component in matrix.components if component.trait == self._at]
        if self._takes_all:
            return components
        if matrix.prior is None:
            return []
        is_correlated = {matrix.components[k].name for pair in matrix.pattern.correlated() for k in pair}
        known = self._problem.stated.known
        return [c for c in components if f"var[{c.name}]" not in known or c.name in is_correlated]

    def _takes_any(self) -> bool:
        return any(map(self._taken, self._problem.parameters.matrices))

    def _differences(self) -> Iterator[str]:
        if not (self._takes_any() or self.takes_residual):
            return
        yield from self._of_scale()
        if self.takes_residual:
            yield from self._of_residual()
        yield from self._of_random_terms()
        if self._takes_all:
            yield from self._of_side(MEMBERSHIP)
            yield from self._of_fixed_terms()

    def _differs(self, key: str, before: object, now: object) -> str:
        return (
            f"has {_setting(key, before)} for {self._name}, and this model has {_setting(key, now)}, so its variances "
            f"do not mean the same here. Make the two alike, {ANEW}."
        )

    def _of_keys(self, *keys: str) -> Iterator[str]:
        for key in keys:
            if getattr(self._earlier.trait, key) != getattr(self._trait, key):
                yield self._differs(key, getattr(self._earlier.trait, key), getattr(self._trait, key))

    def _of_scale(self) -> Iterator[str]:
        trait = self._trait
        earlier = self._earlier.trait
        yield from self._of_keys("family")
        if trait.mixed != earlier.mixed:
            yield self._differs("components", earlier.mixed, trait.mixed)
        if set(trait.by_component) != set(earlier.by_component):
            yield self._differs("by_component", earlier.by_component, trait.by_component)

        power = self._run.estimates[f"boxcox[{self._name}]"] if earlier.is_transformed else None
        is_taken = trait.boxcox is True and power is not None
        stated = trait.boxcox if trait.is_transformed else None
        if not is_taken and (stated is True or not _are_close(power, stated, default=1)):
            yield self._differs("boxcox", power, stated)

        if trait.is_ordinal and self._earlier.categories:
            categories = self._problem.records.categories[self._at]
            if list(map(category_key, categories)) != list(map(category_key, self._earlier.categories)):
                yield self._differs("categories", self._earlier.categories, categories)
        elif trait.is_ordinal and not trait.categories:
            yield f"does not say which categories {self._name} had. List them under 'categories'."

        causes = [{v.column for v in t.terms.variables} & self._run.traits.keys() for t in (earlier, trait)]
        for cause in sorted(causes[0] ^ causes[1]):
            use = "has" if cause in causes[0] else "does not have"
            yield f"{use} {cause} as a covariate of {self._name}, unlike this model. Make the two alike, {ANEW}."

    def _of_residual(self) -> Iterator[str]:
        yield from self._of_keys("tails", "weight", "mean_of")
        nu = self._run.estimates.get(f"nu[{self._name}]")
        if self._trait.nu is not None and not _are_close(nu, self._trait.nu, default=np.inf):
            yield self._differs("nu", nu, self._trait.nu)
        yield from self._of_side(LOGVAR)

    def _of_side(self, part: str) -> Iterator[str]:
        """Scalings average 1, and so may come and go."""
        now = self._trait.formulas[part]
        before = self._earlier.trait.formulas[part]
        random = [{_identity(term) for term in formula.random if term.role != SCALING} for formula in (before, now)]
        if _kinds(before.fixed) != _kinds(now.fixed) or random[0] != random[1]:
            key = FORMULA_KEYS[part]
            texts = (getattr(trait, key) for trait in (self._earlier.trait, self._trait))
            yield self._differs(key, *(None if text == "1" else text for text in texts))
        yield from self._of_ranges(before.fixed, now.fixed)

    def _of_random_terms(self) -> Iterator[str]:
        for labelled in self._problem.terms:
            for component in self._taken(labelled.matrix):
                part = "" if component.is_on_mean else component.part
                now = _matching(self._trait.formulas[part], component)
                before = _matching(self._earlier.trait.formulas[part], component)
                if now is None or before is None:
                    continue
                if _kinds(before.slopes) != _kinds(now.slopes):
                    yield (
                        f"has the effects {_sum(before.slopes)} on '{before.group}' for {self._name}, and this model "
                        f"has {_sum(now.slopes)}. Make the two alike, {ANEW}."
                    )
                yield from self._of_ranges(before.slopes, now.slopes)
                level = labelled.matrix.level
                section = self._run.record["model"]["covariance"].get(level, {})
                had_inverse = bool(section.get("inverse") or section.get("relationships"))
                has_inverse = self._problem.model.covariance_section(level)[1].matrix is not None
                if component.role == INDEPENDENT and had_inverse != has_inverse:
                    has = "has an" if had_inverse else "has no"
                    yield f"{has} 'inverse' under [covariance.{level}], unlike this model. Make the two alike, {ANEW}."

    def _of_fixed_terms(self) -> Iterator[str]:
        """Their effects go by their columns' names."""
        for now in self._trait.terms.fixed:
            on_columns = [term for term in self._earlier.trait.terms.fixed if _columns(term) == _columns(now)]
            alike = [term for term in on_columns if _kinds([term]) == _kinds([now])]
            if on_columns and not alike:
                yield (
                    f"has {_sum(on_columns)} for {self._name}, and this model has {term_name(now)}, so its effects do "
                    "not mean the same here. Make the two alike."
                )
            yield from self._of_ranges(alike, [now])

    def _of_ranges(self, before: Iterable[Term], now: Iterable[Term]) -> Iterator[str]:
        earlier = {_kind(variable): variable for term in before for variable in term}
        for variable in legendre([variable for term in now for variable in term if _kind(variable) in earlier]):
            found = self._earlier.range_of(earlier[_kind(variable)])
            call = f"legendre({variable.column}, {variable.arguments[0]:g}"
            if found is None and not variable.arguments[1:]:
                yield f"does not say which range {call}) had. State that run's range, as in {call}, 5, 305)."
            elif found is not None and found != variable.arguments[1:]:
                stated = Range(*variable.arguments[1:]) if variable.arguments[1:] else "that of its records"
                yield (
                    f"has {call}) of {self._name} on the range {found}, and this model on {stated}. Write "
                    f"{call}, {found.low:.15g}, {found.high:.15g}), which serves for records beyond it too."
                )


def _are_close(first: float | None, second: float | None, default: float) -> bool:
    values = [default if value is None else value for value in (first, second)]
    return bool(np.isclose(values[0], values[1], rtol=_SAME, atol=0))


def _setting(key: str, value: object) -> str:
    """As a model file has it."""
    if value is None:
        return f"no '{key}'"
    if isinstance(value, list):
        return f"{key} = [{listing(value, 20)}]"
    if isinstance(value, float):
        return f"{key} = {value:.6g}"
    return f'{key} = "{value}"' if isinstance(value, str) else f"{key} = {str(value).lower()}"


def _kind(variable: Variable) -> tuple[object, ...]:
    """What it makes of its column, apart from any range. Classes and covariates differ in their effects' names."""
    function = "" if variable.function in ("linear", "factor") else variable.function
    return variable.column, function, *variable.arguments[:1]


def _kinds(terms: Iterable[Term]) -> set[tuple[object, ...]]:
    return {tuple(map(_kind, term)) for term in terms}


def _columns(term: Term) -> list[str]:
    return sorted(variable.column for variable in term)


def _sum(terms: Iterable[Term]) -> str:
    return " + ".join(map(term_name, terms))


def _identity(term: RandomTermSpec | Component) -> tuple[str, str]:
    """What names its parameters. A genetic term's column does not."""
    return term.role, "" if term.is_genetic else term.group


def _matching(formula: Formula, component: Component) -> RandomTermSpec | None:
    return next((term for term in formula.random if _identity(term) == _identity(component)), None)
