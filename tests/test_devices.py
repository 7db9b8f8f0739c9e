"""Many chains: vectorised, over devices and over processes, within the memory, and lowered for accelerators."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import signal, stats

import jaxgen
from jaxgen.design.problem import read_problem
from jaxgen.sampler import chains, placement
from jaxgen.sampler.chunk import Span
from jaxgen.sampler.diagnostics import diagnose
from jaxgen.sampler.memory import memory_needs
from jaxgen.sampler.placement import Placement
from jaxgen.sampler.start import Starts
from jaxgen.simulation.examples import EXAMPLES, write_example
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
SHORT = ("--warmup", "0", "--cycles", "20", "--chains", "3", "--quiet")


def test_replicates_vectorised_as_on_an_accelerator_follow_their_own_paths():
    case = cases.case("animal")
    problems = [read_problem(case.model(), data=case.data.assign(y=case.data[y]), chains=3) for y in "yw"]

    def paths(problems, width):
        group = chains.Chains(problems, Placement("float32", (jax.devices()[0],), width))
        group.compile()
        (progress,) = group.advance(7)
        return [
            np.hstack([own.trace.ravel(), *(tally.means.random[1].ravel() for tally in own.tallies)])
            for own in progress
        ]

    np.testing.assert_allclose(paths(problems, 4), [paths([own], 1)[0] for own in problems], atol=1e-3)


def start(*words, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "jaxgen", *map(str, words)], env=os.environ | environment, stdout=subprocess.PIPE
    )


def in_two_processes(*words):
    """Each with two virtual devices."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    processes = [
        start(*words, "--distributed", JAX_PROCESS_ID=rank, JAX_NUM_CPU_DEVICES="2", **shared) for rank in "01"
    ]
    try:
        return [(own.communicate(timeout=600)[0].decode(), own.returncode) for own in processes]
    finally:
        for own in processes:
            own.kill()


def test_chains_spread_over_devices_and_processes_follow_the_same_paths(tmp_path):
    model = Path(__file__).parent / "stored/format-1/model/model.toml"
    alone = jaxgen.fit(model, warmup=0, cycles=20, chains=3, quiet=True).posterior["var"]
    virtual = start("fit", model, "--out", tmp_path / "devices", *SHORT, JAX_NUM_CPU_DEVICES="2")
    virtual.communicate()
    words = "fit", model, "--out", tmp_path / "hosts", *SHORT, "--resume"
    assert [status for _, status in in_two_processes(*words, "--max-time", 0.001)] == [4, 4]
    (first, status), (second, _) = in_two_processes(*words)
    assert (status, "The results are in" in first, "The results are in" in second) == (3, True, False)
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


def test_nested_rhat_passes_short_chains_that_have_forgotten_their_starts_and_no_others():
    rng = np.random.default_rng(1)
    starts = np.tile(rng.normal(0, 3, 8), 32)[:, None]
    draws = signal.lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.standard_normal((256, 220)), zi=starts)[0]
    early, late = diagnose(np.array([draws[:, :20], draws[:, 200:]])).rhat
    assert late < 1 + stats.chi2.isf(1e-3, 7) / 7 / 32 / 2 < 1.1 < early
    assert diagnose(draws[None, :16, 200:]).rhat > 1.5


@pytest.mark.validation
def test_256_short_chains_need_fewer_cycles_than_4_long_ones(tmp_path):
    model = write_example("growth", tmp_path, scale=0.2)
    few, many = (jaxgen.fit(model, chains=count, ess=2000, quiet=True) for count in (4, 256))
    assert few.converged and many.converged
    assert 4 * (many.run["warmup"] + many.run["cycles"]) < few.run["warmup"] + few.run["cycles"]
    for table, name in ("summary", "h2[weight]"), ("breeding_values", "A1"):
        first, second = (own.tables[table].set_index(own.tables[table].columns[0]).loc[name] for own in (few, many))
        assert abs(first["mean"] - second["mean"]) < 4 * np.hypot(first["mcse"], second["mcse"])
    assert len(many.run["criteria_by_chain"]) == 8


class Accelerator:
    platform, process_index = "gpu", 0

    def __init__(self, room):
        self.memory_stats = lambda: {"bytes_limit": room}


def test_chains_suit_the_device_and_its_memory(tmp_path):
    problem = read_problem(write_example("growth", tmp_path), chains=64)
    needs = memory_needs(problem, "float32")
    assert [placement.default_chains(problem, own) for own in (jax.devices("cpu"), [Accelerator(0)] * 3)] == [4, 258]
    widths = [
        placement.place(problem, "float32", [Accelerator(1.001 * needs.device(64, k))]).width for k in (64, 40, 1)
    ]
    assert widths == [64, 32, 1]
    with pytest.raises(jaxgen.InputError, match="on each device"):
        placement.place(problem, "float32", [Accelerator(needs.device(64, 0))])


def test_a_run_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    model = write_example("growth", tmp_path)
    assert "GB for 4 chains" in jaxgen.check(model)
    assert "and has 0.2 GB" in jaxgen.check(model, memory=0.2)
    with pytest.raises(jaxgen.InputError, match=r"needs about .* GB of memory, and has 0\.2 GB"):
        jaxgen.fit(model, memory=0.2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def lowered(model, **keys):
    problem = read_problem(model, **keys)
    chunk, start = chains.plan_chunk(problem, "float32"), Starts(problem).draw(np.random.default_rng(0))
    positions = jax.tree.map(lambda x: np.float32([x, x]), start)
    lanes = eqx.filter(chunk, False), np.zeros((2, 2), np.uint32), positions
    leaves, structure = jax.tree.flatten((chunk, Span.of(0, 10, 5), lanes))
    flat = jax.jit(lambda *leaves: jax.tree.leaves(chains.run_group(*jax.tree.unflatten(structure, leaves))))
    return jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves).mlir_module()


@pytest.mark.parametrize("name", [*EXAMPLES, "limits", "counts"])
def test_every_models_cycle_lowers_for_gpus_and_tpus_in_float32(name, tmp_path):
    text = lowered(write_example(name, tmp_path, scale=0.2) if name in EXAMPLES else cases.case(name).model())
    assert "f64" not in text
    assert "callback" not in text


def test_the_program_does_not_grow_with_the_data(tmp_path):
    small, large = (
        lowered(write_example("growth", tmp_path / str(scale), scale=scale)).count("\n") for scale in (3, 30)
    )
    assert large < 1.1 * small
