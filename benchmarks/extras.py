"""The tables of solving, and of two cores."""

from pathlib import Path

from benchmarks import measure
from benchmarks.cpu import Own
from benchmarks.tables import Row
from benchmarks.workloads import BLUP, Workload, with_known_variances

_SAMPLING_SECONDS = 8


def solving(work: Workload, mcmc: Own, folder: Path) -> Row:
    is_blup = work.method == BLUP
    model, flags = (with_known_variances(folder), ("--draws", 0)) if is_blup else (folder, ("--variances", work.method))
    runs = [measure.command("solve", model, *flags) for _ in range(2)]
    return {
        "workload": work.name,
        "method": work.method,
        "first / second command, s": " / ".join(f"{own.command_seconds:.1f}" for own in runs),
        "of which solving": " / ".join(f"{own.phases['solve']:.1f}" for own in runs),
        "against, s": f"SciPy's solving {measure.scipy_blup(folder):.1f}"
        if is_blup
        else f"MCMC's first command {mcmc.fit.command_seconds:.1f}",
    }


def sampling_seconds(mcmc: Own, folder: Path) -> float:
    """Of a run that is long enough to compare, on the cores that this thread has."""
    cycles = round(mcmc.speed.cycles / 4 * _SAMPLING_SECONDS / mcmc.speed.seconds)
    return measure.command("fit", folder, "--cycles", cycles, "--thin", 1).speed.seconds
