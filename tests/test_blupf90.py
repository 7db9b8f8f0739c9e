"""Converting BLUPF90's parameter files."""

import contextlib
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgen
from jaxgen.blupf90.conversion import convert
from tests.conftest import SHARED
from tests.running import command

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
FILES = sorted([*SHARED.glob("data/blupf90/*/renum*"), *SHARED.glob("data/blupf90/var*/*[ls]1.txt")])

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
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blupf90")
    rows = [f"{3 + k % 4} {1 + k % 2} {1 + k // 6} {k % 4} {-999 if k == 5 else k * 7 % 5} 1.{k}" for k in range(12)]
    (folder / "records").write_text("\n".join(["1 1 1 1 1 1", *rows]))
    (folder / "pedigree").write_text("1 0 0\n2 0 0\n3 1 2\n4 1 2\n5 3 4\n6 3 2\n")
    (folder / "grouped").write_text("3 1 2\n1 7 8\n2 7 7\n4 1 2\n5 3 4\n6 3 8\n")
    return folder


def converted(folder, text, *flags):
    (folder / "renum.par").write_text(text)
    result = command("import", "renumf90", folder / "renum.par", *flags)
    (folder / "model.toml").write_text(result.stdout)
    return tomllib.loads(result.stdout), result.stderr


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
    assert all(word in notes for word in ("use_yams", "REC_SEX", "PED_DEPTH", "OPTION cat 3 0"))
    description = jaxgen.check(folder / "model.toml")
    assert "y1: 9 records, 1 (3) < 2 (3) < 3 (3)" in description
    assert "y2: 11 records" in description

    known = converted(folder, RAW, "--known")[0]["covariance"]
    assert known["genetic"]["order"] == ["y1.animal", "y2.animal", "y1.maternal", "y2.maternal"]
    assert (known["residual"]["known"], known["genetic"]["known"][0]) == ([[1, 0], [0, 2]], [2, 0.5, 0.5, 0])


def test_a_renumbered_file_with_groups_and_a_random_regression(folder):
    model, _ = converted(folder, RENUMBERED)
    assert model["trait"] == [
        {"formula": "y1 ~ factor(col2) + animal(1 + linear(col6) | id)", "variance": "factor(col2)"}
    ]
    assert model["derived"] == {"r_blupf90": "cov[y1.animal,y1.animal.col6]/(var[y1.animal]*var[y1.animal.col6])**0.5"}
    assert "2 unknown-parent groups (7, 8)" in jaxgen.check(folder / "model.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" 0 2\n", " 0\n", "line 12: .*2 × 2 numbers"),
        (" 0 6 cov", " 6 cov", "line 17: .*2 whole numbers"),
        (" animal", " dominance", "line 21: .*'diagonal', 'animal' or 'sire'"),
        (" 0 6 cov", " 0 7 cov", "column 7 of records, which has 6"),
        ("OPTION use_yams", "OPTION use_yams\nDATAFIL", "line 37: 'DATAFIL' is not a keyword"),
    ],
)
def test_a_bad_parameter_file_is_refused_at_its_line(folder, old, new, message):
    (folder / "bad.par").write_text(RAW.replace(old, new))
    with pytest.raises(jaxgen.InputError, match=message):
        convert(folder / "bad.par")


@given(st.sampled_from([RAW, RENUMBERED]), st.data())
def test_a_damaged_parameter_file_converts_or_is_refused(folder, text, data):
    lines = text.splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at : at + data.draw(st.integers(0, 2))] = data.draw(
        st.lists(st.sampled_from([*lines, "0", "0 0", "x"]), max_size=2)
    )
    (folder / "damaged.par").write_text("\n".join(lines))
    with contextlib.suppress(jaxgen.InputError):
        assert tomllib.loads(convert(folder / "damaged.par", data.draw(st.booleans()))[0])["trait"]


def model_of(file, folder, known=False):
    (folder / "model.toml").write_text(convert(file, known)[0], encoding="utf-8")
    return folder / "model.toml"


def test_every_reference_file_converts(shared, tmp_path):
    assert len(FILES) == 23
    for file in FILES:
        assert all("Covariance matrices" in jaxgen.check(model_of(file, tmp_path, known)) for known in (False, True))


def test_the_reference_variance_components_are_recovered(shared, tmp_path):
    found = jaxgen.solve(
        model_of(shared / "data/blupf90/variance_components/aireml1.txt", tmp_path), variances="reml"
    ).estimates()
    assert [found["var[y1.animal]"], found["var[y1.residual]"]] == pytest.approx([38.611, 62.790], abs=1e-3)
    assert found["h2_blupf90"] == pytest.approx(found["h2[y1]"])


@pytest.mark.validation
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_reference_file_fits(file, tmp_path):
    summary = jaxgen.fit(model_of(file, tmp_path), cycles=500, quiet=True).summary()
    assert np.isfinite(summary[["mean", "sd"]]).all(axis=None)
    assert (summary.filter(regex=r"^var\[", axis=0)["sd"] > 0).all()
