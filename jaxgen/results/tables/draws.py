"""A run's draws in ArviZ's layout."""

import numpy as np
import xarray as xr

from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mcmc.run import Run
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.problem.problem import Problem
from jaxgen.results.tables.scales import Scales


def posterior_dataset(problem: Problem, run: Run) -> xr.Dataset:
    """`kind[label]` of the summary is variable `kind` at `label`. Others keep their names."""
    kinds: dict[str, NamedValues] = {}
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for name, draws in run.parameters.items():
        kind, bracket, label = name.partition("[")
        if bracket:
            kinds.setdefault(kind, {})[label[:-1]] = draws
        else:
            variables[name] = ("chain", "draw"), draws
    labelled = {kind: (list(own), np.stack(list(own.values()), axis=-1)) for kind, own in kinds.items()}
    for name, draws in run.saved.items():
        at, row = problem.saved[name]
        own = problem.reporting.random[at]
        levels, scale = own.first.levels, float(own.scales(Scales(problem, run.parameters).factors)[row])
        labelled[name.replace("/", "_")] = list(levels), scale * draws[..., : len(levels)]  # netCDF keeps / for groups

    chains, length = next(iter(run.parameters.values())).shape
    coordinates = {"chain": np.arange(chains), "draw": np.arange(length)}
    for kind, (labels, draws) in labelled.items():
        variables[kind] = (("chain", "draw", f"{kind}_label"), draws)
        coordinates[f"{kind}_label"] = np.array(labels, object)
    posterior = xr.Dataset(variables, coordinates)
    if superchain_count(chains) < chains:
        return posterior.assign_coords(superchain=("chain", np.arange(chains) % superchain_count(chains)))
    return posterior


def checks_dataset(names: list[str], draws: np.ndarray) -> xr.Dataset:
    """From draws of (chain, draw, check, real or replicated)."""
    variables = {name: (("chain", "draw", "check"), draws[..., k]) for k, name in enumerate(("observed", "replicated"))}
    coordinates = {"chain": np.arange(len(draws)), "draw": np.arange(draws.shape[1]), "check": np.array(names, object)}
    return xr.Dataset(variables, coordinates) if names else xr.Dataset()
