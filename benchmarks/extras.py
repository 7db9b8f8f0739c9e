"""The tables of solving, and of two cores."""

from pathlib import Path

from benchmarks import measure
from benchmarks.cpu import JaxgenFigures
from benchmarks.tables import Row
from benchmarks.workloads import BLUP, Workload, with_known_variances

_SAMPLING_SECONDS = 8


def solving(work: Workload, mcmc: JaxgenFigures, folder: Path) -> Row:
    if work.method == BLUP:
        model_folder = with_known_variances(folder)
        runs = [measure.command("solve", model_folder, "--draws", 0) for _ in range(2)]
        against = f"SciPy's solving {measure.scipy_blup(folder):.1f}"
    else:
        runs = [measure.command("solve", folder, "--variances", work.method) for _ in range(2)]
        against = f"MCMC's first command {mcmc.fit.command_seconds:.1f}"
    return {
        "workload": work.name,
        "method": work.method,
        "first / second command, s": " / ".join(f"{run.command_seconds:.1f}" for run in runs),
        "of which solving": " / ".join(f"{run.phases['solve']:.1f}" for run in runs),
        "against, s": against,
    }


def sampling_seconds(mcmc: JaxgenFigures, folder: Path) -> float:
    """The seconds of a run that is long enough to compare, on the cores that this thread has."""
    cycles = round(mcmc.speed.cycles / 4 * _SAMPLING_SECONDS / mcmc.speed.seconds)
    return measure.command("fit", folder, "--cycles", cycles, "--thin", 1).speed.seconds
