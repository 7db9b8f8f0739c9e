"""python -m benchmarks.awkward [--designs ...] [--families ...] [--methods ...] [--replicates N] [--keep DIR]

A cell gives the bias of the heritability in its standard errors, and the coverage of its 95% interval.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import pandas as pd

from benchmarks.awkward.designs import DESIGNS
from benchmarks.awkward.records import FAMILIES
from benchmarks.awkward.study import MERIT, errors, methods, summarised
from benchmarks.tables import Row, show

_FEWEST_FITS = 5  # from which a bias is given


def cell(outcomes: pd.DataFrame) -> str:
    refused = outcomes["refusal"].count()
    replicates = outcomes["replicate"].nunique()
    if refused == replicates:
        return "refused"
    if refused > replicates - _FEWEST_FITS:
        return f"{refused} refused"
    heritability = summarised(outcomes).loc["h2[y]"]
    text = f"{heritability['bias'] / heritability['se']:+.1f}"
    if pd.notna(heritability["coverage"]):
        text += f", {heritability['coverage']:.0%}"
    return f"{text} ({refused} refused)" if refused else text


def heritabilities(options: argparse.Namespace, folder: Path, kept: list[pd.DataFrame]) -> Iterator[Row]:
    """A cell that the folder already holds is not run again."""
    for family in options.families:
        for method in (method for method in methods(family) if method in options.methods):
            row = {"family": family, "method": method}
            for design in options.designs:
                path = folder / f"{design}.{family}.{method}.csv"
                if not path.exists():
                    errors(design, family, method, options.replicates).to_csv(path, index=False)
                    jax.clear_caches()  # a process has room for only so many compiled programs
                outcomes = pd.read_csv(path)
                kept.append(outcomes.assign(design=design, family=family, method=method))
                row[design] = cell(outcomes)
            yield row


def totals(everything: pd.DataFrame) -> Iterator[Row]:
    """For each method, over all its cells and parameters."""
    for method, outcomes in everything.dropna(subset="parameter").groupby("method", sort=False):
        is_merit = outcomes["parameter"] == MERIT
        cells = outcomes[~is_merit].groupby(["design", "family"]).apply(summarised)
        bias = (cells["bias"] / cells["se"])[cells["replicates"] >= _FEWEST_FITS]
        fits = outcomes[is_merit]
        yield {
            "method": str(method),
            "fits": f"{len(fits):,}",
            "unconverged": f"{(~fits['converged'].astype(bool)).sum()}",
            "coverage of parameters": f"{outcomes.loc[~is_merit, 'covered'].mean():.1%}".replace("nan%", ""),
            "of breeding values": f"{fits['covered'].mean():.1%}",
            "largest bias, in SEs": f"{bias[bias.abs().idxmax()]:+.1f} ({', '.join(bias.abs().idxmax())})",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.awkward", description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--methods", nargs="+", default=["fit", "reml", "laplace", "em", "mcem"])
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for each cell's errors, from which a later call goes on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        kept: list[pd.DataFrame] = []
        show(heritabilities(options, folder, kept))
        show(totals(pd.concat(kept, ignore_index=True)))
