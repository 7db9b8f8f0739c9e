"""The prior of a matrix that has zeros, paths, or statements about its single parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.components import Component, units
from jaxgen.design.covariances.patterns import Pattern
from jaxgen.model.covariances import priors
from jaxgen.model.covariances.forms import Form
from jaxgen.parameters.priors import UNLIMITED, HalfTOfRoot, InverseGamma, Limits, PriorInUnits
from jaxgen.parameters.stated import Stated, Statement


class _Coordinate(NamedTuple):
    """`of` gives it from the parameter's value over its unit. Priors are given in a `prior_unit`."""

    names: tuple[str, ...]
    limits: Limits
    of: Callable[[np.ndarray], np.ndarray]
    unit: float
    prior_unit: float


def _coordinates(components: list[Component], pattern: Pattern) -> list[_Coordinate]:
    """Own parts' correlations have no names where paths lead to them."""
    names, unit, effects = [c.name for c in components], units(components), {b for _, b in pattern.paths}
    prior_unit = unit / [c.stretch for c in components]
    found = [
        _Coordinate((f"var[{name}]",), (0, np.inf), lambda x: np.log(x) / 2, unit[k] ** 2, prior_unit[k] ** 2)
        for k, name in enumerate(names)
    ]
    for a, b in pattern.pairs:
        both = () if {a, b} & effects else (f"cor[{names[a]},{names[b]}]", f"cor[{names[b]},{names[a]}]")
        found.append(_Coordinate(both, (-1, 1), np.arctanh, 1, 1))
    for a, b in pattern.paths:
        ratios = unit[b] / unit[a], prior_unit[b] / prior_unit[a]
        found.append(_Coordinate((f"lambda[{names[a]},{names[b]}]",), UNLIMITED, np.positive, *ratios))
    return found


@dataclass(frozen=True)
class Singles:
    """What is stated of each coordinate. Those in `ones` are variances that the model fixes at 1."""

    pattern: Pattern
    coordinates: list[_Coordinate]
    statements: list[Statement]
    ones: Sequence[int]

    @classmethod
    def read(cls, components: list[Component], pattern: Pattern, stated: Stated, ones: Sequence[int]) -> "Singles":
        coordinates = _coordinates(components, pattern)
        statements = [
            stated(own.names[0], own.limits, *own.names[1:]) if own.names and at not in ones else Statement()
            for at, own in enumerate(coordinates)
        ]
        return cls(pattern, coordinates, statements, ones)

    def named(self, chosen: Callable[[Statement], object] = bool) -> list[str]:
        return [own.names[0] for own, said in zip(self.coordinates, self.statements, strict=True) if chosen(said)]

    def conjugate(self) -> priors.Conjugate | None:
        """The same prior as one of a whole matrix, for a lone variance that has such a one."""
        if len(self.statements) > 1 or self.statements[0].prior is None:
            return None
        prior = self.statements[0].prior
        unit = self.coordinates[0].prior_unit
        if isinstance(prior, InverseGamma):
            return priors.InverseWishart(np.sqrt([[2 * prior.scale / unit]]), 2 * prior.shape)
        if isinstance(prior, HalfTOfRoot):
            return priors.HalfT(np.array([prior.scale / unit**0.5]), prior.df)
        return None

    def structured(self, whole: priors.Conjugate, shares_paths: bool) -> priors.Structured | None:
        """None if the statements are not possible together. With any prior of a single parameter, `whole` is unused."""
        pattern, count = self.pattern, len(self.statements)
        values, stiffness, singles = np.zeros(count), np.ones(count), dict[int, PriorInUnits]()
        free = tuple(at for at, said in enumerate(self.statements) if said.known is None and at not in self.ones)
        for at, (own, said) in enumerate(zip(self.coordinates, self.statements, strict=True)):
            if said.known is not None:
                values[at] = own.of(np.array(said.known / own.unit))
            elif said.prior is not None:
                with np.errstate(all="ignore"):
                    likely = own.of(said.likely_range / own.prior_unit).clip(-30, 30)
                values[at], singles[at] = (
                    np.clip(0, likely[0], likely[1]),
                    PriorInUnits(said.prior, np.float64(own.prior_unit)),
                )
                stiffness[at] = max(1, 4 / max(likely[1] - likely[0], 1e-6) ** 2)
        if stated := tuple(singles):
            default = PriorInUnits(HalfTOfRoot(1.0, 2.0), np.float64(1))
            singles = {at: default for at in free if at < pattern.size} | singles
        elif isinstance(whole, priors.InverseWishart):
            stiffness = np.maximum(1, whole.df * (1 + (np.arange(count) < pattern.size)))

        shared = tuple(range(count - len(pattern.paths), count)) if shares_paths else ()
        form = Form(values, pattern.pairs, pattern.paths, free, shared)
        for _ in range(40):  # an effect's variance must exceed what its causes give it
            if root_of(form, values) is not None:
                return priors.Structured(form, None if stated else whole, singles, stiffness, stated)
            for cause, effect in pattern.paths:
                is_loose = [at in free and not self.statements[at] for at in (effect, cause)]
                values[[effect, cause]] += [0.3 * is_loose[0], -0.3 * (is_loose[1] and not is_loose[0])]
        return None


def root_of(form: Form, coordinates: np.ndarray) -> np.ndarray | None:
    """None where the matrix would be singular, or nearly so."""
    with np.errstate(all="ignore"):
        covariance = form.covariance(coordinates)
    if (
        not np.isfinite(covariance).all()
        or np.linalg.eigvalsh(covariance - 1e-4 * np.diag(np.diag(covariance)))[0] <= 0
    ):
        return None
    return np.linalg.cholesky(covariance)
