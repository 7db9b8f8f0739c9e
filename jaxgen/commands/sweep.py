"""`sweep`: the way from a study file to its tables."""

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
from jaxgen.mcmc.chains.placement import Placement, place_replicates
from jaxgen.results.storage.files import write_table
from jaxgen.results.storage.folder import REPORT, Folder, check_destination, locked, staged
from jaxgen.runtime import cluster, devices
from jaxgen.runtime.alarm import Alarm, Duration
from jaxgen.studies.plan import Job, Plan, read_plan
from jaxgen.studies.replicates import fit_together
from jaxgen.studies.store import ReplicateStore
from jaxgen.studies.tables import Sweep, tabulate

_STORE_FOLDER = "replicates"
_TABLES = ("fits", "estimates", "convergence", "parameters", "accuracy", "choices")
_FILES = (*(f"{name}.csv" for name in _TABLES), REPORT)

_Batch = tuple[list[Job], Placement]  # replicates that are fitted side by side, and where their chains run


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
    alarm = Alarm(max_time, 1)  # a sweep has no checkpoints, so their interval does not matter
    folder = Path(out).expanduser()
    store_folder = folder / _STORE_FOLDER
    shard_number, shard_count = _parse_shard(shard)
    plan = read_plan(study, replicates)
    chosen_devices = devices.choose_devices(device, precision)
    devices.keep_compiled_code()
    with (
        ExitStack() as locks,
        jax.enable_x64(precision == "float64"),
        Display(quiet or not cluster.is_leader()) as display,
    ):
        with cluster.failing_together():
            check_destination(folder, overwrite or store_folder.is_dir(), inputs=(), names=_FILES)
            store = ReplicateStore(store_folder, plan, overwrite)
            if cluster.is_leader():
                locks.enter_context(locked(store_folder, f".lock-{shard_number}-of-{shard_count}"))
        jobs_of_shard = list(plan.jobs())[shard_number - 1 :: shard_count]
        waiting = [job for job in jobs_of_shard if job not in store.finished]
        batches = _batches(plan, waiting, precision, chosen_devices, memory)
        _fit_and_store(plan, batches, len(waiting), store, alarm, display)
        return _tabulate_and_write(plan, store, folder)


def _parse_shard(text: str) -> tuple[int, int]:
    """The numbers 3 and 10, from "3/10"."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"shard = '{text}' is not like 3/10, the third of ten. Count from 1.")
    return int(match[1]), int(match[2])


def _batches(
    plan: Plan, jobs: list[Job], precision: str, chosen_devices: list[Any], memory: float | None
) -> Iterator[_Batch]:
    """The jobs in batches of one scenario and model, with as many in each as the devices take at once."""
    for _, group in groupby(jobs, key=lambda job: (job.scenario, job.model)):
        replicates = list(group)
        template = plan.template(replicates[0])
        placement, batch_size = place_replicates(template, precision, chosen_devices, memory, len(replicates))
        del template  # or its arrays would be held while the batches are fitted
        for first in range(0, len(replicates), batch_size):
            yield replicates[first : first + batch_size], placement


def _fit_and_store(
    plan: Plan, batches: Iterator[_Batch], job_count: int, store: ReplicateStore, alarm: Alarm, display: Display
) -> None:
    """Fit the batches in turn. Raise `Stopped` after a batch if the time is up or a signal has come."""
    fitted = 0
    began = time.monotonic()
    for jobs, placement in batches:
        for job, result in fit_together(plan, jobs, placement, alarm):
            store.write(job, result)
            fitted += 1
            display.share(f"{job.scenario}, {job.model}", fitted, job_count, time.monotonic() - began)
        _, must_stop = alarm.due()
        if must_stop and fitted < job_count:
            raise Stopped(f"Stopped with {job_count - fitted:,} fits to go. The same command goes on with them.")


def _tabulate_and_write(plan: Plan, store: ReplicateStore, folder: Path) -> Sweep:
    """The tables of all the fits that the store now holds, including those of other shards."""
    with locked(folder, wait=True):
        result = tabulate(plan.path.stem, {job: store.read(job) for job in plan.jobs()})
        if cluster.is_leader():
            with staged(folder, _FILES) as scratch:
                for name, table in result.tables.items():
                    write_table(table, scratch / f"{name}.csv")
                (scratch / REPORT).write_text(result.report(), encoding="utf-8")
    return result
