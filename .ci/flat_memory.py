"""A fit that is twenty times longer must take no more memory: flat_memory.py MODEL"""

import resource
import sys
import warnings

import jax

import jaxgen

MOST_GROWTH = 1.2

warnings.simplefilter("ignore", jaxgen.ConvergenceWarning)
peaks = []
for cycles in 1_000, 20_000:
    jaxgen.fit(sys.argv[1], chains=1, warmup=0, cycles=cycles, quiet=True)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
short_peak, long_peak = peaks
print(f"jax {jax.__version__}: {short_peak} MB, then {long_peak} MB")
sys.exit(long_peak > MOST_GROWTH * short_peak)
