"""Writing a fit's checkpoints as it runs."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxgen.commands.preparation import Prepared, PreparedStore
from jaxgen.errors import InputError, Stopped
from jaxgen.mcmc.chains.chains import Chains
from jaxgen.mcmc.checkpoints.checkpoint import snapshot
from jaxgen.mcmc.checkpoints.file import write_checkpoint
from jaxgen.mcmc.run import Runner
from jaxgen.problem.problem import Problem
from jaxgen.runtime import cluster
from jaxgen.runtime.alarm import Alarm


@dataclass
class Checkpointer:
    """Writes a run's checkpoints. A full disk does not stop the chains, since there may be room again by their end.

    With the first checkpoint of an unfinished run, it also saves the prepared problem.
    """

    file: Path
    header: dict[str, Any]
    alarm: Alarm
    is_resumed: bool  # whether the chains go on from what the file holds
    problem: Problem
    store: PreparedStore | None  # None once it holds the prepared problem

    def pause(self, runner: Runner, chains: Chains) -> None:
        """Write a checkpoint if one is due or the run is over, and raise `Stopped` if the run must stop unfinished."""
        must_save, must_stop = self.alarm.due()
        failure = None
        if must_save or runner.is_over:
            failure = self._write(snapshot(runner, chains))
            if failure:
                warnings.warn(failure, stacklevel=4)
            elif not runner.is_over:
                self._save_prepared(chains)
            self.alarm.reset()

        if must_stop and not runner.is_over:
            if failure:
                raise InputError(failure)
            raise Stopped(
                f"Stopped after cycle {runner.history.cycles:,}, with a checkpoint in {self.file.parent}. "
                "Go on with --resume."
            )

    def _write(self, arrays: dict[str, Any]) -> str | None:
        """Write the file if this is the leading process. If that fails, return the message for the user."""
        if cluster.is_leader():
            try:
                write_checkpoint(self.file, self.header, arrays)
            except OSError as error:
                return f"Cannot write {self.file}: {error.strerror}. Any earlier checkpoint stands. Make room."
        return None

    def _save_prepared(self, chains: Chains) -> None:
        if self.store and cluster.is_leader():
            self.store.save(Prepared(self.problem, chains.planned_cycle(), self.header["identity"]))
            self.store = None
