"""The contract of a relationship: every kind against its dense matrix, in everything that a user can ask of it."""

import inspect
import pkgutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.problem.problem import read_problem
from jaxgen.relationships.interface import Relationship
from jaxgen.relationships.pedigree.fixed_groups import FixedGroupsRelationship
from jaxgen.simulation.effects import RandomEffects
from jaxgen.spec.registry import RELATIONSHIPS
from tests import cases, dense, genomes
from tests.conftest import quick_only
from tests.test_known_variances import assert_matches_dense_solve, bound
from tests.worlds import level_covariance

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

DRAWS = 3000


@dataclass
class Example:
    """A case in which the term of this `matrix` has the `relationships` given, by the labels of its levels.

    `without_groups` is what reliabilities are measured against, if that differs. With metafounders, they are measured
    against the relationships `about_common_level`.
    """

    case: cases.Case
    matrix: str
    relationships: pd.DataFrame
    without_groups: pd.DataFrame | None = None
    about_common_level: pd.DataFrame | None = None
    other_structures: dict = field(default_factory=dict)  # those of the case's other matrices

    @property
    def structures(self):
        return self.other_structures | {self.matrix: self.relationships}

    @property
    def variance(self):
        return self.case.typical(self.matrix).item()

    def terms(self, may_prune):
        with self.case.with_constants():
            problem = read_problem(self.case.model(known=True), may_prune)
        return [term for term in problem.terms if term.matrix.level == self.matrix]


def _with_one_term(term, matrix, component, column, **changes):
    base = cases.case("animal")
    return replace(
        base,
        formulas=[f"y ~ sex * x + {term}"],
        random={matrix: [(component, column, "")]},
        priors={matrix: "half_t", "residual": "half_t"},
        **changes,
    )


def _animal_model(**changes):
    return _with_one_term("animal(id)", "genetic", "y.animal", "id", **changes)


def independent():
    herds = ["h1", "h2", "h3"]
    case = _with_one_term("(1 | herd)", "herd", "y.herd", "herd", pedigree=None)
    return Example(case, "herd", pd.DataFrame(np.eye(3), herds, herds))


def pedigree():
    case = _animal_model()
    return Example(case, "genetic", dense.relationships(case.pedigree))


def groups():
    case = _animal_model(pedigree=cases.case("crosses").pedigree, top={"groups": ["s", "d"]})
    within_groups = dense.relationships(case.pedigree)
    shares = dense.group_shares(case.pedigree, ["s", "d"]).loc[within_groups.index]
    return Example(case, "genetic", within_groups + shares @ shares.T, within_groups)


def _without_common_level(case, relationships):
    """Those of the differences from the metafounders' mean, which weighs each by its genes in the records."""
    weights = dense.group_shares(case.pedigree, ["s", "d"]).loc[case.data["id"]].mean()
    differences = np.eye(len(relationships)) - weights.reindex(relationships.index, fill_value=0).to_numpy()
    return pd.DataFrame(
        differences @ relationships.to_numpy() @ differences.T, relationships.index, relationships.index
    )


def _example_with_metafounders(case, relationships):
    animals = case.pedigree["id"]
    about_common_level = _without_common_level(case, relationships).loc[animals, animals]
    return Example(case, "genetic", relationships.loc[animals, animals], about_common_level=about_common_level)


def metafounders():
    case = cases.with_metafounders(_animal_model())
    return _example_with_metafounders(case, dense.with_metafounders(case.pedigree, ["s", "d"], cases.GAMMA))


def genotyped_metafounders():
    case = cases.with_genotypes(cases.with_metafounders(_animal_model()), cases.GENOTYPED)
    by_pedigree = dense.with_metafounders(case.pedigree, ["s", "d"], cases.GAMMA)
    single_step = dense.single_step_with_metafounders(by_pedigree, cases.GAMMA, cases.dosages(cases.GENOTYPED))
    return _example_with_metafounders(case, single_step)


def breeds():
    """Both breeds and their segregation have the same variance."""
    case = _animal_model(pedigree=cases.case("crosses").pedigree, top={"breeds": ["A", "B"]})
    stated_shares = case.pedigree.set_index("id")["A"].dropna()
    return Example(case, "genetic", dense.multibreed(case.pedigree, stated_shares, np.ones(3))[0])


def given_inverse():
    ids = [*cases.RECORDED, "spare"]
    root = np.random.default_rng(0).normal(size=(len(ids), 20))
    relationships = pd.DataFrame(root @ root.T / 20, ids, ids)
    case = _animal_model(pedigree=None, sections={"genetic": {"relationships": relationships}})
    return Example(case, "genetic", relationships)


def given_dense():
    example = given_inverse()
    example.case = replace(example.case, constants=cases.AS_DENSE)
    return example


def single_step():
    case = cases.with_genotypes(_animal_model(), cases.GENOTYPED)
    by_pedigree = dense.relationships(case.pedigree)
    return Example(case, "genetic", dense.single_step(by_pedigree, cases.dosages(cases.GENOTYPED)))


def gblup():
    animals = [*cases.RECORDED, "spare"]
    case = cases.with_genotypes(_animal_model(pedigree=None), animals, polygenic=0.1)
    genomic = 0.9 * dense.marker_relationships(cases.dosages(animals)) + 0.1 * np.eye(len(animals))
    return Example(case, "genetic", genomic)


def single_step_by_markers():
    example = single_step()
    example.case = replace(example.case, constants=cases.BY_MARKERS)
    variances = dense.relationships(example.case.pedigree)
    variances.loc[cases.GENOTYPED, cases.GENOTYPED] = example.relationships
    example.without_groups = variances
    return example


def metafounders_by_markers():
    example = genotyped_metafounders()
    example.case = replace(example.case, constants=cases.BY_MARKERS)
    example.without_groups = metafounders().relationships
    example.without_groups.loc[cases.GENOTYPED, cases.GENOTYPED] = example.relationships
    return example


def gblup_by_markers():
    """G is singular, some genotypes are uncalled, and the last animal's are dropped."""
    animals = ["spare", *cases.RECORDED]
    dosages = cases.dosages(animals)
    dosages = dosages.mask(np.random.default_rng(0).random(dosages.shape) < 0.1)
    dosages.iloc[5:, -1] = np.nan
    case = cases.by_markers(_animal_model(pedigree=None), animals, call_rate=0.5)
    source = genomes.write_plink(Path(case.top["genotypes"]).with_name("uncalled"), dosages)
    genomic = pd.DataFrame(np.eye(len(animals)), animals, animals)
    genomic.iloc[:-1, :-1] = dense.marker_relationships(dosages.iloc[:, :-1])
    return Example(replace(case, top=case.top | {"genotypes": source.path}), "genetic", genomic)


def _autoregression(term, data, levels, rhos, by=""):
    top = {"known": {f"rho[y.{column}]": rho for column, rho in rhos.items()}}
    data = cases.case("animal").data.assign(**data)
    case = _with_one_term(term, "ar1", "y.ar1", ":".join(levels), data=data, pedigree=None, top=top)
    return Example(case, "ar1", dense.autoregression(levels, rhos, by))


def series():
    """Uneven gaps, and two records on each day."""
    days = [3, 5, 6, 10, 12.5, 30, 32]
    labels = [f"{day:g}" for day in days]
    return _autoregression("ar1(day)", {"day": labels * 2}, pd.DataFrame({"day": labels}), {"day": 0.7})


def fields():
    """Two trials of different shapes, with empty plots, a missing row and a negative correlation."""
    plots = [(row, column, "t1") for row in (1, 2, 4) for column in (1, 2, 3)]
    plots += [(row, column, "t2") for row in (7, 8) for column in (2, 3, 4, 5)]
    plots = pd.DataFrame(plots, columns=["row", "column", "trial"])
    recorded = plots.drop([1, 5, 12]).sample(frac=1, random_state=0).to_dict("list")
    return _autoregression("ar1(row, column, by = trial)", recorded, plots, {"row": 0.7, "column": -0.4}, "trial")


def _dominance(case, relationships, genetic):
    """The term needs breeding values beside it."""
    case = replace(
        case,
        formulas=["y ~ sex * x + dominance(id) + animal(id)"],
        random={"dominance": [("y.dominance", "id", "")]} | case.random,
        priors=case.priors | {"dominance": "half_t"},
    )
    return Example(case, "dominance", relationships, other_structures={"genetic": genetic})


def dominance():
    """With selfing, matings of relatives and unknown parents. Animal t has no record, but a full sib with one."""
    case = _animal_model()
    with_sib = pd.concat([case.pedigree, pd.DataFrame([["t", "d", "l"]], columns=case.pedigree.columns)])
    animals = [*cases.RECORDED, "t"]
    relationships = dense.dominance(with_sib).loc[animals, animals]
    return _dominance(replace(case, pedigree=with_sib), relationships, dense.relationships(with_sib))


def dominance_by_subclasses():
    """In three generations without inbreeding, the sparse form leaves nothing out."""
    case = cases.with_subclasses(_animal_model())
    relationships = dense.dominance(case.pedigree).loc[cases.RECORDED, cases.RECORDED]
    return _dominance(case, relationships, dense.relationships(case.pedigree))


def dominance_by_markers():
    example = gblup()
    dosages = cases.dosages(list(example.relationships))
    relationships = 0.9 * dense.marker_dominance(dosages) + 0.1 * np.eye(dosages.shape[1])
    return _dominance(example.case, relationships, example.relationships)


def single_step_dominance():
    example = single_step()
    animals = sorted({*cases.RECORDED, *cases.GENOTYPED})
    by_pedigree = dense.dominance(example.case.pedigree).loc[animals, animals]
    relationships = dense.single_step_dominance(by_pedigree, cases.dosages(cases.GENOTYPED))
    return _dominance(example.case, relationships, example.relationships)


EXAMPLES = [
    independent,
    pedigree,
    groups,
    metafounders,
    genotyped_metafounders,
    breeds,
    given_inverse,
    given_dense,
    single_step,
    gblup,
    single_step_by_markers,
    gblup_by_markers,
    metafounders_by_markers,
    series,
    fields,
    dominance,
    dominance_by_subclasses,
    dominance_by_markers,
    single_step_dominance,
]
SLOW = {
    single_step_by_markers,
    metafounders_by_markers,
    gblup_by_markers,
    series,
    dominance_by_markers,
    single_step_dominance,
}


@pytest.fixture(
    params=quick_only(EXAMPLES, *set(EXAMPLES) - SLOW),
    ids=lambda example: example.__name__,
)
def example(request):
    example = request.param()
    with example.case.with_constants():
        yield example


def assert_covariance(draws, expected):
    """Draws are a frame with a column for each level."""
    expected = expected.loc[draws.columns, draws.columns].to_numpy()
    errors = np.sqrt((expected**2 + np.outer(np.diag(expected), np.diag(expected))) / len(draws))
    observed = draws.to_numpy().T @ draws.to_numpy() / len(draws)
    assert np.abs((observed - expected) / errors).max() < bound(expected.size)


def by_label(term, held):
    """Values by held level in the last axis, for the named levels. Those that a term lacks are 0."""
    values = np.zeros((*held.shape[:-1], term.size))
    values[..., term.held] = held
    return values[..., : len(term.levels)]


def _descendants(kind):
    return {descendant for child in kind.__subclasses__() for descendant in (child, *_descendants(child))}


def _is_shipped_and_whole(kind):
    return kind.__module__.startswith("jaxgen.") and not inspect.isabstract(kind)


def test_every_shipped_relationship_is_held_to_the_contract():
    for entry in RELATIONSHIPS:
        pkgutil.resolve_name(entry.relationship)
    shipped = [example() for example in EXAMPLES]
    tested = {type(term.relationship) for example in shipped for term in example.terms(may_prune=True)}
    tested.add(FixedGroupsRelationship)  # whose A does not exist: test_groups.py holds it to Q as covariates
    assert tested == {kind for kind in _descendants(Relationship) if _is_shipped_and_whole(kind)}


def test_the_precision_is_the_inverse_on_the_device_and_on_the_host(example):
    total = 0
    for term in example.terms(may_prune=False):
        precision = term.relationship.precision
        identity = np.eye(precision.size)
        inverse = precision.times_on_host(identity)
        np.testing.assert_allclose(precision.times(jax.numpy.asarray(identity)), inverse, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(precision.quadratic_form(jax.numpy.asarray(identity)), inverse, rtol=1e-4, atol=1e-4)
        can_change_alone = np.isfinite(precision.diagonal())
        np.testing.assert_allclose(precision.diagonal()[can_change_alone], np.diag(inverse)[can_change_alone])
        if precision.as_sparse() is not None:
            np.testing.assert_allclose(precision.as_sparse().toarray(), inverse, atol=1e-9)
        total = total + by_label(term, by_label(term, level_covariance(term)).T)
    np.testing.assert_allclose(total, example.relationships.loc[term.levels, term.levels], atol=1e-8)


def test_variances_are_the_diagonal(example):
    terms = example.terms(may_prune=True)
    labels = terms[0].levels
    expected = example.relationships if example.without_groups is None else example.without_groups
    total = sum(term.relationship.variances()[: len(labels)] for term in terms)
    np.testing.assert_allclose(total, np.diag(expected.loc[labels, labels]))


def test_a_restriction_keeps_the_relationships_of_its_levels(example):
    for term in example.terms(may_prune=True):
        levels = np.array([[2, 0, 2]])
        expected = level_covariance(term)[levels.T, levels]
        restriction = term.relationship.restricted_to(levels)
        chosen = np.eye(restriction.size)[restriction.levels[0]]
        products = restriction.products(chosen, chosen)
        np.testing.assert_allclose(products / products[0, 0], expected / expected[0, 0], atol=1e-9)


def test_pruned_levels_are_drawn_back_with_their_relationships(example):
    rng = np.random.default_rng(0)
    total = 0
    for term in example.terms(may_prune=True):
        effects = term.relationship.draw(rng, DRAWS)
        if term.relationship.completion is not None:
            effects = term.relationship.completion(rng.standard_normal, jax.numpy.asarray(effects))
        total = total + np.asarray(effects)[:, : len(term.levels)]
    assert_covariance(pd.DataFrame(total, columns=term.levels), example.relationships)


def test_draws_of_the_inverse_have_it_as_their_covariance(example):
    for term in example.terms(may_prune=True):
        precision = term.relationship.precision
        draws = term.relationship.draw_of_inverse(np.random.default_rng(0), DRAWS)
        inverse = pd.DataFrame(precision.times_on_host(np.eye(precision.size)))
        assert_covariance(pd.DataFrame(draws).loc[:, np.diag(inverse) > 1e-9], inverse)


def test_simulated_effects_have_the_relationships(example):
    problem = read_problem(example.case.model(known=True), False)
    truth = {name: float(value) for name, value in problem.parameters(problem.parameters.template).items()}
    rng = np.random.default_rng(0)
    draws = [next(RandomEffects(problem, truth, rng).tables())[1].iloc[:, 0] for _ in range(DRAWS)]
    assert_covariance(pd.DataFrame(draws), example.variance * example.relationships)


def _effects(result):
    tables = [result.breeding_values().rename(columns={"id": "level"}), result.effects()]
    return pd.concat(tables).set_index(["component", "level"])


@pytest.mark.parametrize("has_factor", [True, False], ids=["factorised", "matrix-free"])
def test_solutions_and_their_errors_are_the_dense_ones(example, has_factor, monkeypatch):
    if not has_factor:
        monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    case = example.case
    model = dense.MixedModel(case, **example.structures)
    expected, _ = model.solve({matrix: case.typical(matrix) for matrix in case.orders})
    draws = 1000
    solution = jaxgen.solve(case.model(known=True), draws=draws, quiet=True)
    effects = _effects(solution).loc[expected.index]
    np.testing.assert_allclose(effects["mean"], expected["mean"], atol=1e-6)

    is_exact = solution.run["standard_errors"] == "exact"
    assert has_factor or not is_exact
    tolerance = 1e-6 if is_exact else bound(len(expected)) / np.sqrt(2 * draws)
    np.testing.assert_allclose(effects["sd"], expected["sd"], rtol=tolerance)
    if is_exact and example.about_common_level is not None:
        # The intercept takes up the common level, so the differences from it have a model of their own.
        model = dense.MixedModel(case, genetic=example.about_common_level)
        errors = model.solve({matrix: case.typical(matrix) for matrix in case.orders})[0]["sd"]
        prior_variances = example.variance * np.diag(example.about_common_level)
        np.testing.assert_allclose(effects["reliability"], 1 - errors**2 / prior_variances, atol=1e-6)
    elif is_exact and example.matrix == "genetic" and example.without_groups is None:
        prior_variances = example.variance * np.diag(example.relationships)
        np.testing.assert_allclose(effects["reliability"], 1 - expected["sd"] ** 2 / prior_variances, atol=1e-6)


@pytest.mark.validation
def test_a_resumed_fit_is_the_unbroken_one_and_samples_the_dense_posterior(example, tmp_path):
    case = example.case
    options = {"save": list(example.structures), "thin": 1, "warmup": 200, "quiet": True}
    unbroken = jaxgen.fit(case.model(known=True), cycles=4000, **options)
    assert_matches_dense_solve(unbroken, case, **example.structures)

    jaxgen.fit(case.model(known=True), cycles=1000, out=tmp_path, **options)
    resumed = jaxgen.fit(case.model(known=True), cycles=4000, out=tmp_path, resume=True, **options)
    (component,) = case.orders[example.matrix]
    np.testing.assert_array_equal(resumed.posterior[component], unbroken.posterior[component])


def test_a_run_resumes_if_its_genotypes_have_moved_but_not_if_they_have_changed(tmp_path):
    model = single_step().case.model(known=True)
    options = {"save": ["genetic"], "thin": 1, "warmup": 200, "quiet": True, "out": tmp_path / "run"}
    jaxgen.fit(model, cycles=100, **options)
    dosages = cases.dosages(cases.GENOTYPED)
    moved = genomes.write_plink(tmp_path / "moved", dosages)
    assert jaxgen.fit(model, genotypes=moved.path, cycles=200, resume=True, **options).run["cycles"] == 200

    dosages.iloc[0, 0] = (dosages.iloc[0, 0] + 1) % 3
    genomes.write_plink(tmp_path / "moved", dosages)
    with pytest.raises(jaxgen.InputError, match="the genotypes changed since"):
        jaxgen.fit(model, genotypes=moved.path, cycles=300, resume=True, **options)
