"""The finished fits of a sweep, one JSON file for each, from which it goes on after a stop."""

import json
from pathlib import Path

from jaxgen.errors import InputError
from jaxgen.mcmc.checkpoints.editions import EDITION, has_another_posterior
from jaxgen.problem.problem import Problem
from jaxgen.results.storage.folder import staged
from jaxgen.runtime import cluster
from jaxgen.studies.plan import Job, Plan
from jaxgen.studies.replicates import ReplicateResult

REPLICATE_FORMAT = 1


class ReplicateStore:
    """The folder of a study's fits. `finished` holds the jobs that had a usable fit when it was opened.

    Opening it tries each scenario and model, so that a slip in the study shows before any fit is run. A stored fit
    that does not belong to the study is an error or, with `overwrite`, counts as absent.
    """

    def __init__(self, folder: Path, plan: Plan, overwrite: bool) -> None:
        self._folder = folder
        self._overwrite = overwrite
        self._identities: dict[tuple[str, str], str] = {}
        self._outdated: set[Job] = set()
        self.finished: set[Job] = set()
        for scenario, model in plan.scenarios_and_models():
            jobs = plan.jobs_of(scenario, model)
            plan.simulated(jobs[0])  # only to raise if it cannot be done
            template = plan.template(jobs[0])
            self._identities[scenario, model] = plan.identity(scenario, model)
            self._find_finished(jobs, template)

    def _find_finished(self, jobs: list[Job], template: Problem) -> None:
        """Sort the stored fits of one scenario and model into the finished and the outdated.

        Fits under an earlier jaxgen's priors may be tabulated alone, but never together with new ones.
        """
        stored = []
        outdated = []
        for job in jobs:
            result = self.read(job)
            if result is not None:
                stored.append(job)
                if has_another_posterior(result, template):
                    outdated.append(job)

        if self._overwrite:
            self._outdated.update(outdated)
        elif 0 < len(outdated) < len(jobs):
            raise InputError(
                f"{self._folder / _file_name(outdated[0])} is from an earlier jaxgen, which gave its model another "
                "posterior, so new fits cannot join it. Choose another folder, or have it replaced (--overwrite)."
            )
        self.finished.update(job for job in stored if job not in self._outdated)

    def read(self, job: Job) -> ReplicateResult | None:
        """The job's stored fit, or None if it has yet to be made or is to be replaced."""
        if job in self._outdated:
            return None
        path = self._folder / _file_name(job)
        try:
            result = json.loads(path.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None
        if result["format"] != REPLICATE_FORMAT:
            raise InputError(
                f"{path} has format {result['format']}, and this jaxgen reads {REPLICATE_FORMAT}. Upgrade jaxgen."
            )
        if result["identity"] == self._identities[job.scenario, job.model]:
            return result
        if self._overwrite:
            return None
        raise InputError(
            f"{path} comes from another seed, truth, design or model than the study now has. Choose another "
            "folder, or ask for the fits that have changed to be replaced (--overwrite)."
        )

    def write(self, job: Job, result: ReplicateResult) -> None:
        self._outdated.discard(job)
        if not cluster.is_leader():
            return
        header = {"format": REPLICATE_FORMAT, "edition": EDITION, "identity": self._identities[job.scenario, job.model]}
        name = _file_name(job)
        with staged(self._folder, [name]) as scratch:
            (scratch / name).write_text(json.dumps(header | result), encoding="utf-8")


def _file_name(job: Job) -> str:
    return f"{job.scenario}.{job.model}.{job.replicate}.json"
