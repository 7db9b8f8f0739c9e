"""A resumed run does not read its files again, unless anything has changed."""

import pickle
import shutil
from pathlib import Path

import pytest
import xarray as xr

import jaxgen
from jaxgen.commands import preparation

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
PLAIN = {"trait": [{"formula": "y ~ sex + animal(id)"}], "save": [], "quiet": True}


@pytest.fixture
def model(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "stored/format-1/model", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(preparation, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(preparation, "cache_folder", lambda: tmp_path / "cache")
    with pytest.raises(jaxgen.Stopped):
        jaxgen.fit(tmp_path / "model.toml", out=tmp_path / "run", max_time=0.001, **PLAIN)
    return tmp_path / "model.toml"


def resume(model, **keys):
    return jaxgen.fit(model, out=model.parent / "run", resume=True, **PLAIN | keys)


def test_a_resumed_run_neither_reads_nor_plans_and_a_converged_one_keeps_nothing(model, monkeypatch):
    whole = jaxgen.fit(model, cycles=60, **PLAIN)
    for step in "commands.fit.read_problem", "mcmc.chains.chains.plan_cycle":
        monkeypatch.setattr(f"jaxgen.{step}", lambda *_, **__: pytest.fail("it was done again"))
    xr.testing.assert_identical(resume(model, cycles=60).posterior, whole.posterior)
    with pytest.raises(jaxgen.InputError, match=r"chains \(it was 4\) changed"):
        resume(model, chains=5)
    assert resume(model, ess=100).converged
    assert not list(model.parent.glob("run/*.pickle"))
    assert not list(model.parent.glob("cache/receipts/*"))


def test_changed_records_are_still_refused(model):
    data = model.parent / "data.csv"
    data.write_text("".join(data.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(jaxgen.InputError, match="the records changed"):
        resume(model, cycles=40)


@pytest.mark.parametrize("is_receipt_kept", [True, False])
def test_a_file_that_this_user_did_not_write_is_never_loaded(model, monkeypatch, is_receipt_kept):
    if is_receipt_kept:
        (model.parent / "run/prepared.pickle").write_bytes(pickle.dumps("something else"))
    else:
        shutil.rmtree(model.parent / "cache")
    monkeypatch.setattr(preparation.pickle, "loads", lambda _: pytest.fail("it was loaded"))
    assert resume(model, cycles=40).run["cycles"] == 40
