"""The degrees of freedom ν of a trait's t or slash errors."""

from __future__ import annotations

from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgen.distributions.heavy_tails import TAILS
from jaxgen.parameters.density import Transform
from jaxgen.parameters.interface import Jitter, Parameter, ParameterSet
from jaxgen.parameters.links import LogLink
from jaxgen.parameters.priors import InverseSquare
from jaxgen.parameters.values import ParameterValues
from jaxgen.spec.trait import MAX_NU, Trait

_TYPICAL_NU = 8.0
_START_FACTOR = 3  # chains start within this factor of the typical ν, either way
_LOGISTIC_PRECISION = 0.4  # about that of a logit whose probability is uniform


class WithinNuLimits(Transform):
    """Adds the step to the logit of the default prior's distribution function, which keeps ν between its limits."""

    least_nu: float = eqx.field(static=True)

    def moved(self, vector: Array, step: Array) -> tuple[Array, Array]:
        low, high = 1 / (1 + MAX_NU), 1 / (1 + self.least_nu)
        share = jnp.clip((1 / (1 + jnp.exp(vector[0])) - low) / (high - low), 1e-7, 1 - 1e-6)
        logit = jnp.log(share / (1 - share)) + step[0]
        nu = 1 / (low + (high - low) * jax.nn.sigmoid(logit)) - 1
        log_jacobian = jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit) + 2 * jnp.log(1 + nu) - jnp.log(nu)
        return jnp.log(nu)[None], log_jacobian


class DegreesOfFreedom(ParameterSet):
    """log ν. It stays as it is if the trait's `nu` gives it."""

    key = "log_nu"

    def __init__(self, trait: Trait) -> None:
        self._trait = trait
        self._least = TAILS[trait.tails].least_nu
        self.initial = np.log([trait.nu or _TYPICAL_NU])
        if trait.nu is None:
            self.transform = WithinNuLimits(self._least)

    def parameters(self) -> list[Parameter]:
        name = f"nu[{self._trait.name}]"
        limits = self._least, MAX_NU
        return [Parameter(name, np.ones(1), limits, LogLink(), InverseSquare(), fixed_value=self._trait.nu)]

    def describe(self) -> Iterator[str]:
        trait = self._trait
        nu = f"= {trait.nu:g}" if trait.nu else f"from {self._least:g} to {MAX_NU}, with prior (1 + nu)^-2"
        yield f"{trait.name}: {trait.tails} errors, nu {nu}"

    def start(self, jitter: Jitter) -> np.ndarray:
        return self.initial if self._trait.nu else self.initial + np.log(_START_FACTOR) * jitter(1)

    def stiffness(self) -> np.ndarray:
        return np.full(1, _LOGISTIC_PRECISION)

    def variance_factor(self, values: ParameterValues) -> np.ndarray | None:
        """The errors' variance over their squared scale, or None if it is infinite."""
        if self._trait.nu is not None and self._trait.nu <= self._least:
            return None
        ((_, nu),) = self.named(values)
        return nu / np.maximum(nu - self._least, 1e-7)
