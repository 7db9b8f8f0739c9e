"""Pedigrees against the tabular method: inbreeding, A⁻¹ and pruning. And how a bad one is reported."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import jaxgen
from jaxgen.io.pedigree import inbreeding
from jaxgen.io.pedigree.pedigree import read_pedigree
from jaxgen.linalg.colouring import colour
from jaxgen.problem.problem import read_problem
from jaxgen.relationships.pedigree.pruning import prune
from jaxgen.runtime import numba_loops
from jaxgen.simulation.herdbook import breed
from jaxgen.spec.values import PedigreeSource, Source
from tests import dense


@st.composite
def pedigrees(draw):
    """Pedigrees in any order and either form, with selfing, repeated rows and parents that have no row."""
    second_parent = draw(st.sampled_from(["dam", "mgs"]))
    possible_parents = ["", "", "x", "y"]
    rows = []
    for number in range(draw(st.integers(1, 14))):
        animal = f"a{number}"
        rows.append((animal, draw(st.sampled_from(possible_parents)), draw(st.sampled_from(possible_parents))))
        possible_parents.append(animal)
    return pd.DataFrame(draw(st.permutations(rows + rows[:1])), columns=["id", "sire", second_parent])


def read_bisexual(table):
    return read_pedigree(PedigreeSource(path=table, allow=["both_sexes"]))


@given(pedigrees())
def test_inbreeding_is_the_tabular_methods(table):
    pedigree = read_bisexual(table)
    relationships = dense.relationships(table)
    assert sorted(pedigree.ids) == sorted(relationships.index)
    diagonal = np.diag(relationships.loc[pedigree.ids, pedigree.ids])
    np.testing.assert_allclose(1 + pedigree.inbreeding, diagonal, atol=1e-12)


@settings(max_examples=60)
@given(pedigrees(), st.data())
def test_pruning_and_completing_give_back_all_relationships(table, data):
    pedigree = read_bisexual(table)
    recorded = data.draw(st.lists(st.integers(0, len(pedigree) - 1), min_size=1, max_size=4, unique=True))
    inheritance, completion = prune(pedigree, np.array(recorded))
    assert completion.held[: len(recorded)].tolist() == recorded

    # Each row is one standard normal's effect on all animals: first the held levels' normals, then the waves'.
    held_count = inheritance.size
    wave_count, slot_count = completion.waves.animal.shape
    normals = np.eye(held_count + wave_count * slot_count)
    noise_by_wave = normals[:, held_count:].reshape(-1, wave_count, slot_count).swapaxes(0, 1)
    root = np.zeros((len(normals), len(pedigree) + 1))
    root[:, completion.held] = normals[:, :held_count] @ np.linalg.inv(inheritance.whitening().toarray()).T
    for animal, sources, weights, deviation, noise in zip(*completion.waves, noise_by_wave, strict=True):
        root[:, animal] = (root[:, sources] * weights).sum(axis=1) + deviation * noise
    expected = dense.relationships(table).loc[pedigree.ids, pedigree.ids]
    np.testing.assert_allclose((root.T @ root)[:-1, :-1], expected, atol=1e-12)


@settings(max_examples=60)
@given(pedigrees())
def test_the_passes_over_a_pedigree_agree_with_its_dense_relationships(table):
    pedigree = read_bisexual(table)
    inheritance = prune(pedigree, np.arange(len(pedigree)))[0]
    relationships = dense.relationships(table).loc[pedigree.ids, pedigree.ids].to_numpy()
    inverse = np.linalg.inv(relationships)
    np.testing.assert_allclose(inheritance.as_sparse().toarray(), inverse, atol=1e-7)
    np.testing.assert_allclose(inheritance.diagonal(), np.diag(inverse))
    np.testing.assert_allclose(inheritance.times_on_host(relationships), np.eye(len(pedigree)), atol=1e-9)
    root = inheritance.passed_down(np.diag(inheritance.deviation))
    np.testing.assert_allclose(root.T @ root, relationships, atol=1e-12)


@given(st.integers(1, 30), st.integers(0, 1000))
def test_no_tile_holds_two_levels_that_conflict(size, seed):
    links = sparse.random_array((size, size), density=0.2, rng=np.random.default_rng(seed))
    tile = colour((links + links.T).tocsr(), np.ones(size))
    share_a_tile = tile[links.row] == tile[links.col]
    assert not share_a_tile[links.row != links.col].any()


@pytest.mark.parametrize("cores", [1, 3])
def test_the_compiled_passes_agree_with_the_plain_ones(monkeypatch, cores):
    monkeypatch.setattr(inbreeding, "cores", lambda: cores)
    table = breed(np.random.default_rng(0), births=40, years=6, herds=1, sires=4).table()
    monkeypatch.setattr(numba_loops, "_WORTH_COMPILING", 0)
    expected = np.diag(dense.relationships(table).loc[table["id"], table["id"]]) - 1
    assert expected.max() > 0.1
    np.testing.assert_allclose(read_pedigree(Source(path=table)).inbreeding, expected, atol=1e-12)


def test_columns_go_by_name_and_zero_is_unknown():
    pedigree = read_pedigree(
        Source(path={"Mother": [0, 0, 2], "note": ["x", "y", "z"], "FATHER": [0, ".", 1], "Animal": [1, 2, 3]})
    )
    assert pedigree.ids.tolist() == ["1", "2", "3"]
    assert pedigree.parents.tolist() == [[-1, -1, 0], [-1, -1, 1]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "a,b, b,c, c,,a d,a,",
            r"line 2: a is its own ancestor: a \(line 2\) descends from b \(line 3\) descends from c",
        ),
        ("a,a,", "a is its own ancestor"),
        ("a,s,d b,, a,s,", "line 4: a has parents s and unknown here, but s and d on line 2"),
        ("a,, ,a,", "line 3: the animal has parents but no ID"),
        ("a,, 007,, b,7,", "line 4: '7' in column 'sire' has no row, but '007' has"),
        ("a,-999, b,-999,", "line 2: '-999' .* a code for an unknown parent"),
        ("A,, c,,", "data frame, row 1: 'a' in column 'id' is not in .*pedigree.csv, though 'A' is.*\n.*row 2: 'b'"),
    ],
)
def test_a_bad_pedigree_is_reported_with_its_ids(tmp_path, rows, message):
    (tmp_path / "pedigree.csv").write_text("\n".join(["id,sire,dam", *rows.split()]))
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check("y ~ animal(id)", data={"id": ["a", "b"], "y": [1, 2]}, pedigree=tmp_path / "pedigree.csv")


def test_recorded_animals_without_a_row_can_be_founders():
    pedigree = {"id": ["a1", "a2"], "sire": ["", "a1"], "dam": ["", "d1"]}
    with_rows = {"id": ["a1", "a2", "a3", "d2"], "sire": ["", "a1", "", ""], "dam": ["", "d1", "", ""]}
    data = {"id": ["a1", "a2", "a3", "a4"], "dam": ["0", "d1", "d2", "d3"], "y": [1, 2, 4, None]}
    formula = "y ~ animal(id) + maternal(dam)"

    def relationships(pedigree):
        (term,) = read_problem(formula, False, data=data, pedigree=pedigree).terms
        named = term.held < len(term.levels)
        ids = term.levels[term.held[named]]
        matrix = np.linalg.inv(term.arrays.precision.as_sparse().toarray())[np.ix_(named, named)]
        return pd.DataFrame(matrix, ids, ids).sort_index().sort_index(axis=1)

    with pytest.raises(jaxgen.InputError, match=r"'a3' .* unlisted = \"founders\""):
        relationships(pedigree)
    founders = {"path": pedigree, "unlisted": "founders"}
    pd.testing.assert_frame_equal(relationships(founders), relationships(with_rows))

    data["id"][2] = "A1"
    with pytest.raises(jaxgen.InputError, match=r"'A1' .* has no row, but 'a1' has"):
        relationships(founders)


def test_a_pedigree_past_the_limit_of_depth_is_refused():
    line = np.arange(1, 20_000)
    with pytest.raises(jaxgen.InputError, match="5,000 generations"):
        read_pedigree(Source(path={"id": line, "sire": line - 1, "dam": line - 1}))


def test_forty_generations_of_selfing_stay_finite():
    line = np.arange(1, 41)
    rng = np.random.default_rng(0)
    data = {"id": np.repeat(line, 3), "y": rng.normal(size=120)}
    posterior = jaxgen.Posterior("y ~ animal(id)", data=data, pedigree={"id": line, "sire": line - 1, "dam": line - 1})

    def step(state, key):
        return posterior.cycle(key, state, posterior.design), None

    end, _ = jax.jit(lambda: jax.lax.scan(step, posterior.start(), jax.random.split(jax.random.key(0), 500)))()
    assert np.isfinite(posterior.log_density(end.position))
