"""Are the Monte Carlo errors of many short chains the true ones? python -m benchmarks.superchains [--seeds N]

Each model is fitted by the default stop rule under many seeds, and held against one long run of four chains.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgen
from benchmarks import untuned
from benchmarks.tables import Row, show

MODELS = ("low_h2", "high_h2")
CHAINS = (32, 256)
_SCALE = 0.1
_REFERENCE_CYCLES = 200_000
_TABLES = {"summary": "parameters", "breeding_values": "breeding values"}


def standardised_errors(name: str, chains: tuple[int, ...], seeds: int) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """For each number of chains and each table, every mean's error over its claimed error, by seed."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(category=jaxgen.ConvergenceWarning, action="error"),
    ):
        untuned.write(name, Path(scratch), _SCALE)
        model = Path(scratch, "model.toml")
        reference = jaxgen.fit(model, chains=4, cycles=_REFERENCE_CYCLES, seed=0, quiet=True).tables
        for count in chains:
            fits = [jaxgen.fit(model, chains=count, seed=seed, quiet=True).tables for seed in range(1, seeds + 1)]
            for table, label in _TABLES.items():
                true = reference[table]
                z = [(fit[table]["mean"] - true["mean"]) / np.hypot(fit[table]["mcse"], true["mcse"]) for fit in fits]
                yield count, label, pd.DataFrame(z)


def rows(seeds: int) -> Iterator[Row]:
    for name in MODELS:
        for chains, label, z in standardised_errors(name, CHAINS, seeds):
            yield {
                "model": name,
                "chains": str(chains),
                "means of": label,
                "true over claimed error": f"{np.sqrt((z**2).mean(axis=None)):.2f}",
                "within 1.96 errors": f"{(z.abs() < 1.96).mean(axis=None):.2f}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.superchains", description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    show(rows(parser.parse_args().seeds))
