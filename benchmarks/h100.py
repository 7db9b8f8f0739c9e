"""Compile a model's sampler for an H100, with no GPU, and say what a chunk would launch. It needs the `h100` extra."""

import argparse
import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.hlo import Program
from jaxgen.errors import InputError
from jaxgen.mcmc.chains import programs
from jaxgen.mcmc.chains.chains import empty_moments, plan_sampler
from jaxgen.mcmc.chains.chunk import Group, Lanes
from jaxgen.mcmc.chains.placement import Placement, arrange_lanes, default_chains
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.mcmc.start import Starts
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.runtime import devices, transfer

_H100_SXM = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
    "driver_version": '"13.0.0"',  # loops are captured from 12.3 on
    "runtime_version": '"13.0.0"',
}


class Compiled(NamedTuple):
    """What a compiled chunk costs. `kernels` and `bytes` are of one cycle.

    `outside` lists what a chunk does outside its command buffers.
    """

    chains: int
    kernels: int
    bytes: int
    memory: int
    command_buffers: int
    outside: list[str]
    text: str


def absent_h100() -> Any:
    """A device that XLA's CUDA compiler can compile for, and that nothing can run on."""
    facts = " ".join(f"{name}: {value}" for name, value in _H100_SXM.items())
    versions = "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    name = 'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"'
    target = f"{name} {versions} gpu_device_info {{ {facts} }}"
    jax.devices()  # loads the plugin
    return topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=target).devices[0]


def chunk_arguments(problem: Problem, placement: Placement) -> tuple[Any, ...]:
    """Arguments for a chunk, on the host, with the shapes that a run gives them."""
    sampler = plan_sampler(problem, placement)
    lanes = placement.lanes
    start = transfer.cast(Starts(problem).draw(np.random.default_rng(0)), placement.precision)
    positions = jax.tree.map(lambda x: np.broadcast_to(x[..., None], (*x.shape, lanes)), start)
    moments = empty_moments(sampler, start, superchain_count(problem.model.mcmc.chains), placement.slots)
    by_lane = Lanes(eqx.filter(sampler, False), np.zeros((2, lanes), np.uint32), np.ones(lanes, bool))
    return sampler, by_lane, Group(positions, moments)


def compile_for(device: Any, problem: Problem, precision: str) -> Compiled:
    """Compile a chunk of all the chains, side by side."""
    chains = problem.model.mcmc.chains
    slots, members, _ = arrange_lanes(chains, replicates=1, devices=1, lanes=chains + superchain_count(chains))
    placement = Placement(precision, (device,), slots, members)
    sharding = jax.sharding.SingleDeviceSharding(device)
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        chunk_arguments(problem, placement),
    )
    with tempfile.TemporaryDirectory() as dump, jax.enable_x64(precision == "float64"):
        lowered = programs.chunk(placement, *arguments)
        compiled = lowered.compile({"xla_dump_to": dump})
        (thunks,) = (file.read_text() for file in Path(dump).glob("*run_chunk.thunk_sequence_after_thunk_passes.txt"))
    if "No thunks" in thunks:
        raise RuntimeError("A loop's test computes nothing, which is unsafe in a CUDA graph. See `only_if`.")
    steps = re.findall(r"^\d+: k(\w+)", thunks, re.MULTILINE)
    memory = compiled.memory_analysis()
    text = compiled.as_text()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    cycle = Program(text).cycle()
    return Compiled(
        chains=chains,
        kernels=cycle.kernels,
        bytes=cycle.bytes,
        memory=held + memory.temp_size_in_bytes,
        command_buffers=thunks.count("kCommandBuffer"),
        outside=[step for step in steps if step != "CommandBuffer"],
        text=text,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("model", type=Path, help="a model file")
    parser.add_argument("--chains", type=int, help="by default, what a run on one GPU would take")
    parser.add_argument("--precision", choices=devices.PRECISIONS, default="float32")
    parser.add_argument("--hlo", type=Path, metavar="FILE", help="write the optimised program there")
    parser.add_argument("--check", action="store_true", help="fail unless a chunk is one command buffer")
    arguments = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # the libraries that only running needs may be absent
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)
    try:
        device = absent_h100()
    except (RuntimeError, NotImplementedError) as error:
        parser.error(f"""XLA's CUDA compiler is not there ({error}). Install it with: pip install ".[h100]" """)
    try:
        problem = read_problem(arguments.model, chains=arguments.chains)
    except InputError as error:
        parser.error(str(error))
    if "chains" not in problem.model.mcmc.model_fields_set:
        problem = problem.with_mcmc(chains=default_chains(problem, [device]))

    compiled = compile_for(device, problem, arguments.precision)
    if arguments.hlo:
        arguments.hlo.write_text(compiled.text)
    print(f"{arguments.model}, {compiled.chains} chains, compiled for an H100 by jax {jax.__version__} and not run")
    print(f"kernels a cycle      {compiled.kernels}")
    print(f"bytes a chain-cycle  {compiled.bytes / compiled.chains / 1e6:.2f} MB at most")
    print(f"memory               {compiled.memory / 1e6:.0f} MB")
    print(f"command buffers      {compiled.command_buffers}")
    print(f"outside them         {', '.join(compiled.outside) or 'nothing'}")
    sys.exit(arguments.check and (compiled.command_buffers != 1 or bool(compiled.outside)))


if __name__ == "__main__":
    main()
