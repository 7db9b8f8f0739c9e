"""The breeding values of new animals, from their markers alone.

An animal's error has three sources: the errors of the markers' effects and of the mean, its own polygenic effect, and
the genotypes that it lacks. The first are taken from joint draws, since they are strongly correlated.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxgen.io.genotypes.centring import decoded, marker_blocks
from jaxgen.io.genotypes.packing import DOSAGE_OF_CODE, PER_BYTE
from jaxgen.io.text.labels import as_labels, joined
from jaxgen.results.markers.model import MarkerModel
from jaxgen.results.markers.new_animals import NewAnimals
from jaxgen.runtime.cores import spans

_BYTES_AT_ONCE = 1024  # of each marker, with four animals in each
_MOST_LACKING_CREDITED = 0.75  # beyond this share, too few markers are left to show how well they stand in


class _MarkerSums(NamedTuple):
    """Sums over the markers of each animal's centred genotypes z, which are 0 where they are lacking.

    `of_squares` is Σz², and then for each component Σz² var(α), for the markers' effects α. `of_lacking` is Σvar(z)
    over the lacking markers, and then for each component Σvar(z) E(α²).
    """

    of_effects: Float[np.ndarray, "component animal"]  # z times the effects
    of_deviations: Float[np.ndarray, "draw component animal"]  # z times the deviations
    of_squares: Float[np.ndarray, "1+component animal"]
    of_lacking: Float[np.ndarray, "1+component animal"]


def evaluate(model: MarkerModel, animals: NewAnimals) -> pd.DataFrame:
    """breeding_values.csv. If the run has no draws, `sd` and `reliability` are empty."""
    ids = animals.genotypes.ids
    packed = animals.genotypes.packed
    by_span = [_evaluate_some(model, animals, packed[:, some]) for some in spans(packed.shape[1], _BYTES_AT_ONCE)]
    means, sds, reliabilities = np.concatenate(by_span, axis=-1)[..., : len(ids)]
    columns = {
        "id": as_labels(joined(*[ids] * len(model.components))),
        "component": as_labels(model.components.tolist()).repeat(len(ids)),
        "mean": means.ravel(),
        "sd": sds.ravel(),
        "reliability": reliabilities.ravel(),
    }
    return pd.DataFrame(columns)


def _evaluate_some(model: MarkerModel, animals: NewAnimals, packed: np.ndarray) -> np.ndarray:
    """The means, SDs and reliabilities of the animals in these bytes, as (3, component, animal)."""
    sums = _marker_sums(model, animals, packed)
    means = model.mean[:, None] + sums.of_effects
    errors = model.errors
    if errors is None:
        return np.array([means, np.nan * means, np.nan * means])

    genetic_variances = errors.genetic_variances[:, None]
    drawn_errors = sums.of_deviations * errors.deviation_units[:, None]
    of_lacking = _variance_of_lacking(sums, drawn_errors, model.genotype_variances.sum())
    of_markers = np.array([np.mean((drawn_errors + of_mean[..., None]) ** 2, axis=0) for of_mean in errors.of_mean])
    of_polygenes = errors.polygenic_variance * genetic_variances
    as_published, against_reliability = np.maximum(of_markers + of_lacking, 0) + of_polygenes

    squares = sums.of_squares[0] + sums.of_lacking[0]
    prior_variances = genetic_variances * (errors.marker_variance * squares + errors.other_variance)
    unexplained = np.divide(
        against_reliability, prior_variances, out=np.ones(prior_variances.shape), where=prior_variances > 0
    )
    return np.array([means, np.sqrt(as_published), np.maximum(1 - unexplained, 0)])


def _variance_of_lacking(
    sums: _MarkerSums, drawn_errors: Float[np.ndarray, "draw component animal"], of_all_markers: float
) -> Float[np.ndarray, "component animal"]:
    """What an animal's lacking genotypes add to its error variance, if they are a scattered share f of its markers.

    Each adds the variance of its own contribution, but linked markers stand in for it. The covariances between the
    errors of the present markers' contributions show how well, and 2f / (1 − f) times their sum comes back.
    """
    lacking_share = np.minimum(sums.of_lacking[0] / of_all_markers, _MOST_LACKING_CREDITED)
    covariances = np.minimum(np.mean(drawn_errors**2, axis=0) - sums.of_squares[1:], 0)
    return sums.of_lacking[1:] + 2 * lacking_share / (1 - lacking_share) * covariances


def _marker_sums(model: MarkerModel, animals: NewAnimals, packed: np.ndarray) -> _MarkerSums:
    errors = model.errors
    deviations = np.zeros((0, *model.effects.shape)) if errors is None else errors.deviations
    error_variances = 0 * model.effects if errors is None else errors.sds**2
    ones = np.ones(len(model.centres))
    square_weights = np.vstack([ones, error_variances])
    lacking_weights = model.genotype_variances * np.vstack([ones, model.effects**2 + error_variances])

    count = PER_BYTE * packed.shape[1]
    of_effects = np.zeros((len(model.effects), count))
    of_deviations = np.zeros((len(deviations) * len(model.effects), count), np.float32)
    of_squares = np.zeros((len(square_weights), count))
    of_lacking = np.outer(np.delete(lacking_weights, animals.markers, axis=1).sum(axis=1), np.ones(count))
    for block in marker_blocks(len(packed), count):
        markers = animals.markers[block]
        copies = np.where(animals.is_swapped[block, None], 2 - DOSAGE_OF_CODE, DOSAGE_OF_CODE)
        centred = decoded(packed[block], np.nan_to_num(copies - model.centres[markers, None]), count)
        of_effects += model.effects[:, markers] @ centred
        of_squares += square_weights[:, markers] @ centred**2
        of_lacking += lacking_weights[:, markers] @ decoded(packed[block], np.isnan(copies).astype(float), count)
        rows = deviations.take(markers, axis=-1).reshape(-1, len(markers))
        of_deviations += rows.astype(np.float32) @ centred.astype(np.float32)
    return _MarkerSums(of_effects, of_deviations.reshape(*deviations.shape[:2], count), of_squares, of_lacking)
