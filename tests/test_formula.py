import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgen import InputError
from jaxgen.spec.arithmetic import parse_expression
from jaxgen.spec.formula import INTERCEPT, RandomTermSpec, Variable, parse_formula, term_name


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a", "1 a"),
        ("a * b", "1 a b a:b"),
        ("a:b + b:a + a", "1 a a:b"),
        ("(a + b):c", "1 a:c b:c"),
        ("a * b * c - a:b:c", "1 a b c a:b a:c b:c"),
        ("0 + a", "a"),
        ("a - 1", "a"),
        ("-1 + a:a", "a"),
        ("factor(a):log(`days in milk`)", "1 factor(a):log(days_in_milk)"),
    ],
)
def test_fixed_terms_expand_as_in_r(right, terms):
    assert " ".join(term_name(term).replace(" ", "_") for term in parse_formula(f"y ~ {right}").fixed) == terms


def test_random_terms():
    formula = parse_formula("y ~ (1 | herd:year) + (0 + x | id) + maternal(dam) + animal(legendre(t, 2, -5, 9) | id)")
    assert formula.random == (
        RandomTermSpec("independent", ("herd", "year")),
        RandomTermSpec("independent", ("id",), ((Variable("x"),),)),
        RandomTermSpec("maternal", ("dam",)),
        RandomTermSpec("animal", ("id",), (INTERCEPT, (Variable("t", "legendre", (2, -5, 9)),))),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y + x", "expected '~'"),
        ("y ~ anmal(id)", "Did you mean 'animal'"),
        ("y ~ __import__('os')", "no function '__import__'"),
        ("y ~ a b", "backticks"),
        ("y ~ a +", "found the end"),
        ("y ~ poly(x)", r"poly\(age, 2\)"),
        ("y ~ poly(x, 2.5)", "whole number"),
        ("y ~ legendre(x, 2, 9, 5)", "low to high"),
        ("y ~ sex:(1 | herd)", "only be added"),
        ("y ~ animal(id) + animal(dam)", "twice"),
        ("y ~ log(y)", "both sides"),
        ("y ~ (0 | herd)", "no effects"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nested more than 20"),
        ("y ~ " + "*".join(f"x{k}" for k in range(60)), "more than 200 terms"),
        ("y ~ " + "a + " * 5000 + "a", "the limit is 10,000"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_formulas_say_what_is_wrong(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)


@given(st.lists(st.sampled_from([*"ab01()+-*:|,`~ ", "animal", "poly", "factor", "2", "1e999"]), max_size=25))
def test_any_text_parses_or_is_refused_with_a_message(pieces):
    try:
        formula = parse_formula("y ~ " + " ".join(pieces))
    except InputError as error:
        assert "cannot read" in str(error)
    else:
        written = " + ".join(
            ":".join(f"`{v.column}`" if not v.function else str(v) for v in t) or "1" for t in formula.fixed
        )
        assert parse_formula(f"y ~ 0 + {written or 0}").fixed == formula.fixed


_LEAVES = st.sampled_from([("var[y.a]", 2.0), ("cov[y.a, y.b]", -0.5), ("3", 3.0), ("1.5e-1", 0.15)])
_SUMS = st.recursive(
    _LEAVES.map(lambda leaf: (leaf[0], f"({leaf[1]})")),
    lambda inner: st.tuples(
        inner, st.sampled_from("+-*"), inner, st.sampled_from(["{}", "({})", "-{}", "abs({})^2"])
    ).map(lambda p: tuple(p[3].format(f"{p[0][k]} {p[1]} {p[2][k]}") for k in (0, 1))),
    max_leaves=6,
)


@given(_SUMS)
def test_arithmetic_follows_pythons_precedence(texts):
    ours, pythons = texts
    found = parse_expression(ours).evaluate({"var[y.a]": np.float64(2), "cov[y.a,y.b]": np.float64(-0.5)})
    assert found == pytest.approx(eval(pythons.replace("^", "**")))


@pytest.mark.parametrize("text", ["open('f')", "a.b", "1 +", "-" * 100 + "1", "a if b else c"])
def test_arithmetic_is_not_code(text):
    with pytest.raises(InputError, match="cannot read"):
        parse_expression(text)
