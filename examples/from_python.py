"""Fit a model to data frames, and rank the animals."""

import numpy as np

import jaxgen
from jaxgen.simulation.linear import growth

example = growth(np.random.default_rng(1), scale=1)
formula = "weight ~ sex + linear(age) + (1 | herd:year) + animal(id)"
fit = jaxgen.fit(formula, data=example.data, pedigree=example.pedigree)
print(fit)
print(fit.breeding_values().nlargest(5, "mean"))
