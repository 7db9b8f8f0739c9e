"""A fit that is twenty times longer must take no more memory: flat_memory.py MODEL"""

import resource
import sys
import warnings

import jax

import jaxgen

warnings.simplefilter("ignore", jaxgen.ConvergenceWarning)
peaks = []
for cycles in 1_000, 20_000:
    jaxgen.fit(sys.argv[1], chains=1, warmup=0, cycles=cycles, quiet=True)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
print(f"jax {jax.__version__}: {peaks[0]} MB, then {peaks[1]} MB")
sys.exit(peaks[1] > 1.2 * peaks[0])
