"""Choosing the devices of a run, and compiling code for them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from jaxgen.errors import InputError, suggest
from jaxgen.runtime.hardware import aimed_at

PRECISIONS = ("float32", "float64")
DEVICES = ("cpu", "gpu", "tpu")

# Unless it names another version, each option was measured with jax 0.10.2 on a CPU: try without it at 0.13.
_CPU_OPTIONS = {
    # Use vector instructions of 512 bits, where the processor has them.
    "xla_cpu_prefer_vector_width": 512,
    # Level 1 leaves scatters of several traits or lanes without vector instructions. Level 3 does the same to loops
    # that read a dynamic slice, which makes a product with packed genotypes twelve times slower.
    "xla_backend_optimization_level": 2,
    # The first pass would drop the barriers that `unfused` sets. The second makes a kernel of every scalar that it
    # moves out of a loop. The third makes one kernel of a loop over a dozen records, and fails on any barrier in it.
    "xla_disable_hlo_passes": "cse_barrier_expander,while-loop-invariant-code-motion,small-while-loop-hoisting",
    # With YNNPACK's fusions, a loop's memory grows until the loop returns. Seen with jax 0.12.2 on one core: try
    # without this option at 0.13.
    "xla_cpu_experimental_ynn_fusion_type": "",
}

# XLA sums in a tree, which keeps a long sum's digits but is not vectorised. Without that pass, a cycle of 24,000
# records compiles and runs a tenth faster. Measured with jax 0.10.2 on a CPU: try with the pass at 0.13.
_PASS_FOR_LONG_SUMS = "tree_reduction_rewriter"

# These options serve to make a chunk of cycles one CUDA graph. The first two were measured with jax 0.11.2 on a GPU:
# try without each at 0.13.
_GPU_OPTIONS = {
    # With the loops inside the graph, the host never waits to learn whether a loop goes on.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    # No sequence of kernels is too short to go into a graph.
    "xla_gpu_graph_min_graph_size": 1,
    # After this pass, some copies of slices are made outside the graph. Seen in compiling with jax 0.12.2.
    "xla_disable_hlo_passes": "dynamic-slice-annotator",
}

_LEAST_SECONDS_WORTH_CACHING = 0.1


def choose_devices(kind: str | None, precision: str) -> list[Any]:
    """The devices of this kind in all processes, or JAX's default devices if no kind is asked for."""
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. Choose float32 or float64.")
    if kind is not None and kind not in DEVICES:
        raise InputError(f"There is no kind of device '{kind}'. {suggest(kind, DEVICES)}")
    try:
        devices = jax.devices(kind)
    except RuntimeError:
        extra = "tpu" if kind == "tpu" else "cuda"
        raise InputError(f"JAX finds no {kind} here. Install jaxgen's '{extra}' extra, or choose the cpu.") from None
    if devices[0].platform == "tpu" and precision == "float64":
        raise InputError("A TPU has no float64. Use float32, or choose the cpu.")
    return devices


def choose_device(kind: str | None, precision: str) -> Any:
    """The first device of this kind that belongs to this process."""
    return next(device for device in choose_devices(kind, precision) if device.process_index == jax.process_index())


def compiler_options(platform: str, has_long_sums: bool = True) -> dict[str, Any]:
    """XLA's options for code that runs on this kind of device."""
    if platform != "cpu":
        return _GPU_OPTIONS if platform == "gpu" else {}
    if has_long_sums:
        return _CPU_OPTIONS
    return _CPU_OPTIONS | {"xla_disable_hlo_passes": f"{_CPU_OPTIONS['xla_disable_hlo_passes']},{_PASS_FOR_LONG_SUMS}"}


def jitted(function: Callable[..., Any], platform: str, has_long_sums: bool = True, **options: Any) -> Any:
    """The function under `jax.jit`, traced and compiled for this kind of device. `options` go to `jax.jit`."""
    for_compiler = compiler_options(platform, has_long_sums)
    return jax.jit(aimed_at(platform, function), compiler_options=for_compiler, **options)


compiled = cache(jitted)
"""Like `jitted`, but the same arguments give the same object, whose compiled code is then reused."""


def cache_folder() -> Path:
    return Path(platformdirs.user_cache_dir("jaxgen"))


def keep_compiled_code() -> None:
    """Turn on JAX's cache of compiled code on disk, unless the user has set one up or turned it off."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS_WORTH_CACHING)
    # JAX decides once, at its first compilation, whether it has a cache: https://github.com/jax-ml/jax/issues/25768.
    compilation_cache.reset_cache()
