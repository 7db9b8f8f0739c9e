"""Pareto k and the criteria are as sound for millions of records as for a thousand."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxgen
from jaxgen.mcmc.summaries import extremes
from jaxgen.mcmc.summaries.extremes import Extremes, extremes_bytes, kept_extremes, needs_compacting
from jaxgen.results.criteria import criteria
from jaxgen.results.criteria.criteria import DOUBTFUL_K
from jaxgen.results.criteria.pareto import leave_one_out_densities
from tests.running import fit

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
STORED = Path(__file__).parent / "stored"
SUPERCHAINS = 4
DRAWS = 256  # of each superchain
SAMPLED = 2000  # records
TAIL = 96  # 3 √draws, as Vehtari et al. advise


@jax.jit
def added(held, log_ratios):
    every_draw = np.ones(log_ratios.shape[1:], bool)
    every_slot = np.ones(len(held.waiting), bool)
    return held.adding(log_ratios, every_draw).with_batch_ended(every_slot)


def as_a_run_finds(log_ratios, records):
    """The log CPO, log LOO and k of (record, superchain, draw), held as in a run of so many records."""
    is_compact = needs_compacting(SUPERCHAINS, records)
    empty = Extremes.empty(SUPERCHAINS, kept_extremes(SUPERCHAINS), len(log_ratios), "float32", is_compact)
    held = jax.device_get(added(empty, log_ratios)).in_full().pooled(SUPERCHAINS)
    return leave_one_out_densities(held.largest, held.dropped_earlier, SUPERCHAINS * DRAWS)


def from_all_draws(log_ratios):
    falling = np.sort(log_ratios.reshape(len(log_ratios), -1).astype(float)).T[None, ::-1]
    return leave_one_out_densities(falling, np.full((1, len(log_ratios)), -np.inf), SUPERCHAINS * DRAWS)


@pytest.mark.parametrize("records", [1000, 10**6, 10**7])
@pytest.mark.parametrize("k", [0.3, 1])
@pytest.mark.gpu
def test_the_share_of_records_flagged_does_not_depend_on_their_number(records, k):
    rng = np.random.default_rng(0)
    log_ratios = np.float32(3 + rng.exponential(k, (SAMPLED, SUPERCHAINS, DRAWS)))  # a Pareto tail
    flagged = np.mean(as_a_run_finds(log_ratios, records)[2] > DOUBTFUL_K)
    of_all_draws = np.mean(from_all_draws(log_ratios)[2] > DOUBTFUL_K)
    assert abs(flagged - of_all_draws) <= 3 * np.sqrt(of_all_draws * (1 - of_all_draws) / SAMPLED)

    # An estimate from n ratios has an SD of (1 + k) / √n, and is then shrunk towards ½ as if by 10 more.
    mean = (TAIL * k + 5) / (TAIL + 10)
    sd = (1 + k) * np.sqrt(TAIL) / (TAIL + 10)
    expected = stats.norm.sf(DOUBTFUL_K, mean, sd)
    assert abs(flagged - expected) < 4 * np.sqrt(expected * (1 - expected) / SAMPLED)


@pytest.mark.parametrize("spread", [1e-3, 0.1, 3])
def test_rounding_to_16_bits_is_far_below_the_monte_carlo_error(spread):
    """Many records leave each one's density nearly certain, so that its ratios differ only in their last digits."""
    log_ratios = np.float32(5 + spread * np.random.default_rng(0).normal(size=(SAMPLED, SUPERCHAINS, DRAWS)))
    for rounded, exact in zip(as_a_run_finds(log_ratios, 10**7), from_all_draws(log_ratios), strict=True):
        assert np.sqrt(np.mean((rounded - exact) ** 2)) < exact.std() / 20


@pytest.mark.gpu
def test_compact_slots_with_different_origins_pool_to_their_superchains_largest(monkeypatch):
    monkeypatch.setattr(extremes, "_RECORDS_PER_BLOCK", 2)
    log_ratios = np.float32(np.random.default_rng(0).normal(40, 1, (5, 4, 70)))
    counted = np.repeat([[True], [True], [True], [False]], 70, axis=1)
    empty = Extremes.empty(4, 48, 5, "float32", is_compact=True)
    add_and_pool = jax.jit(lambda held: held.adding(log_ratios, counted).pooled(2))
    pooled = jax.device_get(add_and_pool(empty)).in_full()
    rounding = 2 * np.ptp(log_ratios) * 2**-11  # twice, of a difference
    for superchain, slots in enumerate([[0, 1], [2]]):
        falling = np.sort(log_ratios[:, slots].reshape(5, -1)).T[::-1]
        np.testing.assert_allclose(pooled.largest[superchain], falling[:48], atol=rounding, rtol=0)
        dropped = special.logsumexp(falling[48:], axis=0)
        np.testing.assert_allclose(pooled.dropped_earlier[superchain], dropped, atol=rounding)


def test_the_ratios_of_ten_million_records_take_five_gigabytes():
    assert SUPERCHAINS * extremes_bytes(SUPERCHAINS, 10**7, "float32") < 5e9


def assert_same_but_for_rounding(rounded, exact):
    """A log ratio within 16 of its origin is rounded by at most 1/256. The SD of k is 0.2 here."""
    for column in "log_cpo", "log_loo":
        np.testing.assert_allclose(rounded.records()[column], exact.records()[column], atol=1 / 256, rtol=0)
    np.testing.assert_allclose(rounded.records()["pareto_k"], exact.records()["pareto_k"], atol=0.2 / 20, rtol=0)


@pytest.mark.validation
def test_a_compact_run_has_the_criteria_of_a_full_one_and_resumes(model, monkeypatch):
    in_full = fit(model, "full", cycles=100)
    monkeypatch.setattr(extremes, "_MOST_IN_FULL", 0)
    monkeypatch.setattr(criteria, "_RECORDS_AT_ONCE", 5)
    compact = fit(model, "compact", cycles=100)
    assert_same_but_for_rounding(compact, in_full)
    assert compact.run["criteria"]["loo"] == pytest.approx(compact.records()["log_loo"].sum())
    assert np.load(model.parent / "compact/checkpoint.npz")["moments.0.extremes.largest"].dtype == "float16"

    fit(model, "pieced", cycles=37)
    pieced = fit(model, "pieced", resume=True, cycles=100)
    np.testing.assert_array_equal(pieced.records()["pareto_k"], compact.records()["pareto_k"])


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_stored_checkpoint_of_many_records_is_compacted(model, monkeypatch, stored):
    monkeypatch.setattr(extremes, "_MOST_IN_FULL", 0)
    shutil.copytree(STORED / stored / "fit", model.parent / "run")
    assert_same_but_for_rounding(fit(model, "run", resume=True), jaxgen.load(STORED / stored / "fit"))


@pytest.mark.validation
def test_a_run_that_began_with_fewer_ratios_goes_on_with_them(model, monkeypatch):
    monkeypatch.setattr(extremes, "_MOST_IN_FULL", 0)
    with monkeypatch.context() as earlier:
        earlier.setattr(extremes, "_MOST_KEPT", 8)
        fit(model, "run", cycles=40)
        whole = fit(model, "whole", cycles=100)
    pd.testing.assert_frame_equal(fit(model, "run", resume=True, cycles=100).records(), whole.records())
