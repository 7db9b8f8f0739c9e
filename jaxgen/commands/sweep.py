"""`sweep`: the way from a study file to its tables."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

import jax

from jaxgen.commands.progress import Display
from jaxgen.errors import InputError, Stopped
from jaxgen.mcmc.chains.placement import place_replicates
from jaxgen.mcmc.checkpoints.editions import EDITION, has_another_posterior
from jaxgen.problem.problem import Problem
from jaxgen.results.storage.files import write_table
from jaxgen.results.storage.folder import REPORT, Folder, check_destination, locked, staged
from jaxgen.runtime import cluster, devices
from jaxgen.runtime.alarm import Alarm, Duration
from jaxgen.studies.plan import Job, Plan, read_plan
from jaxgen.studies.replicates import ReplicateResult, fit_together
from jaxgen.studies.tables import Sweep, tabulate

REPLICATE_FORMAT = 1
_STORE = "replicates"
_FILES = (
    *(f"{name}.csv" for name in ("fits", "estimates", "convergence", "parameters", "accuracy", "choices")),
    REPORT,
)


def sweep(
    study: str | Path,
    *,
    out: Folder,
    replicates: int | None = None,
    shard: str = "1/1",
    overwrite: bool = False,
    max_time: Duration | None = None,
    device: str | None = None,
    precision: str = "float32",
    memory: float | None = None,
    quiet: bool = False,
) -> Sweep:
    """Fit every model of a study to every replicate of its scenarios, except those that `out` already holds.

    `study` is a file, or the name of one that comes with jaxgen. `shard`, like "3/10", takes a share of the fits.
    """
    alarm, folder, (part, parts) = Alarm(max_time, 1), Path(out).expanduser(), _shard(shard)
    plan, chosen = read_plan(study, replicates), devices.choose_devices(device, precision)
    devices.keep_compiled_code()
    with (
        ExitStack() as held,
        jax.enable_x64(precision == "float64"),
        Display(quiet or not cluster.is_leader()) as display,
    ):
        with cluster.together():
            check_destination(folder, overwrite or (folder / _STORE).is_dir(), (), _FILES)
            store = _Store(folder / _STORE, plan, overwrite)
            if cluster.is_leader():
                held.enter_context(locked(folder / _STORE, f".lock-{part}-of-{parts}"))
            jobs = [job for job in list(plan.jobs())[part - 1 :: parts] if store.read(job) is None]
        done, began = 0, time.monotonic()
        for batch, placement in _batches(plan, jobs, precision, chosen, memory):
            for job, outcome in fit_together(plan, batch, placement, alarm):
                store.write(job, outcome)
                done += 1
                display.share(f"{job.scenario}, {job.model}", done, len(jobs), time.monotonic() - began)
            if alarm.due()[1] and done < len(jobs):
                raise Stopped(f"Stopped with {len(jobs) - done:,} fits to go. The same command goes on with them.")
        with locked(folder, wait=True):
            found = tabulate(plan.path.stem, {job: store.read(job) for job in plan.jobs()})
            if cluster.is_leader():
                _write(found, folder)
    return found


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"shard = '{text}' is not like 3/10, the third of ten. Count from 1.")
    return int(found[1]), int(found[2])


def _batches(plan: Plan, jobs: list[Job], precision: str, chosen: list[Any], memory: float | None) -> Iterator[Any]:
    for _, alike in groupby(jobs, key=lambda job: job[:2]):
        own = list(alike)
        placement, size = place_replicates(plan.template(own[0]), precision, chosen, memory, len(own))
        yield from ((own[first : first + size], placement) for first in range(0, len(own), size))


def _write(found: Sweep, folder: Path) -> None:
    with staged(folder, _FILES) as scratch:
        for name, table in found.tables.items():
            write_table(table, scratch / f"{name}.csv")
        (scratch / REPORT).write_text(found.report(), encoding="utf-8")


class _Store:
    """A file for each finished fit. Before any is run, each scenario and model is tried, so that slips show at once."""

    def __init__(self, folder: Path, plan: Plan, overwrite: bool) -> None:
        self._folder, self._overwrite, self._identities = folder, overwrite, {}
        self._outdated: set[Job] = set()
        for job in (job for job in plan.jobs() if job.replicate == 1):
            plan.simulated(job)
            template = plan.template(job)
            self._identities[job[:2]] = plan.identity(*job[:2])
            self._find_outdated([job._replace(replicate=k + 1) for k in range(plan.study.replicates)], template)

    def _find_outdated(self, jobs: list[Job], template: Problem) -> None:
        """Fits under an earlier jaxgen's priors may be tabulated alone, but never together with new ones."""
        stored = {job: self.read(job) for job in jobs}
        outdated = [job for job, outcome in stored.items() if outcome and has_another_posterior(outcome, template)]
        if self._overwrite:
            self._outdated.update(outdated)
        elif 0 < len(outdated) < len(jobs):
            raise InputError(
                f"{self._folder / self._name(outdated[0])} is from an earlier jaxgen, which gave its model another "
                "posterior, so new fits cannot join it. Choose another folder, or have it replaced (--overwrite)."
            )

    def _name(self, job: Job) -> str:
        return f"{job.scenario}.{job.model}.{job.replicate}.json"

    def read(self, job: Job) -> ReplicateResult | None:
        if job in self._outdated:
            return None
        path = self._folder / self._name(job)
        try:
            outcome = json.loads(path.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None
        if outcome["format"] != REPLICATE_FORMAT:
            raise InputError(
                f"{path} has format {outcome['format']}, and this jaxgen reads {REPLICATE_FORMAT}. Upgrade jaxgen."
            )
        if outcome["identity"] != self._identities[job[:2]] and not self._overwrite:
            raise InputError(
                f"{path} comes from another seed, truth, design or model than the study now has. Choose another "
                "folder, or ask for the fits that have changed to be replaced (--overwrite)."
            )
        return outcome if outcome["identity"] == self._identities[job[:2]] else None

    def write(self, job: Job, outcome: ReplicateResult) -> None:
        self._outdated.discard(job)
        if cluster.is_leader():
            with staged(self._folder, [self._name(job)]) as scratch:
                stored = {
                    "format": REPLICATE_FORMAT,
                    "edition": EDITION,
                    "identity": self._identities[job[:2]],
                } | outcome
                (scratch / self._name(job)).write_text(json.dumps(stored), encoding="utf-8")
