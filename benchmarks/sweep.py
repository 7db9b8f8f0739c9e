"""A sweep of 100 replicates against separate commands: python -m benchmarks.sweep"""

import tempfile
from pathlib import Path

import tomli_w

import jaxgen
from benchmarks import measure
from benchmarks.process import lanes, python
from benchmarks.tables import Row, show

_REPLICATES = 100
_SEPARATE = 6  # commands that are timed
_TRAIT = {"formula": "y ~ (1 | sire)", "family": "ordinal", "tails": "t"}
_TRUTH = {"var[y.sire]": 0.1, "mean[y]": 0.5, "threshold[y.2]": 1.5, "threshold[y.3]": 2.5, "nu[y]": 4}
_HERDBOOK = {"births": 2500, "years": 1, "classes": {"sire": 50}}


def row(folder: Path) -> Row:
    """The separate commands share their compiled code, and the mean of those after the first stands for all others."""
    study = {
        "herdbook": _HERDBOOK,
        "model": {"t": {"trait": [_TRAIT]}},
        "scenario": {"t": {"model": "t", "truth": _TRUTH}},
    }
    (folder / "study.toml").write_text(tomli_w.dumps(study | {"replicates": _REPLICATES}))
    words = "-m", "jaxgen", "sweep", folder / "study.toml", "--out", folder / "sweep", "--quiet"
    together = python(*words, allowed=(0, 3), JAX_COMPILATION_CACHE_DIR=str(folder / "compiled-for-sweep")).seconds
    apart = []
    for seed in range(_SEPARATE):
        jaxgen.simulate({"trait": [_TRAIT]}, _TRUTH, herdbook=_HERDBOOK, seed=seed, out=folder, overwrite=True)
        apart.append(measure.command("fit", folder).command_seconds)
    separate = apart[0] + sum(apart[1:]) / (_SEPARATE - 1) * (_REPLICATES - 1)
    return {
        "sweep, s": f"{together:.0f}",
        "separate commands, s": f"{separate:.0f}",
        "share": f"{together / separate:.2f}",
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, lanes(1) as pool:
        show([pool.submit(row, Path(scratch)).result()])
