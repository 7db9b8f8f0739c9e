"""Starting from an earlier run, stopping and resuming, and summarising a fit that stopped early."""

import shutil

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.mcmc.checkpoints.file import open_checkpoint
from jaxgen.runtime.alarm import Alarm
from tests import cases
from tests.conftest import quick_only
from tests.herdbooks import FORMULA, sound_tables
from tests.running import command
from tests.test_solving import crossbred_scores_on_a_base

KNOWN = {"var[weight.animal]": 150, "var[weight.residual]": 250}
AT_ONCE = 1e-3  # seconds


def iterations(run):
    return run.run["solver"]["iterations"]


@pytest.mark.parametrize("name", quick_only(["slopes", "genotyped_dams", "by_markers"], "slopes", "by_markers"))
def test_a_run_that_starts_from_itself_has_little_left_to_do(name, tmp_path):
    case = cases.by_markers(cases.case("maternal"), cases.GENOTYPED) if name == "by_markers" else cases.case(name)
    with case.with_constants():
        keys = {"publish": {"base": list("cde")}, "draws": 0, "quiet": True}
        cold = jaxgen.solve(case.model(known=True), out=tmp_path, **keys)
        warm = jaxgen.solve(case.model(known=True), start=tmp_path, **keys)
    np.testing.assert_allclose(warm.breeding_values()["mean"], cold.breeding_values()["mean"], atol=1e-6)
    assert warm.converged
    assert iterations(warm) < iterations(cold) / 2


def test_a_start_changes_no_result():
    data, pedigree = sound_tables()
    last_month = jaxgen.solve(FORMULA, data=data[:50], pedigree=pedigree[:90], known=KNOWN, quiet=True)
    in_other_units = jaxgen.Solution(
        last_month.tables | {"effects": last_month.effects().eval("mean = 1e6 * mean")}, last_month.run
    )
    cold = jaxgen.solve(FORMULA, data=data, pedigree=pedigree, known=KNOWN, quiet=True)
    for start in last_month, in_other_units:
        warm = jaxgen.solve(FORMULA, data=data, pedigree=pedigree, known=KNOWN, start=start, quiet=True)
        pd.testing.assert_frame_equal(warm.breeding_values(), cold.breeding_values(), atol=1e-6)
    with pytest.raises(jaxgen.InputError, match="The run to start from evaluated weight"):
        jaxgen.solve(crossbred_scores_on_a_base(), start=last_month)


def test_pauses_within_conjugate_gradients_change_nothing(monkeypatch, capsys):
    model = cases.case("repeated").model(known=True)
    unbroken = jaxgen.solve(model, quiet=True)
    monkeypatch.setattr("jaxgen.mme.equations.mode._WORK_BETWEEN_PAUSES", 0)
    monkeypatch.setattr("jaxgen.mme.equations.mode._FEWEST_BETWEEN_PAUSES", 3)
    paused = jaxgen.solve(model)
    assert "iterating: 3, relative residual" in capsys.readouterr().err
    assert iterations(paused) == iterations(unbroken)
    pd.testing.assert_frame_equal(paused.breeding_values(), unbroken.breeding_values(), check_exact=True)


def stopped_every(monkeypatch, pauses):
    """Make the alarm ring at every so many pauses."""
    asked = iter(range(1, 10**6))
    monkeypatch.setattr(Alarm, "due", lambda self: (next(asked) % pauses == 0,) * 2)


def test_a_solve_that_is_stopped_in_every_stage_ends_as_an_unbroken_one(monkeypatch, tmp_path):
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.mme.variances.simulated._MOST_SETS", 80)
    data, pedigree = sound_tables(births=100)
    family_effects = pedigree.set_index("id")["sire"][data["id"]].map(lambda sire: int(sire[2:]) % 5 * 5.0).to_numpy()
    data["weight"] = data["weight"].astype(float) + family_effects
    keys = {"data": data, "pedigree": pedigree, "variances": "reml", "draws": 30, "quiet": True}
    unbroken = jaxgen.solve(FORMULA, **keys)

    stops = []
    for pauses in 2, *[25] * 20:
        stopped_every(monkeypatch, pauses)
        try:
            resumed = jaxgen.solve(FORMULA, **keys, out=tmp_path, resume=True)
            break
        except jaxgen.Stopped as stop:
            stops.append(str(stop))
    for stage in "iterating", "solving simulated records", "drawing standard errors":
        assert any(stage in stop for stop in stops), stops
    assert not (tmp_path / "checkpoint.npz").exists()

    # Both have the same simulated sets, and differ by where their searches end: within 0.03 standard errors.
    summary = unbroken.summary()
    assert (abs(resumed.summary()["estimate"] - summary["estimate"]) < 0.03 * summary["se"]).all()
    np.testing.assert_allclose(resumed.breeding_values()["sd"], unbroken.breeding_values()["sd"], rtol=0.02)


def test_a_solve_obeys_max_time_and_resumes_only_the_same_run(tmp_path):
    data, pedigree = sound_tables()
    keys = {"pedigree": pedigree, "known": KNOWN, "out": tmp_path, "quiet": True}
    with pytest.raises(jaxgen.Stopped, match="Go on with --resume"):
        jaxgen.solve(FORMULA, data=data, max_time=AT_ONCE, **keys)
    with pytest.raises(jaxgen.InputError, match=r"the records.* changed since"):
        jaxgen.solve(FORMULA, data=data[1:], resume=True, **keys)
    with pytest.raises(jaxgen.InputError, match="is from 'jaxgen solve'"):
        jaxgen.fit(FORMULA, data=data, resume=True, **keys)
    with pytest.raises(jaxgen.InputError, match="a solve that stopped before it had results"):
        jaxgen.report(tmp_path)
    assert iterations(jaxgen.solve(FORMULA, data=data, resume=True, **keys)) == 0


def test_a_solve_does_not_resume_at_another_earlier_runs_correlation(tmp_path):
    data = {"day": np.arange(40), "y": np.random.default_rng(0).normal(size=40)}
    formula = "y ~ ar1(day)"
    known = {"var[y.ar1]": 1, "var[y.residual]": 1}
    keys = {"data": data, "quiet": True}
    weak, strong = (jaxgen.solve(formula, known=known | {"rho[y.day]": rho}, **keys) for rho in (0.2, 0.8))
    with pytest.raises(jaxgen.Stopped):
        jaxgen.solve(formula, variances=weak, out=tmp_path, max_time=AT_ONCE, **keys)
    with pytest.raises(jaxgen.InputError, match="the other parameters changed since"):
        jaxgen.solve(formula, variances=strong, out=tmp_path, resume=True, **keys)
    assert jaxgen.solve(formula, variances=weak, out=tmp_path, resume=True, **keys).converged


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::jaxgen.ConvergenceWarning")
def test_a_stopped_fit_is_summarised_as_unfinished_and_goes_on(model, monkeypatch):
    folder = model.parent / "run"
    monkeypatch.chdir(model.parent)
    settings = {"warmup": 100, "cycles": 400, "quiet": True}
    unbroken = jaxgen.fit(model, **settings)

    def sampled():
        with open_checkpoint(folder / "checkpoint.npz") as stored:
            return stored["history.cycles"] - 100

    def run_past(cycles):
        while not (folder / "checkpoint.npz").exists() or sampled() < cycles:
            with pytest.raises(jaxgen.Stopped):
                jaxgen.fit("model.toml", out=folder, resume=True, max_time=AT_ONCE, **settings)

    run_past(-100)
    with pytest.raises(jaxgen.InputError, match="before it had draws to summarise"):
        jaxgen.report(folder)
    run_past(50)
    monkeypatch.chdir(folder)
    result = command("report", ".")
    assert result.exit_code == 0, result.output
    assert "UNFINISHED" in result.output
    assert "UNFINISHED" in (folder / "report.html").read_text("utf-8")
    early = jaxgen.load(folder)
    assert not early.converged
    name = early.summary().index[0]
    np.testing.assert_array_equal(early.draws(name), unbroken.draws(name)[:, : early.draws(name).shape[1]])

    monkeypatch.chdir(model.parent)
    run_past(sampled() + 1)
    moved = shutil.copytree(model.parent, model.parent / "moved", ignore=shutil.ignore_patterns("run"))
    assert jaxgen.report(folder, moved / "model.toml").run["cycles"] == sampled()
    finished = jaxgen.fit(model, out=folder, resume=True, **settings)
    assert "unfinished" not in finished.run
    pd.testing.assert_frame_equal(finished.summary(), unbroken.summary())
