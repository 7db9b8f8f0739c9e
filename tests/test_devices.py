"""Many chains: vectorised, over devices and over processes, within the memory, and lowered for accelerators."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgen
from benchmarks.h100 import chunk_arguments
from jaxgen.mcmc.chains import placement
from jaxgen.mcmc.chains.chains import Chains
from jaxgen.mcmc.chains.chunk import Span, run_chunk
from jaxgen.mcmc.chains.memory_needs import memory_needs
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.problem.problem import read_problem
from jaxgen.runtime import cluster, memory
from jaxgen.runtime.hardware import aimed_at
from jaxgen.simulation.examples import EXAMPLES, write_example
from tests import cases, genomes
from tests.conftest import quick_only

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
COMMAND_LINE = ("-m", "jaxgen")
SHORT = ("--warmup", "0", "--cycles", "20", "--chains", "3", "--quiet")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("chains", "slots", "members"), [pytest.param(3, 4, 1, marks=pytest.mark.validation), (35, 3, 2)]
)
def test_replicates_side_by_side_as_on_an_accelerator_follow_the_paths_that_they_take_alone(chains, slots, members):
    """Both arrangements leave lanes empty, and the second splits each superchain among several slots and groups."""
    case = cases.case("animal")
    problems = [
        read_problem(case.model(), data=case.data.assign(y=case.data[column]), chains=chains, cycles=20)
        for column in ("y", "w")
    ]

    def paths(problems, slots, members):
        all_chains = Chains(problems, Placement("float32", (jax.devices()[0],), slots, members))
        all_chains.compile()
        chunks = list(all_chains.advance(7, range(len(problems))))
        by_problem = []
        for problem_index in range(len(problems)):
            estimates = all_chains.estimates(problem_index)
            summaries = estimates.recorded_draws, estimates.effects()[:2], estimates.averages().errors
            trace = np.hstack([chunk[problem_index].trace for chunk in chunks])
            parts = [trace, *jax.tree.leaves(summaries)]
            by_problem.append(np.hstack([np.ravel(part) for part in parts]))
        return by_problem

    alone = [paths([problem], 1, 1)[0] for problem in problems]
    np.testing.assert_allclose(paths(problems, slots, members), alone, atol=1e-3)


def start(*words, program=COMMAND_LINE, **environment):
    return subprocess.Popen(
        [sys.executable, *program, *map(str, words)], env=os.environ | environment, stdout=subprocess.PIPE
    )


def in_two_processes(*words, program=COMMAND_LINE):
    """Run a command in two processes, each with two virtual devices. Return the output and status of each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    processes = [
        start(*words, "--distributed", program=program, JAX_PROCESS_ID=rank, JAX_NUM_CPU_DEVICES="2", **shared)
        for rank in "01"
    ]
    try:
        return [(process.communicate(timeout=600)[0].decode(), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.validation
def test_chains_spread_over_devices_and_processes_follow_the_same_paths(tmp_path):
    model = Path(__file__).parent / "stored/format-1/model/model.toml"
    alone = jaxgen.fit(model, warmup=0, cycles=20, chains=3, quiet=True).posterior["var"]
    virtual = start("fit", model, "--out", tmp_path / "devices", *SHORT, JAX_NUM_CPU_DEVICES="2")
    virtual.communicate()
    words = "fit", model, "--out", tmp_path / "hosts", *SHORT, "--resume"
    assert [status for _, status in in_two_processes(*words, "--max-time", 0.001)] == [4, 4]
    (first, status), (second, _) = in_two_processes(*words)
    assert status == 3
    assert "The results are in" in first
    assert "The results are in" not in second
    for name, count in ("devices", 2), ("hosts", 4):
        spread = jaxgen.load(tmp_path / name)
        assert spread.run["devices"] == count
        np.testing.assert_allclose(spread.posterior["var"][:, :5], alone[:, :5], rtol=1e-2)


@pytest.mark.validation
def test_a_sweep_spreads_over_processes(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        'replicates = 3\nherdbook.births = 20\nmcmc.chains = 2\nmodel.a.trait = "y ~ animal(id)"\n'
        'scenario.s = { model = "a", truth = { "var[y.animal]" = 1, "var[y.residual]" = 1 } }'
    )
    assert [status for _, status in in_two_processes("sweep", study, "--out", tmp_path / "hosts")] == [0, 0]
    spread, alone = (jaxgen.sweep(study, out=tmp_path / name).estimates for name in ("hosts", "alone"))
    assert (abs(spread["mean"] - alone["mean"]) < 4 * alone["sd"] * np.sqrt(2 / 400)).all()


def row_named(name, table):
    return table.set_index(table.columns[0]).loc[name]


@pytest.mark.validation
def test_256_short_chains_need_fewer_cycles_than_4_long_ones(tmp_path):
    model = write_example("growth", tmp_path, scale=0.2)
    few, many = (jaxgen.fit(model, chains=count, ess=2000, quiet=True) for count in (4, 256))
    assert few.converged and many.converged
    assert 4 * (many.run["warmup"] + many.run["cycles"]) < few.run["warmup"] + few.run["cycles"]
    for table, name in ("summary", "h2[weight]"), ("breeding_values", "A1"):
        first, second = (row_named(name, fit.tables[table]) for fit in (few, many))
        assert abs(first["mean"] - second["mean"]) < 4 * np.hypot(first["mcse"], second["mcse"])
    assert len(many.run["criteria_by_chain"]) == 8


class Accelerator:
    """A stand-in for a GPU with `room` bytes of memory, or for one that does not say how much it has."""

    platform = "gpu"
    process_index = 0

    def __init__(self, room):
        self.memory_stats = lambda: None if room is None else {"bytes_limit": room}


def test_chains_suit_the_device_and_its_memory(tmp_path):
    problem = read_problem(write_example("growth", tmp_path), chains=64)
    needs = memory_needs(problem, "float32")
    assert placement.default_chains(problem, jax.devices("cpu")) == 4
    assert placement.default_chains(problem, [Accelerator(0)] * 3) == 258
    for lanes_that_fit, lanes_used in (64, 64), (40, 32):
        room = needs.held(8, 64) + 1.001 * lanes_that_fit * needs.running
        assert placement.place(problem, "float32", [Accelerator(room)]).lanes == lanes_used
    assert placement.place(problem, "float32", [Accelerator(None)]).lanes == 64
    with pytest.raises(jaxgen.InputError, match="on each device"):
        placement.place(problem, "float32", [Accelerator(needs.held(8, 64))])


def test_processes_under_one_limit_share_it(monkeypatch):
    limits = {Path("job/memory.max"): 8e8, Path("job/task/memory.max"): 3e8}
    monkeypatch.setattr(memory, "_limits", lambda: limits)
    assert memory.free_memory() == 3e8
    monkeypatch.setattr(cluster, "sharing", lambda names: [1 if "task" in name else 4 for name in names])
    assert memory.free_memory() == 2e8


def test_a_run_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    model = write_example("growth", tmp_path)
    assert "GB for 4 chains" in jaxgen.check(model)
    assert "and has 0.2 GB" in jaxgen.check(model, memory=0.2)
    with pytest.raises(jaxgen.InputError, match=r"needs about .* GB of memory, and has 0\.2 GB"):
        jaxgen.fit(model, memory=0.2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def lowered(model, **keys):
    problem = read_problem(model, **keys)
    sampler, lanes, group = chunk_arguments(problem, Placement("float32", (Accelerator(None),), 2, 2))
    leaves, structure = jax.tree.flatten((sampler, Span.of(0, 10, 5), lanes, group))

    def run_flat_chunk(*leaves):
        return jax.tree.leaves(run_chunk(*jax.tree.unflatten(structure, leaves)))

    program = jax.jit(aimed_at("gpu", run_flat_chunk))
    return program.trace(*leaves).lower(lowering_platforms=("cuda", "tpu")).as_text()


_QUICK_TO_LOWER = "growth", "ease_herds", "crossbred", "cells", "uniformity", "major_genes", "counts", "genotyped_dams"


@pytest.mark.parametrize("name", quick_only([*EXAMPLES, "limits", "counts", "genotyped_dams"], *_QUICK_TO_LOWER))
def test_every_models_cycle_lowers_for_gpus_and_tpus_in_float32(name, tmp_path):
    text = lowered(write_example(name, tmp_path, scale=0.2) if name in EXAMPLES else cases.case(name).model())
    assert "f64" not in text
    assert "callback" not in text


def test_the_program_does_not_grow_with_the_data(tmp_path):
    small, large = (
        lowered(write_example("growth", tmp_path / str(scale), scale=scale)).count("\n") for scale in (3, 30)
    )
    assert large < 1.1 * small


SPLIT_EVERYTHING = """
from jaxgen.commands import cli
from jaxgen.mcmc.chains import placement
from jaxgen.relationships import genomic_choice
from jaxgen.relationships.markers import layout

genomic_choice.MOST_DENSE = placement._MOST_UNSPLIT_BYTES = 0
layout._MOST_WORDS_IN_STRIP = 2
cli.run()
"""


@pytest.mark.validation
@pytest.mark.parametrize(
    "words",
    [("solve", "--draws", 0), ("solve", "--draws", 10), ("fit", *SHORT)],
    ids=["solutions", "standard errors", "chains"],
)
def test_genotypes_split_over_devices_and_processes_give_the_same_results(tmp_path, words):
    """The 80 animals fill three strips, so the fourth device holds only padding."""
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng, size=120, generations=3)
    dosages = genomes.drop_genes(rng, pedigree, markers=300).iloc[:, -80:]
    genomes.write_plink(tmp_path / "chip", dosages.mask(rng.random(dosages.shape) < 0.004))
    pedigree.to_csv(tmp_path / "pedigree.csv", index=False)
    pedigree[["id"]].assign(y=rng.normal(size=len(pedigree))).to_csv(tmp_path / "data.csv", index=False)
    model = tmp_path / "model.toml"
    model.write_text(
        'data = "data.csv"\npedigree = "pedigree.csv"\ngenotypes = "chip.bed"\ntrait = "y ~ animal(id)"\n'
        'known = { "var[y.animal]" = 1, "var[y.residual]" = 1 }'
    )
    program = ("-c", SPLIT_EVERYTHING)
    start(*words, model, "--out", tmp_path / "whole", program=program).communicate()
    in_two_processes(*words, model, "--out", tmp_path / "split", program=program)
    whole, split = (jaxgen.load(tmp_path / name).breeding_values()[["mean", "sd"]] for name in ("whole", "split"))
    assert whole["mean"].std() > 0.1
    np.testing.assert_allclose(split, whole, atol=1e-3)
