"""SciPy's conjugate gradients on the assembled equations of `national`: python -m benchmarks.peers.blup FOLDER

Reading and inbreeding are not timed, as they are not for jaxgen. Both stop at the same relative residual.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import cg

from jaxgen.io.pedigree.pedigree import read_pedigree
from jaxgen.mme.equations.mode import TOLERANCES
from jaxgen.spec.values import Source


def _three_in_each_row(values, columns, width):
    row_starts = 3 * np.arange(len(values) + 1)
    return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), (len(values), width))


def main(folder):
    data = pd.read_csv(folder / "data.csv")
    pedigree = read_pedigree(Source(path=folder / "pedigree.csv"))
    truth = json.loads((folder / "truth.json").read_text())
    variance_ratio = truth["var[weight.residual]"] / truth["var[weight.animal]"]
    animal = pd.Index(pedigree.ids).get_indexer(data["id"])
    group = pd.factorize(data["cg"])[0]

    def centred_in_groups(values):
        return values - (np.bincount(group, values) / np.bincount(group))[group]

    y = centred_in_groups(data["weight"].to_numpy())
    male = centred_in_groups((data["sex"] == "M").to_numpy())
    shares = pedigree.shares
    mendelian = pedigree.mendelian
    first_animal = group.max() + 2  # the equations are those of sex, the groups and the animals

    began = time.perf_counter()
    size = first_animal + len(pedigree)
    ones = np.ones(len(y))
    columns = np.stack([np.zeros_like(group), 1 + group, first_animal + animal], axis=1)
    incidence = _three_in_each_row(np.stack([male, ones, ones], axis=1), columns, size)
    weights = np.vstack([np.ones(len(pedigree)), -shares]) * np.sqrt(variance_ratio / mendelian)
    with_parents = first_animal + np.vstack([np.arange(len(pedigree)), pedigree.parents.clip(0)])
    prior_root = _three_in_each_row(weights.T, with_parents.T, size)
    both = sparse.vstack([incidence, prior_root], format="csr")
    matrix = (both.T @ both).tocsr()
    steps = []
    scale = matrix.diagonal() ** -0.5  # Jacobi's preconditioner, applied once and for all
    matrix.data *= np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices]
    cg(matrix, scale * (y @ incidence), rtol=TOLERANCES["float64"] / 2, callback=lambda _: steps.append(0))
    print(json.dumps({"seconds": time.perf_counter() - began, "iterations": len(steps)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
