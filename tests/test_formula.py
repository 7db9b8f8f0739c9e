import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgen import InputError
from jaxgen.spec.formula import INTERCEPT, RandomTermSpec, Variable, term_name
from jaxgen.spec.syntax.arithmetic import parse_expression
from jaxgen.spec.syntax.formula_parser import parse_formula


@pytest.mark.parametrize(
    ("right_side", "terms"),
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
def test_fixed_terms_expand_as_in_r(right_side, terms):
    fixed = parse_formula(f"y ~ {right_side}").fixed
    assert " ".join(term_name(term).replace(" ", "_") for term in fixed) == terms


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


def written_term(term):
    """A fixed term as a formula would have it, with bare columns in backticks."""
    variables = [str(variable) if variable.function else f"`{variable.column}`" for variable in term]
    return ":".join(variables) or "1"


@given(st.lists(st.sampled_from([*"ab01()+-*:|,`~ ", "animal", "poly", "factor", "2", "1e999"]), max_size=25))
def test_any_text_parses_or_is_refused_with_a_message(pieces):
    try:
        formula = parse_formula("y ~ " + " ".join(pieces))
    except InputError as error:
        assert "cannot read" in str(error)
    else:
        written = " + ".join(map(written_term, formula.fixed))
        assert parse_formula(f"y ~ 0 + {written or 0}").fixed == formula.fixed


def combined(first, operator, second, wrapping):
    """Two expressions joined by an operator. Each is a pair of texts: as a model has it, and as Python does."""
    return tuple(wrapping.format(f"{a} {operator} {b}") for a, b in zip(first, second, strict=True))


def compound_expressions(operands):
    wrappings = st.sampled_from(["{}", "({})", "-{}", "abs({})^2"])
    return st.builds(combined, operands, st.sampled_from("+-*"), operands, wrappings)


_OPERANDS = st.sampled_from([("var[y.a]", "(2.0)"), ("cov[y.a, y.b]", "(-0.5)"), ("3", "(3.0)"), ("1.5e-1", "(0.15)")])


@given(st.recursive(_OPERANDS, compound_expressions, max_leaves=6))
def test_arithmetic_follows_pythons_precedence(texts):
    in_model, in_python = texts
    value = parse_expression(in_model).evaluate({"var[y.a]": np.float64(2), "cov[y.a,y.b]": np.float64(-0.5)})
    assert value == pytest.approx(eval(in_python.replace("^", "**")))


@pytest.mark.parametrize("text", ["open('f')", "a.b", "1 +", "-" * 100 + "1", "a if b else c"])
def test_arithmetic_is_not_code(text):
    with pytest.raises(InputError, match="cannot read"):
        parse_expression(text)
