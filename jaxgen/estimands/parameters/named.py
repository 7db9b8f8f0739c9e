"""Values by the names that the summary gives its parameters."""

import numpy as np

NamedValues = dict[str, np.ndarray]
"""Parameters under their names in the summary, each as one value or as an array of draws."""
