"""A GPU against the CPU of the same machine. `pytest -m gpu` runs these, and the tests that any device must pass."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from jaxgen.mcmc.chains.chains import Chains, plan_sampler
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.problem.problem import read_problem
from jaxgen.runtime import devices
from jaxgen.runtime.hardware import aimed_at
from jaxgen.simulation.examples import write_example
from tests import cases
from tests.conftest import quick_only

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")]
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")
MODELS = ["animal", "maternal", "singles", "binary", "limits", "counts", "crosses", "recursive", "infected", "uniform"]
CHAINS = 16
CYCLES = 2


def as_on_a_gpu(function, platform, lanes=1, has_long_sums=True, **options):
    return jax.jit(aimed_at("gpu", function), compiler_options=devices.compiler_options("cpu"), **options)


def first_cycles(problem, placement, sampler):
    chains = Chains([problem], placement, [sampler])
    chains.compile()
    return np.hstack([progress.trace for (progress,) in chains.advance(CYCLES)])


@pytest.mark.parametrize("name", MODELS if jax.default_backend() == "gpu" else quick_only(MODELS, "limits"))
def test_chains_side_by_side_take_the_steps_of_one_chain_on_a_cpu(name, monkeypatch):
    """Without a GPU, the CPU runs the GPU's form of the program."""
    problem = read_problem(cases.case(name).model(), chains=CHAINS)
    one_by_one = Placement("float32", (jax.devices("cpu")[0],))
    side_by_side = Placement("float32", (jax.devices()[0],), slots=CHAINS)
    sampler = plan_sampler(problem, side_by_side)
    alone = first_cycles(problem, one_by_one, sampler)
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(devices, "compiled", as_on_a_gpu)
    together = first_cycles(problem, side_by_side, sampler)
    # Rounding may turn one of a chain's many Metropolis decisions, after which it takes another path.
    chain_agrees = np.isclose(together, alone, atol=2e-3, rtol=2e-3).all(axis=(1, 2))
    assert chain_agrees.sum() >= CHAINS - 1


def assert_agree(first, second):
    for table in "summary", "breeding_values":
        one, other = first.tables[table], second.tables[table]
        z = ((one["mean"] - other["mean"]) / np.hypot(one["mcse"], other["mcse"])).dropna()
        # An effect's error rests on two batches of each of four chains at least.
        distribution = stats.norm if table == "summary" else stats.t(7)
        assert z.abs().max() < distribution.isf(1e-4 / (2 * len(z)))


@needs_gpu
@pytest.mark.parametrize(("name", "precision"), [("growth", "float32"), ("growth", "float64"), ("ease", "float32")])
def test_a_default_fit_converges_to_the_cpus_posterior(name, precision, tmp_path):
    model = write_example(name, tmp_path, scale=0.3)
    on_gpu, on_cpu = (jaxgen.fit(model, device=kind, precision=precision, quiet=True) for kind in ("gpu", "cpu"))
    assert on_gpu.converged
    assert on_gpu.run["device"] == "gpu"
    assert on_gpu.run["chains"] == 256
    assert_agree(on_gpu, on_cpu)


@needs_gpu
def test_a_checkpoint_moves_between_a_gpu_and_a_cpu(tmp_path):
    model = cases.case("animal").model()
    options = {"chains": 40, "warmup": 100, "quiet": True}
    for kind, cycles in ("gpu", 100), ("cpu", 200), ("gpu", 300):
        moved = jaxgen.fit(model, out=tmp_path, resume=True, device=kind, cycles=cycles, **options)
    assert_agree(moved, jaxgen.fit(model, device="cpu", cycles=300, seed=2, **options))


@needs_gpu
def test_reml_is_the_cpus(tmp_path):
    model = write_example("growth", tmp_path, scale=0.3)
    on_gpu, on_cpu = (jaxgen.solve(model, variances="reml", device=kind, quiet=True) for kind in ("gpu", "cpu"))
    np.testing.assert_allclose(on_gpu.summary()["estimate"], on_cpu.summary()["estimate"], rtol=1e-5)
