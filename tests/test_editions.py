"""What jaxgen 0.1.0 stored goes on where its posterior is today's, and is never pooled with another."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgen
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "stored")


def resumed(folder, **keys):
    return jaxgen.fit(folder / "model.toml", out=folder, resume=True, quiet=True, **keys)


def test_scores_start_afresh_once(stored, recwarn):
    with pytest.warns(UserWarning, match="another posterior"):
        again = resumed(stored / "scores")
    pd.testing.assert_frame_equal(again.summary(), jaxgen.fit(stored / "scores/model.toml", quiet=True).summary())
    assert resumed(stored / "scores", cycles=80).run["cycles"] == 80
    assert not any("another posterior" in str(warning.message) for warning in recwarn)


def test_a_run_with_a_base_keeps_its_draws_and_sums_its_effects_again(stored):
    summary = pd.read_csv(stored / "base/summary.csv")
    stored_values = pd.read_csv(stored / "base/breeding_values.csv")
    again = resumed(stored / "base")
    np.testing.assert_allclose(again.summary()["mean"], summary["mean"], rtol=1e-6)

    # Each mean is of 160 recorded draws, five cycles apart, which are about as good as independent.
    differences = again.breeding_values()["mean"] - stored_values["mean"]
    standard_errors = stored_values["sd"] * np.sqrt(2 / 160)
    assert (abs(differences) < bound(len(stored_values)) * standard_errors).all()
    assert resumed(stored / "base", cycles=500).run["cycles"] == 500


def test_a_sweep_keeps_its_fits_and_goes_on(stored):
    folder = stored / "sweep"
    before = {path: path.read_bytes() for path in folder.glob("replicates/*.json")}
    assert len(jaxgen.sweep(folder / "study.toml", out=folder, replicates=3, quiet=True).fits) == 3
    assert len(before) == 2
    assert all(path.read_bytes() == content for path, content in before.items())


STUDY = """
herdbook = { births = 40, years = 2, sires = 4 }
mcmc = { chains = 1, cycles = 20, warmup = 20 }
truth = { "var[y.sire]" = 0.1 }
model.scores.trait = [{ formula = "y ~ sire(sire)", family = "ordinal" }]
scenario.only = { model = "scores" }
"""


def test_a_sweep_of_scores_is_tabulated_but_not_extended(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(STUDY)

    def cycles_of_sweep(replicates, **keys):
        return jaxgen.sweep(study, out=tmp_path / "out", replicates=replicates, quiet=True, **keys).fits["cycles"]

    cycles_of_sweep(2)
    for path in tmp_path.glob("out/replicates/*.json"):
        outcome = json.loads(path.read_text())
        del outcome["edition"]
        path.write_text(json.dumps(outcome | {"cycles": 7}))
    assert cycles_of_sweep(2).tolist() == [7, 7]
    with pytest.raises(jaxgen.InputError, match="another posterior"):
        cycles_of_sweep(3)
    assert cycles_of_sweep(3, overwrite=True).tolist() == [40, 40, 40]
