"""Writing a fit's checkpoints as it runs."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxgen.commands.preparation import Prepared, Store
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

    With the first checkpoint of an unfinished run, it saves the prepared problem in the `store`.
    """

    file: Path
    header: dict[str, Any]
    alarm: Alarm
    is_resumed: bool
    problem: Problem
    store: Store | None

    def pause(self, runner: Runner, chains: Chains) -> None:
        (save, stop), failure = self.alarm.due(), ""
        if save or runner.is_over:
            arrays = snapshot(runner, chains)
            try:
                if cluster.is_leader():
                    write_checkpoint(self.file, self.header, arrays)
            except OSError as error:
                failure = f"Cannot write {self.file}: {error.strerror}. Any earlier checkpoint stands. Make room."
                warnings.warn(failure, stacklevel=4)
            if self.store and not runner.is_over and not failure and cluster.is_leader():
                self.store.save(Prepared(self.problem, chains.planned_cycle(), self.header["identity"]))
                self.store = None
            self.alarm.reset()
        if stop and not runner.is_over:
            where = f"cycle {runner.history.cycles:,}, with a checkpoint in {self.file.parent}"
            raise InputError(failure) if failure else Stopped(f"Stopped after {where}. Go on with --resume.")
