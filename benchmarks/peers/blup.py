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


def main(folder):
    data, pedigree = pd.read_csv(folder / "data.csv"), read_pedigree(Source(path=folder / "pedigree.csv"))
    truth, animal = json.loads((folder / "truth.json").read_text()), pd.Index(pedigree.ids).get_indexer(data["id"])
    group, male, y = pd.factorize(data["cg"])[0], (data["sex"] == "M").to_numpy(), data["weight"].to_numpy()
    y, male = (own - (np.bincount(group, own) / np.bincount(group))[group] for own in (y, male))
    shares, mendelian, first = pedigree.shares, pedigree.mendelian, group.max() + 2

    began = time.perf_counter()
    size, rows = first + len(pedigree), len(y)
    columns, ones = np.stack([0 * group, 1 + group, first + animal], axis=1), np.ones(rows)
    w = sparse.csr_array(
        (np.stack([male, ones, ones], axis=1).ravel(), columns.ravel(), 3 * np.arange(rows + 1)), (rows, size)
    )
    weights = np.vstack([np.ones(len(pedigree)), -shares]) * np.sqrt(
        truth["var[weight.residual]"] / truth["var[weight.animal]"] / mendelian
    )
    members = first + np.vstack([np.arange(len(pedigree)), pedigree.parents.clip(0)])
    root = sparse.csr_array(
        (weights.T.ravel(), members.T.ravel(), 3 * np.arange(len(pedigree) + 1)), (len(pedigree), size)
    )
    both = sparse.vstack([w, root], format="csr")
    matrix, steps = (both.T @ both).tocsr(), []
    scale = matrix.diagonal() ** -0.5  # Jacobi's preconditioner, applied once and for all
    matrix.data *= np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices]
    cg(matrix, scale * (y @ w), rtol=TOLERANCES["float64"] / 2, callback=lambda _: steps.append(0))
    print(json.dumps({"seconds": time.perf_counter() - began, "iterations": len(steps)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
