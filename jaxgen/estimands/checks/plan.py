"""The posterior predictive checks that a model asks for."""

from collections.abc import Iterator

from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.checks.statistics import Check, Moment, Regression
from jaxgen.records.records import Records
from jaxgen.spec.model import RESIDUAL, Model
from jaxgen.spec.section import KeyProblem

_POWERS = {"skewness": 3, "kurtosis": 4}


def plan_checks(model: Model, terms: list[LabelledTerm], records: Records) -> dict[str, Check]:
    checks = dict[str, Check]()
    for at, trait in enumerate(model.trait):
        checks |= {f"{kind}[{trait.name}]": Moment(at, _POWERS[kind]) for kind in trait.checks if kind in _POWERS}
        if "recursion" in trait.checks:
            checks |= _regressions(model, at, terms, records)
    return checks


def _regressions(model: Model, at: int, terms: list[LabelledTerm], records: Records) -> Iterator[tuple[str, Check]]:
    """On the trait's causes under `[recursion]`, or else on all other traits that it is recorded with."""
    observed, units = records.observed, records.units
    others = [cause for cause, effect in model.arrows if effect == at] or [t for t in range(len(observed)) if t != at]
    if not (causes := [cause for cause in others if (observed[cause] & observed[at]).sum() > 2]):
        raise KeyProblem(("trait", at, "checks"), "'recursion' needs another trait in the same rows. Add its formula.")
    for cause in causes:
        levels: dict[str, list[tuple[int, int]]] = {}
        for term, labelled in enumerate(terms):
            for k, component in enumerate(labelled.matrix.components):
                if component.trait == cause and not component.part and not component.slope:
                    levels.setdefault(component.stem, []).append((term, k))
        levels[f"{model.names[cause]}.{RESIDUAL}"] = []
        for name, components in levels.items():
            yield (
                f"recursion[{name},{model.names[at]}]",
                Regression(cause, at, tuple(components), units[at] / units[cause]),
            )
