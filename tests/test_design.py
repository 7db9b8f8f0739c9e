"""Imports point one way, and a new relationship needs nothing but its structure."""

import ast
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

import jaxgen
from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.model.precision import Precision
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.relationships.pedigree.pruning import keep_all
from tests import cases, dense
from tests.test_known_variances import assert_matches_dense_solve, run

PACKAGE = Path(jaxgen.__file__).parent
LAYERS = [
    "errors",
    "spec",
    "runtime",
    "linalg",
    "io",
    "distributions",
    "parameters",
    "families",
    "model",
    "moves",
    "records",
    "relationships",
    "design",
    "estimands",
    "problem",
    "mcmc",
    "mme",
    "results",
    "simulation",
    "studies",
    "blupf90",
    "commands",
]


def test_a_package_imports_only_from_those_before_it():
    for at, layer in enumerate(LAYERS):
        for file in (PACKAGE / layer).rglob("*.py"):
            nodes = [node for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
            used = {node.module.split(".")[1] for node in nodes if node.module.startswith("jaxgen.")}
            assert used <= set(LAYERS[: at + 1]), file


def test_only_the_registry_knows_the_poisson_module():
    knowing = {file.name for file in PACKAGE.rglob("*.py") if "poisson" in file.read_text("utf-8").lower()}
    assert knowing == {"poisson.py", "registry.py", "trait.py"}


class SingleStep(Precision):
    """H⁻¹ is A⁻¹ plus G⁻¹ − A₂₂⁻¹ among the genotyped (Aguilar et al. 2010)."""

    pedigree: Inheritance
    genotyped: Data
    correction: Data

    @property
    def size(self):
        return self.pedigree.size

    def times(self, effects):
        own = jnp.matmul(take(effects, self.genotyped), self.correction, precision="highest")
        return add_at(self.pedigree.times(effects), self.genotyped, own)

    def quadratic_form(self, effects):
        return jnp.matmul(effects, self.times(effects).T, precision="highest")

    def as_sparse(self):
        chosen = sparse.eye_array(self.size, format="csr")[self.genotyped]
        return self.pedigree.as_sparse() + chosen.T @ sparse.csr_array(self.correction) @ chosen


def test_single_step_genomic_evaluation_enters_as_one_more_structure(monkeypatch):
    case, genotyped = cases.case("animal"), list("achikmns")
    a, markers = dense.relationships(case.pedigree), np.random.default_rng(0).integers(-1, 2, (len(genotyped), 40))
    a22 = a.loc[genotyped, genotyped].to_numpy()
    g, ids = 0.9 * markers @ markers.T / 20 + 0.1 * a22, jaxgen.Posterior(case.model()).problem.population.pedigree.ids

    def with_markers(descent, recorded):
        pedigree, completion = keep_all(descent, recorded)
        levels = pd.Index(ids[completion.held]).get_indexer(genotyped)
        return SingleStep(pedigree, levels, np.linalg.inv(g) - np.linalg.inv(a22)), completion

    monkeypatch.setattr("jaxgen.design.random.prune", with_markers)
    regression = a[genotyped].to_numpy() @ np.linalg.inv(a22)
    assert_matches_dense_solve(run(case), case, genetic=a + regression @ (g - a22) @ regression.T)
