"""Model formulas in the manner of R and lme4, parsed and never executed."""

from dataclasses import dataclass

from jaxgen.errors import suggest
from jaxgen.spec.registry import relationship_functions
from jaxgen.spec.tokens import Tokens

MAX_TERMS = 200
MAX_DEGREE = 12

GENETIC_ROLES = ("animal", "maternal", "sire", "mgs")
INDEPENDENT, SCALING = "independent", "scaling"
BREED_FUNCTIONS = ("share", "heterozygosity", "epistasis")

# How many numbers may follow the column, and a call to show when they do not.
_FUNCTIONS = {
    "factor": ((0,), "factor(lact)"),
    "linear": ((0,), "linear(dim)"),
    "log": ((0,), "log(dim)"),
    "poly": ((1,), "poly(age, 2)"),
    "legendre": ((1, 3), "legendre(dim, 3) or legendre(dim, 3, 5, 305)"),
}


@dataclass(frozen=True)
class Variable:
    """A column and how to read it. Without a function, its values decide.

    A breed function makes a column of its own, named as it is written, for the animals in column `animal`.
    """

    column: str
    function: str = ""
    arguments: tuple[float, ...] = ()
    breed: str = ""
    animal: str = ""

    def __str__(self) -> str:
        if self.function in BREED_FUNCTIONS:
            return self.column
        inside = ", ".join([self.column, *(f"{argument:g}" for argument in self.arguments)])
        return f"{self.function}({inside})" if self.function else inside


Term = tuple[Variable, ...]
"""A product of variables."""

INTERCEPT: Term = ()


@dataclass(frozen=True)
class RandomTermSpec:
    """Effects on the levels of `columns`, one for each of `slopes`. Columns in `factor()` are taken `as_spelt`."""

    role: str
    columns: tuple[str, ...]
    slopes: tuple[Term, ...] = (INTERCEPT,)
    as_spelt: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        return ":".join(self.columns)

    @property
    def is_genetic(self) -> bool:
        return self.role in GENETIC_ROLES


@dataclass(frozen=True)
class Formula:
    response: str
    fixed: tuple[Term, ...]
    random: tuple[RandomTermSpec, ...]

    @property
    def variables(self) -> list[Variable]:
        terms = [*self.fixed, *(slope for term in self.random for slope in term.slopes)]
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def columns(self) -> list[str]:
        grouping = [column for term in self.random for column in term.columns]
        read = [name for variable in self.variables for name in (variable.animal, variable.column) if name]
        return list(dict.fromkeys([self.response, *read, *grouping]))


def term_name(term: Term) -> str:
    return ":".join(map(str, term)) or "1"


def parse_formula(text: str) -> Formula:
    """Read `response ~ terms`. Fixed terms come back with main effects before interactions, as in R."""
    parser = _Parser(text)
    response = parser.name("the trait's column")
    if parser.tokens.next.text != "~":
        parser.tokens.expected("'~' after the trait's column, as in 'milk ~ herd + animal(id)'")
    parser.tokens.expect("~")
    formula = parser.right_side(response)
    if any(term.role == SCALING for term in formula.random):
        parser.tokens.fail("scaling() acts on the residual variance. Move it to the trait's 'variance'.")
    return formula


def parse_variance(text: str, response: str = "") -> Formula:
    """Read the terms of a trait's log residual variance."""
    parser = _Parser(text)
    formula = parser.side(response, "the residual variance")
    if any(term.slopes != (INTERCEPT,) for term in formula.random):
        parser.tokens.fail("random effects on the variance take no slopes. Write them like (1 | id) or animal(id).")
    return formula


def parse_membership(text: str, response: str = "") -> Formula:
    """Read the terms of the liability that puts a record in a mixture's component."""
    parser = _Parser(text)
    formula = parser.side(response, "the share of each component")
    if any(term.role == SCALING for term in formula.random):
        parser.tokens.fail("scaling() acts on the residual variance. Move it to the trait's 'variance'.")
    return formula


_Terms = list[Term | RandomTermSpec]


class _Parser:
    """Recursive descent. Each rule returns the terms that its text expands to."""

    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text, name=r"`[^`]+`|[^\W\d][\w.]*")

    def name(self, wanted: str) -> str:
        return self.tokens.take("name", wanted).strip("`")

    def side(self, response: str, intercept: str) -> Formula:
        """The terms of a predictor other than the mean."""
        self.tokens.accept("~")
        formula = self.right_side(response)
        if INTERCEPT not in formula.fixed:
            self.tokens.fail(f"{intercept} is its intercept, which cannot be removed.")
        return formula

    def right_side(self, response: str) -> Formula:
        terms = self.sum([INTERCEPT])
        self.tokens.take("end", "'+' before the next term (a column name with spaces or signs goes in `backticks`)")
        fixed = sorted((term for term in terms if isinstance(term, tuple)), key=len)
        formula = Formula(response, tuple(fixed), tuple(term for term in terms if isinstance(term, RandomTermSpec)))
        if any(variable.column == response for variable in formula.variables):
            self.tokens.fail(f"'{response}' stands on both sides. Remove it from the right.")
        forms = {INDEPENDENT: "(... | {})", SCALING: "scaling({})"}
        written = [forms.get(term.role, f"{term.role}()").format(term.group) for term in formula.random]
        for what in (what for what in written if written.count(what) > 1):
            self.tokens.fail(f"{what} appears twice. Keep one, and put any slopes inside it.")
        return formula

    def sum(self, terms: _Terms) -> _Terms:
        sign: str | None = self.tokens.accept("-") or "+"
        while sign:
            if self.tokens.next.text == "0":
                self.tokens.take("number", "0")
                terms = self._combine(terms, "-" if sign == "+" else "+", [INTERCEPT])
            else:
                terms = self._combine(terms, sign, self._product())
            sign = self.tokens.accept("+", "-")
        return terms

    def _combine(self, terms: _Terms, sign: str, operand: _Terms) -> _Terms:
        if sign == "+":
            return self._distinct(terms + operand)
        removed = set(map(_identity, operand))
        return [term for term in terms if _identity(term) not in removed]

    def _product(self) -> _Terms:
        terms = self._interaction()
        while self.tokens.accept("*"):
            right = self._interaction()
            terms = self._distinct(terms + right + self._cross(terms, right))
        return terms

    def _interaction(self) -> _Terms:
        terms = self._atom()
        while self.tokens.accept(":"):
            terms = self._cross(terms, self._atom())
        return terms

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        return self._distinct([tuple(dict.fromkeys(a + b)) for a in self._fixed(left) for b in self._fixed(right)])

    def _fixed(self, terms: _Terms) -> list[Term]:
        fixed = [term for term in terms if isinstance(term, tuple)]
        if len(fixed) < len(terms):
            self.tokens.fail("a random term can only be added with '+'. For an interaction, write (1 | herd:year).")
        return fixed

    def _distinct(self, terms: _Terms) -> _Terms:
        first: dict[object, Term | RandomTermSpec] = {}
        for term in terms:
            first.setdefault(_identity(term), term)
        if len(first) > MAX_TERMS:
            self.tokens.fail(f"it expands to more than {MAX_TERMS} terms. Use ':' for the interactions that you need.")
        return list(first.values())

    def _atom(self) -> _Terms:
        if self.tokens.next.text == "1":
            self.tokens.take("number", "1")
            return [INTERCEPT]
        if self.tokens.accept("("):
            return self._brackets(INDEPENDENT)
        name = self.name("a term")
        if not self.tokens.accept("("):
            return [(Variable(name),)]
        if name in (*GENETIC_ROLES, *relationship_functions(), SCALING):
            return self._brackets(name)
        return [(self._breed_call(name) if name in BREED_FUNCTIONS else self._call(name),)]

    def _brackets(self, role: str) -> _Terms:
        """What follows an opening bracket: a random term, or terms that are merely grouped."""
        has_bar = self.tokens.holds("|")
        is_random = has_bar or role != INDEPENDENT
        terms: _Terms = [INTERCEPT] if is_random else []
        if has_bar or not is_random:
            with self.tokens.nested():
                terms = self.sum(terms)
        if is_random:
            if has_bar:
                self.tokens.expect("|")
            levels = [self._levels()]
            while role not in GENETIC_ROLES and self.tokens.accept(":"):
                levels.append(self._levels())
            columns, as_spelt = [v.column for v in levels], [v.column for v in levels if v.function]
            if not terms:
                self.tokens.fail(f"the term on '{columns[0]}' has no effects. Write 1 before the '|'.")
            terms = [RandomTermSpec(role, tuple(columns), tuple(self._fixed(terms)), tuple(as_spelt))]
        self.tokens.expect(")")
        return terms

    def _levels(self) -> Variable:
        name = self.name("the column of levels")
        return self._call(name) if name == "factor" and self.tokens.accept("(") else Variable(name)

    def _breed_call(self, function: str) -> Variable:
        breed = self.name("a breed") if function == "share" else ""
        names_animal = self.tokens.accept(",") if breed else self.tokens.next.kind == "name"
        animal = self.name("a column of animals") if names_animal else ""
        self.tokens.expect(")")
        return Variable(f"{function}({', '.join(filter(None, (breed, animal)))})", function, (), breed, animal)

    def _call(self, function: str) -> Variable:
        if function not in _FUNCTIONS:
            known = [*_FUNCTIONS, *BREED_FUNCTIONS, *GENETIC_ROLES, *relationship_functions(), SCALING]
            self.tokens.fail(f"there is no function '{function}'. {suggest(function, known)}")
        column, arguments = self.name("a column"), []
        while self.tokens.accept(","):
            sign = -1 if self.tokens.accept("-") else 1
            arguments.append(sign * float(self.tokens.take("number", "a number")))
        self.tokens.expect(")")
        counts, example = _FUNCTIONS[function]
        if len(arguments) not in counts:
            self.tokens.fail(f"{function}() is written like {example}.")
        if arguments and arguments[0] not in range(1, MAX_DEGREE + 1):
            self.tokens.fail(f"the degree of {function}() must be a whole number from 1 to {MAX_DEGREE}.")
        if len(arguments) == 3 and not -1e30 < arguments[1] < arguments[2] < 1e30:
            self.tokens.fail(f"the range of {function}() must run from low to high, as in {example}.")
        return Variable(column, function, tuple(arguments))


def _identity(term: Term | RandomTermSpec) -> object:
    """`a:b` and `b:a` are one term."""
    return frozenset(term) if isinstance(term, tuple) else term
