"""Metafounders: the forms of Γ, its estimate from genotypes, and its way through every command.

test_relationships.py holds A and H to their dense matrices.
"""

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.problem.problem import read_problem
from tests import cases, dense, genomes
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

FORMULA = "y ~ sex + animal(id)"
KNOWN = {"var[y.animal]": 2, "var[y.residual]": 3}
KEYS = {"columns": ["s", "d"], "kind": "metafounders"}
CASE = cases.case("metafounders")


def gamma_of(groups, pedigree=CASE.pedigree, data=CASE.data, **keys):
    (term,) = read_problem(FORMULA, data=data, pedigree=pedigree, groups=groups, known=KNOWN, **keys).terms
    return term.relationship.tables()["gamma"].pivot(index="id1", columns="id2", values="value")


def test_every_form_of_gamma_gives_the_same_matrix(tmp_path):
    shuffled = cases.GAMMA.loc[list("RPQ"), list("RPQ")]
    shuffled.to_csv(tmp_path / "square.csv")
    (tmp_path / "triplets.txt").write_text("row column value\nP P .7\nQ P .5\nR P .2\nQ Q .6\nR Q .3\nR R .9\nS S 1\n")
    for gamma in cases.GAMMA.values.tolist(), shuffled, shuffled.to_dict("list"), *tmp_path.iterdir():
        np.testing.assert_allclose(gamma_of(KEYS | {"gamma": gamma}), cases.GAMMA)


def test_rows_without_names_follow_negative_codes_from_minus_one():
    codes = {"P": "-1", "Q": "-2", "R": "-10"}
    parents = {
        role: CASE.pedigree[role].where(CASE.pedigree[role] != "", CASE.pedigree[role[0]].map(codes))
        for role in ("sire", "dam")
    }
    groups = {"negative": True, "kind": "metafounders", "gamma": cases.GAMMA.values}
    gamma = gamma_of(groups, CASE.pedigree.assign(**parents))
    np.testing.assert_allclose(gamma.loc[list(codes.values()), list(codes.values())], cases.GAMMA)


@pytest.mark.validation
def test_one_metafounder_changes_no_variance_difference_or_reliability():
    """Its A is (1 − γ/2) A + γ 11′, and the intercept takes up the second part. Some parents have no row."""
    pedigree = genomes.random_pedigree(np.random.default_rng(0))[3:]
    design = pedigree[["id"]].assign(sex=np.resize(["F", "M"], len(pedigree)))
    data = jaxgen.simulate(FORMULA, KNOWN, data=design, pedigree=pedigree).data
    plain, related = (
        jaxgen.solve(FORMULA, data=data, pedigree=pedigree, groups=groups, variances="reml", quiet=True)
        for groups in (None, {"kind": "metafounders", "gamma": 0.8})
    )
    pd.testing.assert_frame_equal(*(run.summary().drop("coef[y.intercept]") for run in (related, plain)), rtol=1e-4)
    for column in "mean", "reliability":
        np.testing.assert_allclose(related.breeding_values()[column], plain.breeding_values()[column], atol=1e-4)


def test_the_whitening_is_triangular_and_agrees_with_the_products():
    (term,) = read_problem(CASE.model()).terms
    inheritance = term.relationship.precision
    whitening = inheritance.whitening().toarray()
    oldest_first = np.concatenate(inheritance.waves())
    assert not np.triu(whitening[np.ix_(oldest_first, oldest_first)], 1).any()
    np.testing.assert_allclose(inheritance.whiten(np.eye(inheritance.size, dtype=np.float32)), whitening.T, atol=1e-5)
    levels = inheritance.with_ancestors(np.array([0]))
    assert not np.delete(whitening[levels], levels, axis=1).any()
    np.testing.assert_allclose(inheritance.among(levels).whitening().toarray(), whitening[np.ix_(levels, levels)])


def two_origins(size, markers):
    """A pedigree whose founders come from two populations, its genotypes, and the populations' allele frequencies."""
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng, size, generations=4, sires=size // 4).replace("0", "")
    pedigree["s"] = pedigree["d"] = np.where(pedigree.index < size, np.resize(["east", "west"], len(pedigree)), "")
    ancestral = rng.uniform(0.1, 0.9, markers)
    frequencies = pd.DataFrame(
        {"east": rng.beta(8 * ancestral, 8 - 8 * ancestral), "west": rng.beta(2 * ancestral, 2 - 2 * ancestral)}
    )
    dosages = {}
    for animal in pedigree.itertuples():
        chances = [dosages[parent] / 2 if parent else frequencies[animal.s] for parent in (animal.sire, animal.dam)]
        dosages[animal.id] = (rng.random((2, markers)) < np.array(chances)).sum(axis=0)
    dosages = pd.DataFrame(dosages, [f"snp{marker}" for marker in range(markers)], dtype=float)
    data = pedigree[["id"]].assign(sex=np.resize(["F", "M", "M"], len(pedigree)), y=rng.normal(50, 2, len(pedigree)))
    is_variable = dosages.iloc[:, 2 * size :].std(axis=1).to_numpy() > 0
    return pedigree, data, dosages.iloc[is_variable, 2 * size :], frequencies[is_variable]


def test_the_estimate_of_gamma_is_dense_least_squares_and_near_the_truth(tmp_path):
    pedigree, data, dosages, frequencies = two_origins(size=120, markers=2000)
    keys = {"genotypes": genomes.write_plink(tmp_path / "chip", dosages).path, "genomic": {"maf": 0}}
    gamma = gamma_of(KEYS, pedigree, data, **keys).to_numpy()

    ancestry = dense.group_shares(pedigree, ["s", "d"]).loc[dosages.columns, ["east", "west"]].to_numpy()
    weighted = np.linalg.solve(dense.relationships(pedigree).loc[dosages.columns, dosages.columns], ancestry)
    error_covariance = np.linalg.inv(ancestry.T @ weighted)
    estimates = dosages.to_numpy() @ weighted @ error_covariance / 2
    by_marker = 8 * np.einsum("ma,mb->mab", estimates - 0.5, estimates - 0.5)
    np.testing.assert_allclose(gamma, by_marker.mean(axis=0), rtol=1e-8)

    # The errors of 2p have the covariance 2p(1 − p)(F′A₂₂⁻¹F)⁻¹, and twice that adds to Γ.
    errors = by_marker - 8 * np.einsum("ma,mb->mab", frequencies - 0.5, frequencies - 0.5)
    bias = (4 * frequencies * (1 - frequencies)).to_numpy().mean() * error_covariance
    standard_errors = errors.std(axis=0) / np.sqrt(len(errors))
    assert (abs(errors.mean(axis=0) - bias) < bound(3) * standard_errors).all()

    # A twentieth of the genotypes, lost at random, leave it all but unchanged.
    gaps = dosages.mask(np.random.default_rng(0).random(dosages.shape) < 0.05)
    genomes.write_plink(tmp_path / "chip", gaps)
    assert (abs(gamma_of(KEYS, pedigree, data, **keys).to_numpy() - gamma) < standard_errors).all()


def test_an_estimate_is_shown_and_saved_and_serves_a_later_model_file(tmp_path):
    pedigree, data, dosages, _ = two_origins(size=16, markers=200)
    genomes.write_plink(tmp_path / "chip", dosages)
    pedigree.to_csv(tmp_path / "pedigree.csv", index=False)
    data.to_csv(tmp_path / "data.csv", index=False)
    text = f"""
        data = "data.csv"
        pedigree = "pedigree.csv"
        genotypes = "chip.bed"
        trait = "{FORMULA}"
        known = {{ "var[y.animal]" = 2, "var[y.residual]" = 3 }}
        [groups]
        columns = "s"
        kind = "metafounders"
    """
    model = tmp_path / "model.toml"
    model.write_text(text)
    estimated = jaxgen.solve(model, out=tmp_path / "run", quiet=True)
    gamma = jaxgen.load(tmp_path / "run").gamma()
    shown = jaxgen.check(model)
    assert f"west {gamma.loc['west', 'east']:6.3f} {gamma.loc['west', 'west']:6.3f}" in shown
    assert "the genotypes tell as much of east as" in shown

    model.write_text(text + 'gamma = "run/gamma.csv"')
    given = jaxgen.solve(model, quiet=True)
    pd.testing.assert_frame_equal(given.breeding_values(), estimated.breeding_values(), atol=1e-6)
    jaxgen.simulate(model, KNOWN, out=tmp_path / "simulated")
    assert "are as given" in jaxgen.check(tmp_path / "simulated/model.toml")


def test_a_run_does_not_resume_if_gamma_has_changed(tmp_path):
    options = {
        "data": CASE.data,
        "pedigree": CASE.pedigree,
        "known": KNOWN,
        "warmup": 20,
        "out": tmp_path,
        "quiet": True,
    }
    jaxgen.fit(FORMULA, groups=KEYS | {"gamma": cases.GAMMA}, cycles=20, **options)
    with pytest.raises(jaxgen.InputError, match="gamma changed since"):
        jaxgen.fit(FORMULA, groups=KEYS | {"gamma": cases.GAMMA / 2}, cycles=40, resume=True, **options)


@pytest.mark.parametrize(
    ("gamma", "message"),
    [
        (None, "Give 'gamma', or add 'genotypes'"),
        (0.5, "groups.gamma: it is 1 × 1, and the metafounders are P, Q, R"),
        ([[1, 0], [0]], "not square"),
        ([[1, "high"], [0, 1]], "groups.gamma: 'high' will not do"),
        (cases.GAMMA.iloc[:2, :2], "no row for R"),
        (np.triu(cases.GAMMA), "two values for P with Q"),
        (cases.GAMMA * 3, "P with itself is 2.1"),
        (np.full((3, 3), 0.5), "not positive definite"),
    ],
)
def test_a_bad_gamma_is_refused(gamma, message):
    with pytest.raises(jaxgen.InputError, match=message):
        gamma_of(KEYS | {"gamma": gamma})


def test_metafounders_that_cannot_be_estimated_or_are_missing_are_refused(tmp_path):
    pedigree, data, dosages, _ = two_origins(size=16, markers=200)
    chip = genomes.write_plink(tmp_path / "chip", dosages).path
    newcomer = pd.DataFrame({"id": ["new"], "sire": "", "dam": "", "s": "north", "d": "north"})
    for changed, genomic, message in [
        (pd.concat([pedigree, newcomer]), {}, "no genotyped animal descends from north. Join"),
        (pedigree.assign(s="bulls", d="cows"), {}, "does not tell cows from the other metafounders"),
        (pd.concat([pedigree, newcomer.assign(d="")]), {}, "row 65.*unknown parent without a metafounder"),
        (pedigree, {"tuning": True}, "genomic.tuning: metafounders"),
    ]:
        with pytest.raises(jaxgen.InputError, match=message):
            gamma_of(KEYS, changed, data, genotypes=chip, genomic=genomic)
