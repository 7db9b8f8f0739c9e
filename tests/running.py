"""Running the command line, and holding its results against an example's truth."""

import json

from typer.testing import CliRunner

import jaxgen
from jaxgen.cli import app


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def assert_truth_is_recovered(folder):
    fit = jaxgen.load(folder / "run")
    for name, true in json.loads((folder / "truth.json").read_text()).items():
        power = -1 if name.startswith(("nu[", "alpha[")) else 1  # these have no moments, but their reciprocals do
        draws = fit.draws(name) ** power
        assert abs(draws.mean() - true**power) < 4 * draws.std(), name
    return fit


def fit_example(name, folder):
    """It must converge on the truth."""
    result = command("example", name, folder, "--fit")
    assert result.exit_code == 0, result.output
    return assert_truth_is_recovered(folder)
