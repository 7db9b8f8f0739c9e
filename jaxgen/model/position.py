"""The unknowns of a model, and the parts of them that summaries and records depend on."""

from __future__ import annotations

from typing import NamedTuple

from jaxtyping import Float

from jaxgen.families.state import TraitState
from jaxgen.linalg.arrays import Data
from jaxgen.model.terms import Effects
from jaxgen.parameters.values import ParameterValues

TermParameters = dict[int, ParameterValues]
"""By term, for those whose relationship has parameters that are estimated. It is never changed in place."""


class Dispersion(NamedTuple):
    """All that the summary is computed from: every matrix's root, the residual's last, and each trait's shape.

    Only recursion on observed values reads `fixed`, and only the first of its entries.
    """

    roots: list[Data]
    family_parameters: list[ParameterValues]
    fixed: Data
    term_parameters: TermParameters = {}  # noqa: RUF012


class Position(NamedTuple):
    """Every unknown, with each continuous trait in units of its standard deviation."""

    fixed: Float[Data, " fixed"]
    random: tuple[Effects, ...]
    residual_root: Float[Data, "trait trait"]
    traits: tuple[TraitState, ...]
    term_parameters: TermParameters = {}  # noqa: RUF012

    def with_effects(self, term: int, effects: Effects) -> Position:
        return self._replace(random=(*self.random[:term], effects, *self.random[term + 1 :]))

    def with_trait_state(self, trait: int, unknowns: TraitState) -> Position:
        return self._replace(traits=(*self.traits[:trait], unknowns, *self.traits[trait + 1 :]))

    @property
    def dispersion(self) -> Dispersion:
        roots = [*(effects.root for effects in self.random), self.residual_root]
        return Dispersion(roots, [own.parameters for own in self.traits], self.fixed, self.term_parameters)


class Errors(NamedTuple):
    """All that the records' probability depends on. It is linear in the effects, so its mean over draws is a fit.

    A trait's predictor of `residual` is its latent value less the predictor. Any other is 0 less the predictor.
    """

    residual: Float[Data, "predictor row"]
    root: Float[Data, "trait trait"]
    traits: tuple[TraitState, ...]
