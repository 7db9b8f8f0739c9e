"""The command line, and what a run writes and reads back."""

import csv
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxgen
from jaxgen.results import result as result_module
from jaxgen.simulation.examples import EXAMPLES, write_example
from tests.running import assert_truth_is_recovered, command, fit_example

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "demo"
    result = command("example", folder, "--fit")
    assert result.exit_code == 0, result.output
    assert "Converged after" in result.stdout
    assert "sex: 2 classes (F, M)" in result.stderr
    return folder


def test_the_default_example_converges_on_the_truth(demo):
    assert_truth_is_recovered(demo)


@pytest.mark.validation
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_other_examples_converge_on_the_truth(tmp_path, name):
    fit_example(name, tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_passes_its_check(tmp_path, name):
    assert "Covariance matrices" in jaxgen.check(write_example(name, tmp_path, scale=0.2))


def test_the_files_have_their_documented_form(demo):
    headers = {path.stem: path.read_text().split("\n")[0] for path in (demo / "run").glob("*.csv")}
    assert headers == {
        "summary": "parameter,mean,sd,q2.5,median,q97.5,mode,mcse,ess_bulk,ess_tail,rhat",
        "breeding_values": "id,component,mean,sd,reliability,mcse,reliability_mcse",
        "catalogue": "id,sire,dam,weight.animal,weight.animal.accuracy,weight.animal.percentile",
        "effects": "component,level,mean,sd",
        "records": (
            "row,trait,observed,kind,count,fitted,residual,outlier_weight,membership,log_cpo,log_loo,pareto_k,id"
        ),
        "means": "trait,factor,level,records,mean,sd,low,high,scale,expected,expected_low,expected_high,note",
        "contrasts": "trait,factor,level,versus,mean,sd,low,high,p_value,scale",
        "animals": "id,inbreeding,progeny,generation",
        "trend": "component,level,animals,mean,sd,low,high,group",
        "checks": "check,observed,replicated,mean,sd,q2.5,q97.5,p_value",
        "probabilities": "id,component,category,probability",
    }
    run = json.loads((demo / "run/run.json").read_text())
    summary = pd.read_csv(demo / "run/summary.csv", index_col=0)
    assert set(run["seconds"]) == {"prepare", "compile", "warmup", "sample"}
    draws = xr.load_dataset(demo / "run/posterior.nc", group="posterior")["var"].sel(var_label="weight.animal")
    assert draws.shape == (run["chains"], run["cycles"])
    row = summary.loc["var[weight.animal]"]
    assert row["mean"] == pytest.approx(float(draws.mean()))
    assert abs(row["mode"] - row["median"]) < row["sd"]
    pedigree_ids = pd.read_csv(demo / "pedigree.csv")["id"].tolist()
    assert pd.read_csv(demo / "run/breeding_values.csv")["id"].tolist() == pedigree_ids


def test_check_describes_the_model_and_bad_input_exits_with_2(demo):
    assert "genetic (weight.animal), 5,400 levels: half-t SDs" in command("check", demo / "model.toml").stdout
    missing = command("check", demo / "absent.toml")
    assert missing.exit_code == 2
    assert missing.stderr.startswith("Error: Cannot read the model file")


def test_a_run_is_replaced_only_when_asked_and_an_unconverged_one_exits_with_3(demo, tmp_path):
    shutil.copytree(demo / "run", tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine")
    words = "fit", demo / "model.toml", "--out", tmp_path / "run", "--cycles", 30
    refused = command(*words)
    assert refused.exit_code == 2
    assert "--overwrite" in refused.stderr
    assert jaxgen.load(tmp_path / "run").converged

    assert command(*words, "--overwrite").exit_code == 3
    assert jaxgen.load(tmp_path / "run").run["converged"] is False
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert command("example", demo).exit_code == 2


def test_results_never_replace_the_records_they_came_from(tmp_path):
    (tmp_path / "records.csv").write_text("y\n1\n2\n4\n")
    with pytest.raises(jaxgen.InputError, match="one of the model's inputs"):
        jaxgen.fit("y ~ 1", data=tmp_path / "records.csv", out=tmp_path, overwrite=True)


def test_a_failed_write_leaves_the_old_run_whole(demo, tmp_path, monkeypatch):
    result = jaxgen.load(demo / "run")
    result.save(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}

    def full_disk(table, path):
        path.write_text("half a tab")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(result_module, "write_table", full_disk)
    with pytest.raises(jaxgen.InputError, match="No space left"):
        result.save(tmp_path, overwrite=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.name != ".lock"} == before


def test_labels_come_back_exactly_and_stay_text_in_a_spreadsheet(tmp_path):
    ids = ["007", "Na", "nan", "=1+1", "'=x", "'a", "@b", "-c", "-12", "Øst, 2", "HOLUSAM000123456789", "[red]"]
    data = {"id": ids * 2, "y": np.sin(np.arange(24))}
    pedigree = {"id": ids, "sire": [""] * 12, "dam": [""] * 12}
    result = jaxgen.fit("y ~ animal(id)", data=data, pedigree=pedigree, cycles=40, save="genetic", out=tmp_path)
    loaded = jaxgen.load(tmp_path)
    assert loaded.breeding_values("y.animal")["id"].tolist() == ids
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_dtype=False)
    xr.testing.assert_equal(loaded.to_arviz()["posterior"].to_dataset(), result.posterior)
    with (tmp_path / "breeding_values.csv").open(encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file) if row[0][0] in "=+-@"] == ["-12"]


def test_runs_stored_in_format_1_open_whole():
    fit, solution = (jaxgen.load(Path(__file__).parent / "stored/format-1" / name) for name in ("fit", "solution"))
    assert fit.summary().loc["var[y.animal]", "mean"] == pytest.approx(fit.draws("var[y.animal]").mean())
    assert fit.checks().loc["skewness[y]", "observed"] == pytest.approx(float(fit.discrepancies["observed"].mean()))
    assert "NOT CONVERGED" in repr(fit)
    assert solution.estimates()["var[y.residual]"] == 33.4621675
    assert "on the boundary" in repr(solution)
    assert list(solution.tests().index) == ["var[y.herd]", "var[y.animal]"]
    for stored, effect_count in (fit, 6), (solution, 9):
        assert len(stored.breeding_values()) == 26
        assert len(stored.effects()) == effect_count
        assert len(stored.records()) == 14


def test_a_newer_format_and_a_folder_without_a_run_are_refused(tmp_path):
    with pytest.raises(jaxgen.InputError, match="does not hold a whole"):
        jaxgen.load(tmp_path)
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(jaxgen.InputError, match="Upgrade jaxgen"):
        jaxgen.load(tmp_path)


def test_help_loads_no_numerical_library():
    code = "import sys, jaxgen.commands.cli; print(sorted({'jax', 'numpy', 'pandas', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.validation
def test_a_second_fit_finds_its_compiled_code(tmp_path, monkeypatch):
    for name in "JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS":
        monkeypatch.delenv(name)
    for name in "XDG_CACHE_HOME", "HOME":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    model = write_example("growth", tmp_path, scale=0.1)
    words = [sys.executable, "-m", "jaxgen", "fit", model, "--cycles", "20", "--out"]
    logs = [
        subprocess.run([*words, tmp_path / out], capture_output=True, text=True, check=False).stderr for out in "ab"
    ]
    assert ["cache hit for 'jit_run_chunk'" in log for log in logs] == [False, True]


@pytest.mark.parametrize(
    ("script", "shown"),
    [("from_python.py", "Converged after"), ("own_scan.py", "by chain: [0."), ("genomic_gain.py", "genotyped calves")],
)
def test_the_python_examples_run(script, shown, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / script))
    assert shown in capsys.readouterr().out
