"""Codes for no value are never fitted, and honest records are never taken for them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxgen
from jaxgen.io.tables.strays import stray_faults
from jaxgen.io.tables.table import Column, TableOrigin
from jaxgen.problem.problem import read_problem
from jaxgen.results.description import describe
from tests.herdbooks import assert_read_alike, cured, lines_of, read, refusal, sound_tables

SEEDS = st.integers(0, 2**32)
DATA, PEDIGREE = sound_tables()
SOUND = read(DATA, PEDIGREE)


def strays(values, **keys):
    """The indices of the values that are refused as outliers or codes."""
    column = Column.from_values("y", TableOrigin("data", "row", np.arange(len(values))), pd.Series(values))
    return [row for fault in stray_faults(column, **keys) for row in fault.lines]


@pytest.mark.parametrize("roles", [["sire", "dam"], ["sire"], ["dam"]], ids="+".join)
@pytest.mark.parametrize("code", ["-1", "999", "na", "X", "#REF!", "?", "00000", "０", "9999999", "Unbekannt", "88888"])
def test_a_code_for_an_unknown_parent_is_refused_until_it_is_listed(code, roles):
    pedigree = PEDIGREE.replace({role: {"0": code} for role in roles})
    error = refusal(DATA, pedigree)
    assert f"row 1: '{code}' in column '{roles[0]}' looks like a code" in str(error)
    assert lines_of(error, roles[0]) == list(range(1, 31))
    assert_read_alike(read(DATA, cured(pedigree, error, "missing")), SOUND)


def test_a_code_that_looks_like_an_id_is_known_by_its_family():
    assert "both a sire and a dam" in str(refusal(DATA, PEDIGREE.replace("0", "UK100")))
    data, pedigree = sound_tables(births=100)
    assert "100 offspring, far more" in str(refusal(data, pedigree.replace({"dam": {"0": "UK100"}})))
    bulls = pedigree.rename(columns={"dam": "mgs"}).replace("0", "UK100")
    assert "both sire and grandsire" in str(refusal(data, bulls))


@settings(max_examples=15)
@given(SEEDS, st.sampled_from(["", "UK"]), st.sampled_from(["UK7", "77", "Goldwyn", "AI bull 1"]))
def test_popular_sires_and_founders_need_no_row(seed, prefix, name):
    data, pedigree = sound_tables(seed, prefix=prefix)
    popular = pedigree.copy()
    popular.loc[30::2, "sire"] = name
    assert f"that of '{name}', with 45 offspring" in describe(read(data, popular))
    calves = pedigree[30:]
    named_animals = {*calves["id"], *calves["sire"], *calves["dam"]}
    assert len(read(data, calves).population.pedigree) == len(named_animals)


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([0, 0.1, 1]), st.booleans())
def test_plants_that_cross_either_way_or_self_are_read_with_their_clones(seed, selfing, are_founders_listed):
    rng = np.random.default_rng(seed)
    generation = np.arange(120) // 20
    parents = 20 * (generation - 1) + rng.integers(20, size=(2, 120))
    is_selfed = rng.random(120) < selfing
    parents[1] = np.where(is_selfed, parents[0], parents[1])
    sire, dam = np.where(generation > 0, np.char.add("P", parents.astype(str)), "")
    pedigree = pd.DataFrame({"id": [f"P{plant}" for plant in range(120)], "sire": sire, "dam": dam})
    merit = np.repeat(rng.normal(100, 6, 100), 4)
    ramets = {"id": np.repeat(pedigree["id"][20:], 4).to_numpy(), "height": rng.normal(merit, 3).round()}
    problem = read(ramets, pedigree if are_founders_listed else pedigree[20:], "height ~ animal(id)")
    assert len(problem.records) == 400


@pytest.mark.parametrize("column", ["weight", "age"])
@pytest.mark.parametrize("code", ["-999", "-99", "9999", "99999", "999.9", "0", "-1", "-888", "1e9"])
def test_a_code_for_no_record_is_refused_until_it_is_dropped_or_kept(code, column):
    data = DATA.copy()
    data.loc[[4, 20, 33], column] = code
    error = refusal(data, PEDIGREE)
    assert f"row 5: '{code}' in column '{column}' stands apart" in str(error)
    assert lines_of(error) == [5, 21, 34]
    assert_read_alike(read(cured(data, error, "missing"), PEDIGREE), read(DATA.drop([4, 20, 33]), PEDIGREE))
    assert len(read(cured(data, error, "keep"), PEDIGREE).records) == len(DATA)


HONEST = {
    "t2": lambda rng, size: (250 + 20 * rng.standard_t(2, size)).round(1),
    "t4": lambda rng, size: (10 + rng.standard_t(4, size)).round(),
    "lognormal": lambda rng, size: rng.lognormal(3, 2, size).round(2),
    "counts": lambda rng, size: rng.poisson(rng.lognormal(1, 1.5, size)),
    "zeros": lambda rng, size: (rng.gamma(2, 10, size) * (rng.random(size) < 0.6)).round(1),
    "gain": lambda rng, size: rng.normal(2, 1, size).round(1),
    "capped": lambda rng, size: (300 + rng.exponential(200, size)).round().clip(max=999 if size > 1000 else None),
    "scores": lambda rng, size: rng.integers(1, 10, size),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_records_are_refused_less_than_once_in_a_hundred(name):
    rng = np.random.default_rng(0)
    refused = [bool(strays(HONEST[name](rng, size))) for size in (30, 300, 1500) for _ in range(100)]
    assert np.mean(refused) <= 0.01


@settings(max_examples=60)
@given(SEEDS, st.sampled_from(list(HONEST)), st.sampled_from([-9999, -99999, 9999999]), st.integers(1, 100))
def test_long_codes_are_found_among_any_honest_records(seed, name, code, count):
    values = HONEST[name](np.random.default_rng(seed), 300).astype(float)
    values[:count] = code
    assert strays(values) == list(range(count))


def test_many_records_in_another_unit_are_refused_and_can_be_allowed():
    data, pedigree = sound_tables(births=200)
    data.loc[:14, "weight"] = (data["weight"][:15].astype(float) * 1000).astype(str)
    error = refusal(data, pedigree)
    assert lines_of(error) == list(range(1, 16))
    assert len(read(cured(data, error, "allow"), pedigree).records) == len(data)


def test_zeros_are_honest_in_counts_in_a_covariate_of_one_class_and_as_a_limit():
    rng = np.random.default_rng(1)
    large = rng.poisson(200, 90) * (np.arange(90) % 9 > 0)
    assert read_problem("y ~ 1", family="poisson", data={"y": large}).records.response.min() == 0
    censored = {"y": large, "side": np.where(large == 0, "right", "")}
    assert read_problem("y ~ 1", censored="side", data=censored).records.censoring.sum() == 10
    ages_of_males = DATA["age"].where(DATA["sex"] == "M", "0")
    assert len(read(DATA.assign(age=ages_of_males), PEDIGREE).records) == 90


@pytest.mark.parametrize(("scores", "code"), [([0, 1], -999), ([0, 1], 9), ([1, 2, 3, 4], 99), ([1, 2, 3], -1)])
def test_a_code_is_no_category(scores, code):
    data = {"y": [code] * 3 + scores * 20}
    with pytest.raises(jaxgen.InputError, match=f"row 1: '{code}' in column 'y' stands apart"):
        read_problem("y ~ 1", family="ordinal", data=data)
    listed = read_problem("y ~ 1", family="ordinal", data=data, categories=[code, *scores])
    assert listed.records.categories[0][0] == str(code)


@pytest.mark.parametrize("column", ["herd", "age", "weight"])
@pytest.mark.parametrize("marker", ["NULL", "#N/A", "n/a", "NaN", "<NA>", "\\N", "?"])
def test_what_programs_write_for_no_value_is_missing(marker, column):
    data = DATA.copy()
    data.loc[[4, 20], column] = marker
    assert_read_alike(read(data, PEDIGREE), read(DATA.drop([4, 20]), PEDIGREE))


@pytest.mark.parametrize("term", ["factor(herd)", "(1 | herd)"])
@pytest.mark.parametrize(
    ("herds", "code"),
    [("a b c", "-999"), ("a b c", "0"), ("a b c", "#REF!"), ("a b c", "-"), ("1 2 3", "99"), ("2010 2011 2012", "0")],
)
def test_a_code_is_no_class(herds, code, term):
    data = DATA.assign(herd=[code] * 2 + np.resize(herds.split(), 88).tolist())
    formula = f"weight ~ {term} + animal(id)"
    error = refusal(data, PEDIGREE, formula)
    assert f"row 1: '{code}' in column 'herd' looks like a code" in str(error)
    assert len(read(cured(data, error, "missing"), PEDIGREE, formula).records) == 88
    assert len(read(cured(data, error, "keep"), PEDIGREE, formula).records) == 90


@pytest.mark.parametrize("labels", ["None low high", "0 low high", "+ - ±", "-1 0 1", "97 98 99", "K Na Mg", "A+ A- A"])
def test_honest_classes_stay(labels):
    data = DATA.assign(herd=np.resize(labels.split(), 90))
    formula = "weight ~ factor(herd) + (1 | herd) + animal(id)"
    assert sorted(read(data, PEDIGREE, formula).records.table["herd"].labels) == sorted(labels.split())


def test_a_marker_can_be_kept_as_a_class():
    data = {"path": DATA.replace("Hill", "NULL"), "keep": {"herd": ["NULL"]}}
    assert len(read(data, PEDIGREE).records) == 90


def test_a_covariate_is_read_only_where_its_trait_is_recorded():
    data = {"a": [1, None, 3, None, 2, None], "b": [None, 5, None, 9, None, 6], "t": [-999, 3.1, -999, 8.1, -999, 4]}
    assert "linear(t): a covariate, from 3.1 to 8.1" in jaxgen.check(jaxgen.Model("a ~ 1", "b ~ linear(t)", data=data))
