"""Running the command line, and holding its results against an example's truth."""

import json

import numpy as np
from typer.testing import CliRunner

import jaxgen
from jaxgen.commands.cli import app

_NOT_CONVERGED = 3  # the command's exit status


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def fit(model, name, **options):
    return jaxgen.fit(model, out=model.parent / name, quiet=True, **options)


def assert_truth_is_recovered(folder):
    """Each posterior must hold the truth, and not by its width: its quartiles lie closer than the prior's."""
    fit = jaxgen.load(folder / "run")
    for name, true in json.loads((folder / "truth.json").read_text()).items():
        if name.startswith("mean["):
            continue
        power = -1 if name.startswith(("nu[", "alpha[")) else 1  # these have no moments, but their reciprocals do
        draws = fit.draws(name) ** power
        assert abs(draws.mean() - true**power) < 4 * draws.std(), name
        has_one_scale = not (fit.run["boxcox"] and name.startswith(("var[", "cov[")))  # or it moves with λ
        if name in fit.priors["parameter"] and draws.std() > 0 and has_one_scale:
            prior_quantiles = fit.priors["quantiles"].sel(parameter=name) ** power
            prior_quartiles = np.interp([0.25, 0.75], fit.priors["share"], prior_quantiles)
            assert np.ptp(np.quantile(draws, [0.25, 0.75])) < np.ptp(prior_quartiles), name
    return fit


def fit_example(name, folder, cycles=None):
    """Fit a worked example. It must recover the truth, and converge unless it is cut short at so many `cycles`."""
    assert command("example", name, folder).exit_code == 0
    flags = ["--cycles", cycles, "--warmup", 100, "--chains", 2] if cycles else []
    result = command("fit", folder / "model.toml", "--out", folder / "run", *flags)
    allowed_statuses = (0, _NOT_CONVERGED) if cycles else (0,)
    assert result.exit_code in allowed_statuses, result.output
    return assert_truth_is_recovered(folder)
