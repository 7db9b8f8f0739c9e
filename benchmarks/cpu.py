"""The tables for a CPU: jaxgen and each peer on one core."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import measure
from benchmarks.measure import Speed, Timing
from benchmarks.process import lanes
from benchmarks.tables import Row
from benchmarks.workloads import BLUP, Workload

_SAMPLING_SECONDS = 20  # that make a steady figure
_REPEATED_SECONDS = 70


class Own(NamedTuple):
    """A first and a second run of each command, and a fit that is long enough to measure."""

    fits: list[Timing]
    solves: list[Timing]
    speed: Speed | None


def _twice(verb: str, folder: Path, *flags: object) -> list[Timing]:
    """A long run gains too little from its compiled code to be worth repeating."""
    first = measure.command(verb, folder, *flags)
    return [first, measure.command(verb, folder, *flags)] if first.command_seconds < _REPEATED_SECONDS else [first]


def _own(work: Workload, folder: Path) -> Own:
    flags = ("--draws", 0) if work.method == BLUP else ("--variances", work.method)
    solves = _twice("solve", folder, *flags) if work.method else []
    fits = _twice("fit", folder) if work.method != BLUP else []
    if not fits or (speed := fits[-1].speed).seconds > _SAMPLING_SECONDS / 2:
        return Own(fits, solves, speed if fits else None)
    cycles = round(speed.cycles / 4 * _SAMPLING_SECONDS / speed.seconds)
    return Own(fits, solves, measure.command("fit", folder, "--cycles", cycles, "--thin", 1).speed)


def tables(folders: dict[Workload, Path], reference: Path, at_once: int) -> Iterator[list[Row]]:
    with lanes(at_once) as pool:
        peers = {
            work: {name: pool.submit(measure.peer, name, work.name, folder) for name in work.peers}
            for work, folder in reversed(folders.items())  # the slowest first, so that the lanes end together
        }
        own = {work: pool.submit(_own, work, folder) for work, folder in reversed(folders.items())}
        for work, folder in folders.items():
            if work.baseline:
                peers[work]["single-site"] = pool.submit(measure.baseline, reference, folder, work.baseline)
            if work.method == BLUP:
                peers[work]["SciPy"] = pool.submit(measure.scipy_blup, folder)
    own = {work: own[work].result() for work in folders}
    peers = {work: {name: job.result() for name, job in jobs.items()} for work, jobs in peers.items()}
    yield [_sampling(work, own[work], peers[work]) for work in folders if own[work].fits]
    yield [_solving(work, own[work], peers[work]) for work in folders if own[work].solves]
    with lanes(1, cores=2) as pool:
        yield list(pool.map(lambda w: _whole(w, folders[w], own[w], peers[w]), [w for w in folders if w.baseline]))


def _seconds(timings: list[Timing]) -> str:
    return " / ".join(f"{timing.command_seconds:.1f}" for timing in timings)


def _sampling(work: Workload, own: Own, peers: dict[str, Speed | None]) -> Row:
    speed = own.speed
    ratios = (
        f"{speed.ess_per_second / peer.ess_per_second:.3g}× {name} ({peer.ess_per_second:.3g}, ESS {peer.ess:,.0f})"
        if peer
        else f"no {name}"
        for name, peer in peers.items()
    )
    return {
        "workload": work.name,
        "ESS/s": f"{speed.ess_per_second:,.1f}",
        "cycles per ESS": f"{speed.cycles / speed.ess:.1f}",
        "first / second fit, s": _seconds(own.fits),
        "compiling, s": f"{own.fits[0].phases['compile']:.0f}",
        "peak, GB": f"{own.fits[0].peak_bytes / 1e9:.1f}",
        "against peers (their ESS/s)": "; ".join(ratios),
    }


def _solving(work: Workload, own: Own, peers: dict[str, float]) -> Row:
    row = {"workload": work.name, "method": work.method, "first / second command, s": _seconds(own.solves)}
    row["of which solving"] = " / ".join(f"{timing.phases['solve']:.1f}" for timing in own.solves)
    return row | {"against, s": f"MCMC {_seconds(own.fits)}" if own.fits else f"SciPy's solving {peers['SciPy']:.1f}"}


def _whole(work: Workload, folder: Path, own: Own, peers: dict[str, Speed]) -> Row:
    two = measure.command("fit", folder, "--cycles", own.speed.cycles // 4, "--thin", 1).speed
    needed = 400 / peers["single-site"].ess_per_second
    return {
        "workload": work.name,
        "two cores against one": f"{own.speed.seconds / two.seconds:.2f}×",
        "single-site to ESS 400, s": f"{needed:.0f}",
        "times the first / second fit": " / ".join(f"{needed / fit.command_seconds:.1f}" for fit in own.fits),
    }
