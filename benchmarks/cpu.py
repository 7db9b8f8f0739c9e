"""The table of sampling on a CPU: jaxgen and each peer on one core, at each size."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.measure import Speed, Timing
from benchmarks.tables import Row
from benchmarks.workloads import SINGLE_SITE, Workload

_MOST_SECONDS = 100  # of a fit
_STEADY_SECONDS = 2  # of sampling, below which a longer run is timed
_FEWEST_ESS = 15  # that can be estimated
_BRIEF = "--warmup", 10, "--cycles", 20


class Own(NamedTuple):
    """A cold command, the seconds of a script that finds the compiled code, and the speed."""

    fit: Timing
    script: float | None
    speed: Speed


def own(bench: Bench, work: Workload, scales: list[float]) -> Iterator[Own]:
    """Beyond scale 1, a fit that the size below shows to be too long has only its cycle timed."""
    below = None
    for scale in scales:
        found = bench.once("jaxgen", work, scale, partial(_own, below, scale))
        yield found
        below = found, scale


def _own(below: tuple[Own, float] | None, scale: float, folder: Path) -> Own:
    shutil.rmtree(folder / "compiled", ignore_errors=True)
    if below and scale > 1 and _running(below[0].fit) * scale / below[1] > 2 * _MOST_SECONDS:
        fit = measure.command("fit", folder, *_BRIEF)
        return Own(fit, None, fit.speed.mixing_like(below[0].speed))
    fit = measure.command("fit", folder, "--max-time", f"{_MOST_SECONDS}s")
    script, speed = measure.in_python(folder) if _running(fit) < _MOST_SECONDS / 4 else None, fit.speed
    if speed.seconds < _STEADY_SECONDS:
        cycles = round(speed.cycles / 2 * _STEADY_SECONDS / speed.seconds)
        speed = measure.command("fit", folder, "--cycles", cycles, "--thin", 1).speed
    return Own(fit, script, speed.mixing_like(below[0].speed) if below and speed.ess < _FEWEST_ESS else speed)


def _running(fit: Timing) -> float:
    return fit.phases["warmup"] + fit.phases["sample"]


def peers(bench: Bench, work: Workload, scales: list[float]) -> list[dict[str, Speed | str]]:
    """By size. A run too short for an ESS is taken to mix as the size below does."""
    found: list[dict[str, Speed | str]] = [{} for _ in scales]
    for name in (*work.peers, *[SINGLE_SITE] * bool(work.baseline)):
        below = None
        for row, scale in zip(found, scales, strict=True):
            speed = below if isinstance(below, str) else None
            speed = speed or bench.once(
                name, work, scale, partial(measure.peer, name, work, scale=scale, reference=bench.reference)
            )
            if isinstance(speed, Speed) and speed.ess < _FEWEST_ESS:
                speed = speed.mixing_like(below or speed._replace(ess=speed.ess or speed.cycles))
            row[name] = below = speed
    return found


def _figure(value: float, is_estimated: bool = False) -> str:
    return "~" * is_estimated + (f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}")


def row(work: Workload, scale: float, found: Own, others: dict[str, Speed | str]) -> Row:
    (fit, script, speed), able = found, {name: own for name, own in others.items() if isinstance(own, Speed)}
    cells = {
        "workload": work.name,
        "size": f"{scale:g}",
        "ESS/s": _figure(speed.ess_per_second, speed.is_estimated),
        "cycles per ESS": "" if speed.is_estimated else _figure(speed.cycles / speed.ess),
        "command, s": "" if speed.is_estimated else f"{'' if fit.converged else '>'}{fit.command_seconds:.0f}",
        "compiling, s": f"{fit.phases['compile']:.0f}",
        "script, s": f"{script:.0f}" if script else "",
        "peak, GB": f"{fit.peak_bytes / 1e9:.1f}",
    }
    if not able:
        return cells | {"fastest peer": next(iter(others.values()), "none"), "its ESS/s": "", "ratio": ""}
    name, best = max(able.items(), key=lambda item: item[1].ess_per_second)
    ratio = _figure(speed.ess_per_second / best.ess_per_second, speed.is_estimated or best.is_estimated)
    return cells | {"fastest peer": name, "its ESS/s": _figure(best.ess_per_second, best.is_estimated), "ratio": ratio}
