"""New counts of a trait with extra zeros."""

import numpy as np
from scipy import special

from jaxgen.distributions import normal
from jaxgen.results.predictions.finished_model import Predictor
from jaxgen.spec.trait import HURDLE, Trait

_NODES, _WEIGHTS = normal.quadrature(60)
_LEAST_VARIANCE = 1e-30


def count_columns(
    trait: Trait, log_rate: Predictor, liability: Predictor, covariance: np.ndarray
) -> dict[str, np.ndarray]:
    """Each row's expected count, and its chances of being 0 and of being an extra zero.

    The log rate includes its residual, and the liability does not. They have this `covariance`. All is averaged over
    the log rate by Gauss-Hermite quadrature, and given that, the chance of an extra zero is a probit.
    """
    log_rate_sd = np.sqrt(log_rate.variance + _LEAST_VARIANCE)
    slope = covariance / log_rate_sd
    liability_sd = np.sqrt(1 + liability.variance - slope**2)

    expected, zero, extra_zero = np.zeros((3, len(slope)))
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        rate = np.exp(log_rate.mean + node * log_rate_sd)
        chance = special.ndtr((liability.mean + node * slope) / liability_sd)
        if trait.zeros == HURDLE:
            mean_if_counted, zero_if_counted = 1 / special.exprel(-rate), 0 * rate
        else:
            mean_if_counted, zero_if_counted = rate, np.exp(-rate)
        expected += weight * (1 - chance) * mean_if_counted
        zero += weight * (chance + (1 - chance) * zero_if_counted)
        extra_zero += weight * chance
    return {"expected": expected, "p[0]": zero, "extra_zero": extra_zero}
