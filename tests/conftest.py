import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
_MOST_MEMORY_MAPS = 35_000

# Compiled code stays out of the user's cache, and serves the next run of the tests.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / "compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")

# jaxlib 0.10 spreads a large batch of LAPACK calls over its threads and waits, so a few at once can hold them all.
os.environ.setdefault("PJRT_NPROC", "16")

# Several workers share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Tracing makes many lasting objects, and it is slow to look for garbage in them.
gc.set_threshold(200_000)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


def quick_only(values, *quick):
    """A test's parameters, of which all but the `quick` ones are left to the validation run."""
    assert set(quick) <= set(values)
    return [pytest.param(value, marks=() if value in quick else pytest.mark.validation) for value in values]


@pytest.fixture(autouse=True)
def _few_memory_maps():
    """Drop compiled code before it uses up the process's memory maps, of which Linux allows 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > _MOST_MEMORY_MAPS:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def model(tmp_path):
    """A copy of the stored model. It has a tuned step, a check and saved effects."""
    shutil.copytree(ROOT / "tests/stored/format-1/model", tmp_path, dirs_exist_ok=True)
    return tmp_path / "model.toml"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"the reference data are not in {SHARED}")
    return SHARED
