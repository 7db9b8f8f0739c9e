"""Where and how the arrays live, and how code for them is compiled."""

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

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # compiles a fifth faster, and runs as fast
    # The first would drop `optimization_barrier`s, and the second makes a kernel of every scalar that it hoists.
    "xla_disable_hlo_passes": "cse_barrier_expander,while-loop-invariant-code-motion",
    # With these fusions, jax 0.12.2 on one core lets a loop's memory grow until the loop returns.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# At level 1, a scatter of several lanes stays a masked loop, which is many times slower.
_CPU_LANES_OPTIONS = _CPU_OPTIONS | {"xla_backend_optimization_level": 3}
_GPU_OPTIONS = {
    # With its loops, a chunk is one CUDA graph, and the host never waits to learn whether a loop goes on.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}


def choose_devices(kind: str | None, precision: str) -> list[Any]:
    """JAX's default devices or those of the kind asked for, in all processes."""
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. Choose float32 or float64.")
    if kind is not None and kind not in DEVICES:
        raise InputError(f"There is no kind of device '{kind}'. {suggest(kind, DEVICES)}")
    try:
        found = jax.devices(kind)
    except RuntimeError:
        extra = "tpu" if kind == "tpu" else "cuda"
        raise InputError(f"JAX finds no {kind} here. Install jaxgen's '{extra}' extra, or choose the cpu.") from None
    if found[0].platform == "tpu" and precision == "float64":
        raise InputError("A TPU has no float64. Use float32, or choose the cpu.")
    return found


def choose_device(kind: str | None, precision: str) -> Any:
    """This process's first."""
    return next(own for own in choose_devices(kind, precision) if own.process_index == jax.process_index())


def compiler_options(platform: str, lanes: int = 1) -> dict[str, Any]:
    return {"cpu": _CPU_OPTIONS if lanes == 1 else _CPU_LANES_OPTIONS, "gpu": _GPU_OPTIONS}.get(platform, {})


def jitted(function: Callable[..., Any], platform: str, lanes: int = 1, **options: Any) -> Any:
    return jax.jit(aimed_at(platform, function), compiler_options=compiler_options(platform, lanes), **options)


compiled = cache(jitted)


def cache_folder() -> Path:
    return Path(platformdirs.user_cache_dir("jaxgen"))


def keep_compiled_code() -> None:
    """Turn on JAX's compilation cache, unless the user has set one up or turned it off."""
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.config.values["jax_enable_compilation_cache"]:
        folder = cache_folder()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.reset_cache()  # JAX decides once, at its first compilation, whether it has a cache
