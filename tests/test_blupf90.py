"""Converting BLUPF90's parameter files: what the model file says, what is refused, and the reference files."""

import contextlib
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxgen
from jaxgen.blupf90.conversion import convert
from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.problem.problem import read_problem
from tests import dense
from tests.conftest import SHARED
from tests.running import command

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
REFERENCE_FILES = sorted([*SHARED.glob("data/blupf90/*/renum*"), *SHARED.glob("data/blupf90/var*/*[ls]1.txt")])

RAW = """\
COMBINE 8 2 3
DATAFILE
 records
SKIP_HEADER
 1
TRAITS
 4 5
FIELDS_PASSED TO OUTPUT

WEIGHT(S)

RESIDUAL_VARIANCE
 4 0
 0 2
EFFECT
 8 0 cross alpha  # herd by year
EFFECT
 0 6 cov
EFFECT
 1 1 cross alpha
RANDOM
 animal
OPTIONAL
 mat
FILE
 pedigree
REC_SEX
 2
(CO)VARIANCES
 8 1 2 0
 1 7 0 1
 2 0 6 1
 0 1 1 5
OPTION cat 3 0
OPTION missing -999
OPTION use_yams
"""

RENUMBERED = """\
DATAFILE
 records
NUMBER_OF_TRAITS
 1
NUMBER_OF_EFFECTS
 3
OBSERVATION(S)
 5
WEIGHT(S)

EFFECTS: POSITIONS_IN_DATAFILE NUMBER_OF_LEVELS TYPE_OF_EFFECT [EFFECT NESTED]
 2 2 cross
 1 8 cross
 6 8 cov 1
RANDOM_RESIDUAL VALUES
 1.0
RANDOM_GROUP
 2 3
RANDOM_TYPE
 add_an_upginb
FILE
 grouped
(CO)VARIANCES
 2 1
 1 3
OPTION hetres_int 2 2
OPTION se_covar_function r G_3_2_1_1/(G_2_2_1_1*G_3_3_1_1)**0.5
OPTION random_upg
OPTION missing -999
"""

TWO_GROUPS = """\
DATAFILE
 records
NUMBER_OF_TRAITS
 1
NUMBER_OF_EFFECTS
 3
OBSERVATION(S)
 6
WEIGHT(S)

EFFECTS:
 2 2 cross
 1 6 cross
 1 6 cross
RANDOM_RESIDUAL VALUES
 4
RANDOM_GROUP
 2
RANDOM_TYPE
 add_animal
FILE
 pedigree
(CO)VARIANCES
 2
RANDOM_GROUP
 3
RANDOM_TYPE
 user_file
FILE
 inverse
(CO)VARIANCES
 1
"""


def write_tables(folder):
    """The records have an animal, two classes, a score, a trait and a covariate."""
    rows = []
    for row in range(12):
        trait = -999 if row == 5 else row * 7 % 5
        rows.append(f"{3 + row % 4} {1 + row % 2} {1 + row // 6} {row % 4} {trait} 1.{row}")
    (folder / "records").write_text("\n".join(["1 1 1 1 1 1.5", *rows]))
    (folder / "pedigree").write_text("1 0 0\n2 0 0\n3 1 2\n4 1 2\n5 3 4\n6 3 2\n")
    (folder / "grouped").write_text("3 1 2 2000\n1 7 8 1000\n2 7 7 1000\n4 1 2 2000\n5 3 4 2000\n6 3 8 1333\n")
    (folder / "inverse").write_text("".join(f"{level} {level} 1.5\n" for level in range(1, 7)) + "3 4 -0.5\n")
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_tables(tmp_path)


def converted(folder, text, *flags):
    (folder / "renum.par").write_text(text)
    result = command("import", "renumf90", folder / "renum.par", *flags)
    assert result.exit_code == 0, result.stderr
    (folder / "model.toml").write_text(result.stdout, encoding="utf-8")
    return tomllib.loads(result.stdout), result.stderr


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def test_blupf90s_conventions_carry_over(folder):
    model, notes = converted(folder, RAW)
    assert [trait["formula"] for trait in model["trait"]] == [
        "y1 ~ factor(col2):factor(col3) + animal(id) + maternal(dam)",
        "y2 ~ 0 + linear(col6) + animal(id) + maternal(dam)",
    ]
    assert model["covariance"] == {
        "residual": {"zero": [["y1.residual", "y2.residual"]]},
        "genetic": {"zero": [["y1.animal", "y2.maternal"], ["y2.animal", "y1.maternal"]]},
    }
    assert all(word in notes for word in ("use_yams", "REC_SEX", "version 1.157", "OPTION cat 3 0"))
    assert [model["data"]["path"], model["pedigree"]["path"]] == [str(folder / "records"), str(folder / "pedigree")]

    known = converted(folder, RAW, "--known")[0]["covariance"]
    assert known["genetic"]["order"] == ["y1.animal", "y2.animal", "y1.maternal", "y2.maternal"]
    assert known["residual"]["known"] == [[1, 0], [0, 2]]
    assert known["genetic"]["known"][0] == [2, 0.5, 0.5, 0]
    description = jaxgen.check(folder / "model.toml")
    assert "y1: 9 records, 1 (3) < 2 (3) < 3 (3)" in description
    assert "y2: 11 records" in description


def test_a_renumbered_file_with_groups_and_a_random_regression(folder):
    model, _ = converted(folder, RENUMBERED)
    assert model["trait"] == [
        {"formula": "y1 ~ factor(col2) + animal(1 + linear(col6) | id)", "variance": "factor(col2)"}
    ]
    assert model["derived"] == {"r_blupf90": "cov[y1.animal,y1.animal.col6]/(var[y1.animal]*var[y1.animal.col6])**0.5"}
    assert "2 unknown-parent groups (7, 8)" in jaxgen.check(folder / "model.toml")


def test_a_function_names_only_parameters_that_the_model_has(folder):
    functions = "zero G_3_4_1_2+R_1_2+G_4_3_1_1", "absent G_1_1_1_1", "zero R_2_2"
    model, notes = converted(folder, RAW + "".join(f"OPTION se_covar_function {text}\n" for text in functions))
    assert model["derived"] == {
        "zero_blupf90": "0+0+cov[y1.animal,y1.maternal]",
        "zero_blupf90_line_39": "var[y2.residual]",
    }
    assert "Line 38, OPTION se_covar_function absent G_1_1_1_1: not carried over" in notes
    assert set(model["derived"]) <= set(read_problem(folder / "model.toml").parameters.names)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (RAW, " 0 2\n", " 0\n", "line 12: .*2 × 2 numbers"),
        (RAW, " 0 6 cov", " 6 cov", "line 17: .*2 whole numbers"),
        (RAW, " animal", " dominance", "line 21: .*'diagonal', 'animal' or 'sire'"),
        (RAW, " 0 6 cov", " 0 7 cov", "line 17: .*column 7 of records, which has 6"),
        (RAW, "OPTION use_yams", "OPTION use_yams\nDATAFIL", "line 37: 'DATAFIL' is not a keyword"),
        (RAW, " 0 6 cov", " 0 6 cov\nNESTED_IN\n 2 2 alpha", "line 19: 'NESTED_IN' is not a keyword"),
        (RAW, " 0 6 cov", " 0 6 cov\n 0 3 cov", "line 17: .*takes one line"),
        (RAW, " 0 6 cov", " 0 6 cov\n(CO)VARIANCES\n 1", "line 19: .*no meaning at this place"),
        (RAW, "8 0 cross alpha", "8 0 cross text", "line 15: .*'alpha' or 'numer'"),
        (RAW, "REC_SEX\n 2", "FILE\n grouped", "line 27: .*already given on line 25"),
        (RAW, "REC_SEX\n 2", "SNP_FILE\n markers", "line 27: .*There is no file .*markers"),
        (RAW, "REC_SEX\n 2", "INBREEDING\n self 4", "line 27: .*'no-inbreeding'"),
        (RAW, "REC_SEX\n 2", "RANDOM_REGRESSION\n legendre", "line 27: .*Only 'data'"),
        (RAW, " 0 1 1 5", " 0 1 1 0", "line 29: .*variance in row 4 is 0"),
        (RAW, " pedigree", " absent", "line 25: .*Cannot read"),
        (RAW, "OPTION use_yams", "OPTION missing -99", "line 36: .*Line 35 gives this option other values"),
        (RAW, "OPTION use_yams", "OPTION censored 1 0", "line 36: .*censored"),
        (RAW, "OPTION use_yams", "OPTION hetres_int 2 2", "line 36: .*renf90.dat"),
        (RAW, "OPTION use_yams", "OPTION residual 1", "line 36: .*three or more categories"),
        (RAW, "OPTION cat 3 0", "OPTION cat 2 0", "records, line 5: '3' in column 4 is not one of the categories"),
        (RAW, " 0 6 cov", " 5 6 cov", "records, line 7: '-999' in column 5 .*cannot be missing"),
        (RENUMBERED, "random_upg", "random_upg 2", "line 28: .*Remove the weight"),
        (RENUMBERED, "random_upg", "SNP_file markers", "line 28: .*There is no file .*markers"),
        (RENUMBERED, " 6 8 cov 1", " 6 0 cov 1", "line 14: .*0 levels.*none follows"),
        (RENUMBERED, " 2 2 cross", " 1 5 cross", "records, line 5: '6' .*5 levels that line 12"),
        (RENUMBERED, " 2 2 cross", " 6 2 cross", "records, line 1: '1.5' .*not a whole number"),
        (RENUMBERED, " 2 2 cross", " 2 2 cross 3", "line 12: .*Only a covariate can be nested"),
        (RENUMBERED, " 6 8 cov 1", " 1 8 cross", "line 14: .*same random term as line 13"),
        (RENUMBERED, " 6 8 cov 1", " 6 6 cov 1", "line 17: .*same number of levels"),
        (RENUMBERED, " 2 3\n", " 3 2\n", "line 17: .*consecutive"),
        (RENUMBERED, "add_an_upginb", "add_an_upg", "grouped, line 1: '2000' .*3 less the number of known parents"),
        (RENUMBERED, "add_an_upginb", "add_animal", "grouped, line 2: '7' .*parent without a row"),
        (RENUMBERED, "hetres_int 2 2", "hetres_pos 6\nOPTION hetres_pol 0.1", "line 27: .*no intercept"),
        (RENUMBERED, "OPTION missing", "OPTION fixed_var mean\nOPTION missing", "line 26: .*Known residual variances"),
        (TWO_GROUPS, "user_file\nFILE\n inverse", "add_animal\nFILE\n pedigree", "line 14: .*same random term"),
        (TWO_GROUPS, "user_file", "add_animal", "line 29: .*one pedigree"),
    ],
    ids=lambda value: {RAW: "raw", RENUMBERED: "renumbered", TWO_GROUPS: "two groups"}.get(value),
)
def test_a_bad_parameter_file_is_refused_at_its_line(folder, text, old, new, message):
    (folder / "bad.par").write_text(text)
    replace_in(folder / "bad.par", old, new)
    with pytest.raises(jaxgen.InputError, match=message):
        convert(folder / "bad.par")
    assert not list(folder.glob("*.csv"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" 0 1 1 5", " 0 1 3 5", "line 29: .*not symmetric: rows 3 and 4"),
        (" 4 0\n 0 2", " 4 3\n 3 2", "line 12: .*not positive definite"),
        ("(CO)VARIANCES\n", "GEN_INT\n", "line 21: .*not given, so it cannot be known"),
    ],
)
def test_a_known_matrix_must_be_whole_and_possible(folder, old, new, message):
    (folder / "renum.par").write_text(RAW.replace(old, new))
    assert "animal(id)" in convert(folder / "renum.par")[0]
    with pytest.raises(jaxgen.InputError, match=message):
        convert(folder / "renum.par", known=True)


@pytest.mark.parametrize(
    ("text", "table", "old", "new", "message"),
    [
        (RAW, "records", "4 2 1 1 2 1.1", "4 2 1 1 2", "needs column 6 of records, which has 5 on line 3"),
        (RAW, "records", "4 2 1 1 2 1.1", "4 2 1 1 2 NA", "line 3: 'NA' in column 6 is not a number"),
        (RAW, "records", "4 2 1 1 2 1.1", "4 NA 1 1 2 1.1", "line 3: 'NA' .*a level like any other to renumf90"),
        (RAW, "records", "4 2 1 1 2 1.1\n5 1 1", "4 1 11 1 2 1.1\n5 11 1", "line 1: .*On line 4 .*join into '111'"),
        (RAW, "pedigree", "1 0 0\n", f"1 0 0\n{'x' * 20}a 0 0\n{'x' * 20}b 0 0\n", "line 3: .*same 20 characters"),
        (RAW, "records", "4 2 1 1 2 1.1", "4 2 NULL 1 2 1.1", "line 3: 'NULL' .*a missing value to jaxgen"),
        (RAW, "pedigree", "6 3 2", "6 NA 2", "line 6: 'NA' .*Write 0 if it is unknown"),
        (RAW, "pedigree", "6 3 2", "6 3 2\n6 1 2", "line 7: '6' .*says otherwise"),
        (RAW, "pedigree", "3 1 2", "3 5 2", "line 3: '3' .*its own ancestor"),
        (TWO_GROUPS, "pedigree", "6 3 2", "6 3 2\n6 3 2", "line 7: '6' .*would add both"),
        (TWO_GROUPS, "pedigree", "6 3 2", "", "records, line 5: '6' .*would treat its effect as fixed"),
        (TWO_GROUPS, "inverse", "3 4 -0.5", "3 4 -0.5\n4 3 -0.5", "inverse, line 8: .*second entry"),
        (TWO_GROUPS, "inverse", "5 5 1.5\n", "", "records, line 4: '5' .*no entry on the diagonal"),
        (TWO_GROUPS, "inverse", "1 1", "\0\1\0\0" * 40, "line 29: .*binary file"),
        (TWO_GROUPS, "inverse", "1 1", "\0 1", "inverse, line 1: .*not a whole number"),
    ],
    ids=lambda value: {RAW: "raw", TWO_GROUPS: "two groups"}.get(value),
)
def test_a_table_that_blupf90_would_read_otherwise_is_refused(folder, text, table, old, new, message):
    (folder / "renum.par").write_text(text)
    replace_in(folder / table, old, new)
    with pytest.raises(jaxgen.InputError, match=message):
        convert(folder / "renum.par")


def test_a_pen_mates_genes_are_not_taken_for_a_dams(folder):
    pen_mates = [(3, 4), (4, 3), (5, 6)]
    rows = [f"{animal} 1 {mate} 1 {animal * repeat} 1.{repeat}" for repeat in (1, 2) for animal, mate in pen_mates]
    (folder / "records").write_text("\n".join(rows))
    (folder / "renum.par").write_text(RENUMBERED.replace(" 6 8 cov 1", " 3 8 cross"))
    with pytest.raises(jaxgen.InputError, match=r"line 14: .*Column 3 holds neither.*social"):
        convert(folder / "renum.par")


def test_a_term_that_is_given_twice_is_named(folder):
    model, notes = converted(folder, RAW.replace("EFFECT\n 0 6 cov", "EFFECT\n 0 6 cov\nEFFECT\n 6 6 cov"))
    assert "linear(col6) repeats line 17 in y2" in notes
    assert model["trait"][1]["formula"].count("col6") == 1

    twice = TWO_GROUPS.replace("add_animal", "diagonal").replace("user_file", "diagonal")
    model, notes = converted(folder, twice, "--known")
    assert model["trait"] == [{"formula": "y1 ~ factor(col2) + (1 | col1) + (1 | col1_2)"}]
    assert "the same random term as on line 13" in notes
    with pytest.raises(jaxgen.InputError, match=r"line 14: .*no data can tell their variances apart"):
        convert(folder / "renum.par")


def test_a_users_matrix_on_the_animals_is_no_permanent_environment(folder):
    converted(folder, TWO_GROUPS, "--known")
    estimates = jaxgen.solve(folder / "model.toml", draws=0, quiet=True).estimates()
    assert estimates["h2[y1]"] == pytest.approx(2 / 7)
    assert "repeatability[y1]" not in estimates


def test_a_forgotten_code_for_missing_is_still_caught(folder):
    rows = [f"{3 + row % 4} {1 + row % 2} 1 1 1 {-999 if row == 7 else 30 + row / 8}" for row in range(40)]
    (folder / "records").write_text("\n".join(rows))
    converted(folder, TWO_GROUPS, "--known")
    with pytest.raises(jaxgen.InputError, match="'-999' in column 'y1'"):
        jaxgen.check(folder / "model.toml")


def test_files_that_fortran_reads_are_read(folder):
    """They may have commas, exponents in D, padded levels, remarks at the ends of lines, and a comment in Latin-1."""
    plain = pd.read_csv(converted(folder, TWO_GROUPS)[0]["data"]["path"])
    replace_in(folder / "records", "4 2 1 1 2 1.1", "04, 2.0, 1, 1, 2, 0.11D1 doubtful")
    (folder / "renum.par").write_bytes(
        f"# pesée\r\n{TWO_GROUPS.replace(' 2 2 cross', ' 2 2 cross sex')}".encode("latin-1")
    )
    respelt = pd.read_csv(tomllib.loads(convert(folder / "renum.par")[0])["data"]["path"])
    pd.testing.assert_frame_equal(respelt, plain)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_labels_are_read_as_in_any_other_table(tmp_path, encoding):
    (tmp_path / "records").write_bytes("Šárka 1\ncœur 2\n".encode(encoding))
    table = TextTable(tmp_path / "records", KeywordBlock("DATAFILE", tmp_path / "renum.par", 1))
    assert table.text(1).tolist() == ["Šárka", "cœur"]


def test_a_new_table_replaces_no_file(folder):
    (folder / "renum.par.records.csv").write_text("mine")
    paths = [converted(folder, TWO_GROUPS)[0]["data"]["path"] for _ in range(2)]
    assert paths == [str(folder / "renum.par.records-2.csv")] * 2
    earlier = Path(paths[0]).read_text()

    replace_in(folder / "records", "1.1\n", "1.7\n")
    assert converted(folder, TWO_GROUPS)[0]["data"]["path"] == str(folder / "renum.par.records-3.csv")
    assert Path(paths[0]).read_text() == earlier
    assert (folder / "renum.par.records.csv").read_text() == "mine"


def test_a_new_table_goes_to_the_current_folder_if_it_must(folder, tmp_path_factory, monkeypatch):
    current = tmp_path_factory.mktemp("current")
    monkeypatch.chdir(current)
    read_only = [folder]
    real_open = Path.open

    def guarded_open(path, mode="r", *args, **keys):
        if mode == "xb" and path.parent in read_only:
            raise PermissionError(13, "Permission denied")
        return real_open(path, mode, *args, **keys)

    monkeypatch.setattr(Path, "open", guarded_open)
    assert converted(folder, TWO_GROUPS)[0]["data"]["path"] == str(current / "renum.par.records.csv")
    read_only.append(current)
    replace_in(folder / "records", "1.1\n", "1.7\n")
    with pytest.raises(jaxgen.InputError, match=r"Permission denied\. Run the command in a folder"):
        convert(folder / "renum.par")


SCORES = """\
DATAFILE
 scores
TRAITS
 3
RESIDUAL_VARIANCE
 {residual}
EFFECT
 2 cross numer
EFFECT
 1 cross alpha
RANDOM
 animal
FILE
 pedigree
(CO)VARIANCES
 0.8
OPTION cat {categories}
OPTION fixed_var mean
"""


@pytest.mark.parametrize(("thresholds", "option"), [([0, 1], ""), ([0, 0.7, 2], "OPTION thresholds 0 0.7 2")])
def test_known_variances_fix_the_thresholds_too(folder, thresholds, option):
    """The breeding values are compared with the joint mode on BLUPF90's scale."""
    rng = np.random.default_rng(0)
    animals = rng.integers(6, size=120)
    scores = np.searchsorted(thresholds, rng.normal(0.4 * animals - 0.5, 1.5))
    rows = [f"{animal + 1} 1 {score + 1}.0\n" for animal, score in zip(animals, scores, strict=True)]
    (folder / "scores").write_text("".join(rows))
    converted(folder, SCORES.format(residual=2.25, categories=len(thresholds) + 1) + option)
    solution = jaxgen.solve(folder / "model.toml", draws=0, quiet=True)

    pedigree = pd.read_csv(folder / "pedigree", sep=" ", names=["id", "sire", "dam"], dtype=str).replace("0", "")
    ids = pedigree["id"]
    precision = np.linalg.inv(0.8 * dense.relationships(pedigree).loc[ids, ids].to_numpy())
    bounds = np.array([-np.inf, *thresholds, np.inf])

    def minus_log_posterior(unknowns):
        breeding_values = unknowns[1:]
        liability = stats.norm(unknowns[0] + breeding_values[animals], 1.5)
        probabilities = liability.cdf(bounds[scores + 1]) - liability.cdf(bounds[scores])
        return breeding_values @ precision @ breeding_values / 2 - np.log(probabilities).sum()

    mode = optimize.minimize(minus_log_posterior, np.zeros(7)).x
    solutions = solution.breeding_values().set_index("id")["mean"][ids]
    assert solution.estimates()["threshold[y1.2]"] == pytest.approx(thresholds[1] / 1.5)
    np.testing.assert_allclose(1.5 * solutions, mode[1:], atol=1e-3)  # jaxgen's prior on the mean is only nearly flat


def test_a_binary_traits_known_residual_variance_is_1(folder):
    (folder / "scores").write_text("3 1 1\n4 1 2\n5 1 2\n")
    assert "known" not in converted(folder, SCORES.format(residual=1, categories=2))[0]
    (folder / "renum.par").write_text(SCORES.format(residual=4, categories=2))
    with pytest.raises(jaxgen.InputError, match=r"line 5: .*holds its residual variance at 1"):
        convert(folder / "renum.par")


@pytest.fixture(scope="module")
def lasting_folder(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("blupf90"))


@given(st.sampled_from([RAW, RENUMBERED, TWO_GROUPS]), st.data())
def test_a_damaged_parameter_file_converts_or_is_refused(lasting_folder, text, data):
    lines = text.splitlines()
    start = data.draw(st.integers(0, len(lines) - 1))
    new_lines = data.draw(st.lists(st.sampled_from([*lines, "0", "0 0", "x"]), max_size=2))
    end = start + data.draw(st.integers(0, 2))
    lines[start:end] = new_lines
    (lasting_folder / "damaged.par").write_text("\n".join(lines))
    with contextlib.suppress(jaxgen.InputError):
        assert tomllib.loads(convert(lasting_folder / "damaged.par", data.draw(st.booleans()))[0])["trait"]


def copy_of(file, folder):
    """Copy a file together with those beside it, since a conversion may write there."""
    for table in file.parent.iterdir():
        shutil.copyfile(table, folder / table.name)
    return folder / file.name


def model_of(file, known=False):
    (file.parent / "model.toml").write_text(convert(file, known)[0], encoding="utf-8")
    return file.parent / "model.toml"


def reference_model(file, folder, known=False):
    return model_of(copy_of(file, folder), known)


def test_every_reference_file_converts(shared, tmp_path):
    assert len(REFERENCE_FILES) == 23
    for file in REFERENCE_FILES:
        assert "Covariance matrices" in jaxgen.check(reference_model(file, tmp_path))
        if file.parent.name == "rrm":
            with pytest.raises(jaxgen.InputError, match="not symmetric"):
                reference_model(file, tmp_path, known=True)
        else:
            assert "Covariance matrices" in jaxgen.check(reference_model(file, tmp_path, known=True))


@pytest.mark.validation
def test_the_variance_components_are_those_that_blupf90_prints(shared, tmp_path):
    """They are printed in Masuda's tutorial. His run ignores inbreeding, as add_animal does."""
    model = reference_model(shared / "data/blupf90/variance_components/aireml1.txt", tmp_path)
    estimates = jaxgen.solve(model, variances="reml", quiet=True).estimates()
    assert [estimates["var[y1.animal]"], estimates["var[y1.residual]"]] == pytest.approx([38.538, 62.691], abs=1e-3)
    assert estimates["h2_blupf90"] == pytest.approx(estimates["h2[y1]"])


@pytest.mark.parametrize(
    "case", ["two_effects_one_column", "level_zero_in_random", "upginb_without_groups", "cross_number"]
)
def test_a_reference_case_has_its_breeding_values(shared, tmp_path, case):
    model = model_of(copy_of(shared / "cases/blupf90" / case / "model.par", tmp_path), known=True)
    solutions = jaxgen.solve(model, draws=0, quiet=True).breeding_values().set_index("id")["mean"]
    expected = pd.read_csv(tmp_path / "expected.csv", dtype={"id": str}).set_index("id").iloc[:, 0]
    assert sorted(solutions.index) == sorted(expected.index)
    np.testing.assert_allclose(solutions[expected.index], expected, atol=1e-6)  # which has six decimals


@pytest.mark.validation
@pytest.mark.parametrize("file", REFERENCE_FILES, ids=lambda file: file.stem)
def test_every_reference_file_fits(file, tmp_path):
    summary = jaxgen.fit(reference_model(file, tmp_path), cycles=500, quiet=True).summary()
    assert np.isfinite(summary[["mean", "sd"]]).all(axis=None)
    assert (summary.filter(regex=r"^var\[", axis=0)["sd"] > 0).all()
