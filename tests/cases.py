"""Tiny, awkward models that between them hold every pair of features.

Each states its terms twice: as formulas for jaxgen, and as plain lists for the dense versions in `dense.py`.
"""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import jaxgen
from tests import genomes

# Out of order, with unlisted parents (u1, u2), selfing (g, k), matings of relatives, a chain of lone offspring
# (p1 to p3) and animals with no recorded descendants (z1 to z3).
ANIMALS = """
m:e:g h:c:d a:: b:: c:a:b d:a:b e:c:u1 f:u2:d g:f:f i:h:e j:h: k:i:i l:c:p3 p3:a:p2 p2::p1 p1:: n:l:d o:l:d q::
r:h:q s:c:g z1:m:n z2:z1:z1 z3::
"""
RECORDED = list("cdeghijklmnors")
BULLS = "a:: b:a: c:a:a d:b:c e:u1:b f:d:d g::e h:f:p2 p2:p1: p1::a z1:h:g"


def _pedigree(text, second):
    return pd.DataFrame([entry.split(":") for entry in text.split()], columns=["id", "sire", second])


@dataclass
class Case:
    formulas: list[str]
    data: pd.DataFrame
    pedigree: pd.DataFrame
    fixed: dict  # trait -> [(columns of classes, covariate)]
    random: dict  # matrix -> [(component, columns of levels, covariate)]
    priors: dict  # matrix -> "half_t" or "inverse_wishart"
    weights: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)  # trait -> its other keys
    top: dict = field(default_factory=dict)  # the model's other keys
    sections: dict = field(default_factory=dict)  # matrix -> its other keys
    shape: Callable | None = None  # draws what `top` states of the first trait's family parameters
    constants: dict = field(default_factory=dict)  # of jaxgen, by their import paths, that a small case needs changed

    @contextmanager
    def with_constants(self):
        with ExitStack() as stack:
            for path, value in self.constants.items():
                stack.enter_context(mock.patch(path, value))
            yield

    def labels(self, columns):
        if not columns:
            return np.full(len(self.data), "")
        return self.data[columns.split(":")].astype(str).agg(":".join, axis=1).to_numpy(str)

    def values(self, covariate):
        return self.data[covariate].to_numpy() if covariate else np.ones(len(self.data))

    @property
    def orders(self):
        """The names of each covariance matrix's components."""
        random = {matrix: [name for name, *_ in components] for matrix, components in self.random.items()}
        return random | {"residual": [self._residual_name(trait) for trait in self.fixed]}

    def _residual_name(self, trait):
        by_component = self.keys.get(trait, {}).get("by_component", ())
        return f"{trait}.1.residual" if "residual" in by_component else f"{trait}.residual"

    def typical(self, matrix):
        """A plausible value, with correlations of both signs."""
        p = len(self.orders[matrix])
        lower = np.eye(p) + np.tri(p, k=-1) * np.cos(np.arange(p * p) + len(matrix)).reshape(p, p) * 0.5
        return (0.6 if self.keys else 4) * lower @ lower.T

    def prior(self, matrix):
        typical = self.typical(matrix)
        if self.priors.get(matrix) == "half_t":
            return {"half_t": {"scale": np.sqrt(np.diag(typical)).tolist(), "df": 4}}
        return {"inverse_wishart": {"scale": (3 * typical).tolist(), "df": len(typical) + 3}}

    def model(self, known=False):
        traits = [
            jaxgen.Trait(formula, weight=self.weights.get(trait), **self.keys.get(trait, {}))
            for formula, trait in zip(self.formulas, self.fixed, strict=True)
        ]
        covariance = {}
        for matrix, order in self.orders.items():
            if matrix in self.priors:
                stated = {"known": self.typical(matrix)} if known else {"prior": self.prior(matrix)}
                covariance[matrix] = {"order": order} | stated
        for matrix, section in self.sections.items():
            covariance[matrix] = covariance.get(matrix, {}) | section
        return jaxgen.Model(*traits, data=self.data, pedigree=self.pedigree, covariance=covariance, **self.top)


def _records(rng, rows, **columns):
    """Traits y, w and v, and things for them to depend on."""
    numbers = {name: 50 + 4 * rng.standard_normal(rows) for name in "ywv"}
    classes = {"sex": rng.choice(["F", "M"], rows), "herd": rng.choice(["h1", "h2", "h3"], rows)}
    return pd.DataFrame(numbers | classes | {"x": rng.normal(0.5, 1, rows), "wt": rng.uniform(0.3, 4, rows)} | columns)


def _cows(rng, rows):
    """An index into RECORDED for each row. Every animal has at least one row."""
    return np.r_[np.arange(len(RECORDED)), rng.integers(len(RECORDED), size=rows - len(RECORDED))]


def _remove_records(data, **rows_by_trait):
    for trait, rows in rows_by_trait.items():
        data.loc[rows, trait] = np.nan


def animal(rng):
    """One weighted record of each animal."""
    return Case(
        ["y ~ sex * x + (1 | herd) + animal(id)"],
        _records(rng, len(RECORDED), id=RECORDED),
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", ""), ("sex", "x")]},
        {"herd": [("y.herd", "herd", "")], "genetic": [("y.animal", "id", "")]},
        {"herd": "inverse_wishart", "genetic": "half_t", "residual": "half_t"},
        {"y": "wt"},
    )


def repeated(rng):
    """A permanent environment nested in herds, two large crossed factors, and a term nested in one of them."""
    rows = np.arange(120)
    cow = _cows(rng, 120)
    data = _records(
        rng, 120, id=np.array(RECORDED)[cow], herd=[f"h{k % 3}" for k in cow], sex=np.where(cow % 2, "F", "M")
    )
    data = data.assign(day=[f"d{k % 40}" for k in rows], lab=[f"l{k}" for k in rng.permutation(rows % 34)])
    return Case(
        ["y ~ sex + x + day + lab + (1 | herd) + (1 | id) + animal(id) + (1 | batch)"],
        data.assign(batch=[f"b{k % 80}" for k in rows]),
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", ""), ("", "x"), ("day", ""), ("lab", "")]},
        {name: [(f"y.{name}", name, "")] for name in ("herd", "id")}
        | {"genetic": [("y.animal", "id", "")], "batch": [("y.batch", "batch", "")]},
        {
            "herd": "half_t",
            "id": "half_t",
            "genetic": "inverse_wishart",
            "batch": "half_t",
            "residual": "inverse_wishart",
        },
    )


def maternal(rng):
    """Two traits with different terms, weights and gaps. Some calves have foster dams, and one has two records."""
    calves = [*RECORDED, "n", "o"]
    dams = list("bbbfdeqipgddqgdj")
    data = _records(rng, len(calves), id=calves, dam=[{"p": "p3"}.get(dam, dam) for dam in dams])
    _remove_records(data, y=[1, 6, 12], w=[0, 3, 9, 10, 15])
    return Case(
        ["y ~ sex + animal(id) + maternal(dam) + (1 | dam)", "w ~ x + animal(id) + (1 | dam)"],
        data,
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", "")], "w": [("", ""), ("", "x")]},
        {"genetic": [("y.animal", "id", ""), ("y.maternal", "dam", ""), ("w.animal", "id", "")]}
        | {"dam": [("y.dam", "dam", ""), ("w.dam", "dam", "")]},
        {"genetic": "inverse_wishart", "dam": "half_t", "residual": "half_t"},
        {"w": "wt"},
    )


def singles(rng):
    """Two traits with gaps, and one row for each animal."""
    data = _records(rng, len(RECORDED), id=RECORDED)
    _remove_records(data, y=[1, 6], w=[0, 9, 10])
    return Case(
        ["y ~ sex + animal(id)", "w ~ animal(id)"],
        data,
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", "")], "w": [("", "")]},
        {"genetic": [("y.animal", "id", ""), ("w.animal", "id", "")]},
        {"genetic": "inverse_wishart", "residual": "inverse_wishart"},
        {"w": "wt"},
    )


def sires(rng):
    """A pedigree of males, bulls in both roles, and three traits of which two are never recorded together."""
    data = _records(rng, 30, sire=rng.choice(list("bcdefh"), 30), mgs=rng.choice(list("abcdeg"), 30))
    data.loc[:2, "mgs"] = data.loc[:2, "sire"]
    _remove_records(data, w=data["sex"] == "F", v=data["sex"] == "M")
    return Case(
        ["y ~ sex + sire(sire) + mgs(mgs)", "w ~ sire(sire)", "v ~ 0 + x"],
        data,
        _pedigree(BULLS, "mgs"),
        {"y": [("sex", "")], "w": [("", "")], "v": [("", "x")]},
        {"genetic": [("y.sire", "sire", ""), ("y.mgs", "mgs", ""), ("w.sire", "sire", "")]},
        {"genetic": "half_t", "residual": "inverse_wishart"},
    )


def slopes(rng):
    """Random regressions on two complete, weighted traits, with a large factor that they share and slopes within it."""
    rows = np.arange(132)
    cow = _cows(rng, 132)
    data = _records(rng, 132, id=np.array(RECORDED)[cow], day=[f"d{k % 33}" for k in rows])
    return Case(
        ["y ~ day * x + animal(1 + x | id) + (1 + x | id)", "w ~ day + animal(id) + (1 | pen)"],
        data.assign(pen=[f"p{k % 66}" for k in rows]),
        _pedigree(ANIMALS, "dam"),
        {"y": [("day", ""), ("day", "x")], "w": [("day", "")]},
        {"genetic": [("y.animal", "id", ""), ("y.animal.x", "id", "x"), ("w.animal", "id", "")]}
        | {"id": [("y.id", "id", ""), ("y.id.x", "id", "x")], "pen": [("w.pen", "pen", "")]},
        {"genetic": "inverse_wishart", "id": "inverse_wishart", "pen": "half_t", "residual": "half_t"},
        {"y": "wt"},
    )


def _with_families(base, keys, formulas=None, **changes):
    """Another case's design, with scores 1 to 4 or 0 and 1 for its ordinal traits, and a column of censoring."""
    data = base.data.copy()
    rows = np.arange(len(data))
    for trait, trait_keys in keys.items():
        categories = trait_keys.get("categories")
        values = rows % len(categories) + categories[0] if categories else data[trait] / 4 - 12.5
        data[trait] = pd.Series(values).where(data[trait].notna())
    data["side"] = np.array(["", "left", "right"])[rows % 3]
    return replace(base, data=data, keys=keys, formulas=formulas or base.formulas, **changes)


SCORES = {"family": "ordinal", "categories": [1, 2, 3, 4]}
BINARY = {"family": "ordinal", "categories": [0, 1]}


def _with_one_large_factor(base):
    return replace(base, formulas=[base.formulas[0].replace(" + lab", "")], fixed={"y": base.fixed["y"][:3]})


def scores(rng):
    """A weighted, heteroskedastic t link, with a large factor and a permanent environment."""
    base = _with_one_large_factor(repeated(rng))
    priors = {name: prior for name, prior in base.priors.items() if name != "residual"}
    keys = {"y": SCORES | {"tails": "t", "variance": "sex + x + scaling(herd)"}}
    return _with_families(base, keys, priors=priors, weights={"y": "wt"})


def crossed_scores(rng):
    """A binary trait in two large crossed factors."""
    base = repeated(rng)
    priors = {name: prior for name, prior in base.priors.items() if name != "residual"}
    return _with_families(base, {"y": BINARY}, priors=priors)


def binary(rng):
    """A slash link in a sire and grandsire model, with two scaling factors."""
    keys = {"y": BINARY | {"tails": "slash", "variance": "scaling(herd) + scaling(sire)"}}
    random = {"genetic": [("y.sire", "sire", ""), ("y.mgs", "mgs", "")]}
    formulas = ["y ~ sex + x + sire(sire) + mgs(mgs)"]
    priors = {"genetic": "inverse_wishart"}
    return _with_families(sires(rng), keys, formulas, fixed={"y": []}, random=random, priors=priors)


def small_classes(rng):
    """A probit sire model with many dense columns, whose priors all scale with the variances."""
    base = binary(rng)
    data = base.data.assign(pen=[f"p{k % 15}" for k in range(len(base.data))])
    return replace(base, data=data, keys={"y": BINARY}, formulas=["y ~ pen + x + sire(sire) + mgs(mgs)"])


def limits(rng):
    """Censored t errors with a variance model. Censoring does not shift with the fixed effects, so there are none."""
    keys = {"y": {"tails": "t", "variance": "x + scaling(sex)", "censored": "side"}}
    return _with_families(animal(rng), keys, ["y ~ 0 + (1 | herd) + animal(id)"], fixed={"y": []})


def censored_days(rng):
    """A large factor in which all the records of some classes are censored."""
    case = _with_families(_with_one_large_factor(repeated(rng)), {"y": {"censored": "side"}})
    return replace(case, data=case.data.assign(side=np.where(case.data["day"] < "d2", "right", "")))


def robust(rng):
    """Slash errors with a variance model and large factors."""
    return _with_families(repeated(rng), {"y": {"tails": "slash", "variance": "sex"}})


def mixed(rng):
    """A t link, censored slash errors and a plain trait together, with gaps and maternal effects."""
    base = maternal(rng)
    keys = {"y": SCORES | {"tails": "t", "variance": "scaling(herd)"}, "v": {}}
    keys["w"] = {"tails": "slash", "variance": "sex", "censored": "side"}
    formulas = [base.formulas[0], "w ~ 0 + animal(id) + (1 | dam)", "v ~ sex + x"]
    return _with_families(
        base, keys, formulas, fixed={"y": [], "w": [], "v": []}, priors=base.priors | {"residual": "inverse_wishart"}
    )


def probits(rng):
    """Two probit traits with correlated residuals, random regressions and a shared large factor."""
    base = slopes(rng)
    keys = {"y": SCORES, "w": BINARY | {"variance": "x"}}
    return _with_families(base, keys, priors=base.priors | {"residual": "inverse_wishart"})


def counts(rng):
    """Weighted counts with a variance model, beside a plain trait."""
    base = _pairs(rng, "sex + (1 | id) + animal(id)")
    case = _with_families(base, {"y": {"family": "poisson", "variance": "sex"}, "w": {}}, weights={"y": "wt"})
    return replace(case, data=case.data.assign(y=np.exp(case.data["y"]).round()))


def cases_by_day(rng):
    """Counts in a large factor."""
    case = _with_families(_with_one_large_factor(repeated(rng)), {"y": {"family": "poisson"}})
    return replace(case, data=case.data.assign(y=np.exp(case.data["y"]).round()))


def _crossbred(pedigree):
    """With a row for every parent. The rows of q, p2 and z3 state crosses; j takes h's breeds for its dam."""
    pedigree = pd.concat([pedigree, _pedigree("u1:: u2::", "dam")], ignore_index=True)
    shares = {"a": 1, "b": 1, "u1": 0, "u2": 0, "p1": 0, "q": 0.5, "z3": 0.25, "p2": 0.5}
    first = pedigree["id"].map(shares)
    groups = {name: np.array(["old", "new", ""])[(np.arange(len(pedigree)) + k) % 3] for k, name in enumerate("sd")}
    return pedigree.assign(A=first, B=1 - first, **groups)


def crosses(rng):
    """Two breeds and unknown-parent groups, beside a permanent environment."""
    base = repeated(rng)
    random = {name: base.random[name] for name in ("id", "genetic")}
    return replace(
        base,
        formulas=["y ~ sex + x + day + (1 | id) + animal(id)"],
        pedigree=_crossbred(base.pedigree),
        fixed={"y": base.fixed["y"][:3]},
        random=random,
        priors={name: base.priors[name] for name in (*random, "residual")},
        top={"breeds": ["A", "B"], "groups": ["s", "d"]},
    )


def hybrids(rng):
    """Breeds with maternal effects, where a calf and its foster dam may have none in common, under a t link.

    Each calf has several scores. With one, a breed's variance would be too faint for its rescaling to be accepted.
    """
    base = maternal(rng)
    base = replace(base, data=pd.concat([base.data, *(maternal(rng).data for _ in range(3))], ignore_index=True))
    random = {"genetic": base.random["genetic"][:2]}
    keys = {"y": SCORES | {"tails": "t"}}
    formulas = ["y ~ share(A) + x + animal(id) + maternal(dam)"]
    changes = {"fixed": {"y": []}, "random": random, "priors": {"genetic": "inverse_wishart"}, "weights": {}}
    top = {"breeds": ["A", "B"], "groups": "s"}
    return _with_families(base, keys, formulas, pedigree=_crossbred(base.pedigree), top=top, **changes)


def peeled(rng):
    """Every pedigree takes the draw of one whose Mendelian variances are nearly 0."""
    return replace(hybrids(rng), constants={"jaxgen.relationships.pedigree.relationship.TIGHT_MENDELIAN_SHARE": 2})


def _pairs(rng, formula, rows=40):
    """Traits w and y with one formula, repeated records and gaps."""
    cow = _cows(rng, rows)
    data = _records(rng, rows, id=np.array(RECORDED)[cow], n=rng.integers(1, 5, rows))
    _remove_records(data, y=[2, 20], w=[5, 21, 30])
    return Case(
        [f"{trait} ~ {formula}" for trait in "wy"],
        data,
        _pedigree(ANIMALS, "dam"),
        {trait: [("sex", "")] for trait in "wy"},
        {
            "id": [(f"{trait}.id", "id", "") for trait in "wy"],
            "genetic": [(f"{trait}.animal", "id", "") for trait in "wy"],
        },
        dict.fromkeys(["id", "genetic", "residual"], "inverse_wishart"),
    )


def recursive(rng):
    """A mean that is listed before its cause, with one λ for two levels and none for the third."""
    base = _pairs(rng, "sex + (1 | id) + animal(id)")
    recursion = {"paths": "y -> w", "levels": ["genetic", "residual"], "equal": True}
    return _with_families(base, {"w": {"mean_of": "n"}, "y": {}}, top={"recursion": recursion})


def chain(rng):
    """A chain of paths through an ordinal trait, a matrix with single priors, and stated family parameters."""
    base = _pairs(rng, "sex + animal(id)")
    keys = {"w": SCORES | {"tails": "t", "variance": "sex + x + scaling(herd)"}, "y": {}, "v": {}}
    prior = {
        "var[w.animal]": {"lognormal": {"mean": -1, "sd": 0.5}},
        "lambda[y.animal,w.animal]": {"normal": {"mean": 0.2, "sd": 0.2}},
        "nu[w]": {"gamma": {"shape": 8, "rate": 1}},
        "ratio[w.sex=M]": {"uniform": {"lower": 0.5, "upper": 3}},
    }
    known = {"var[y.animal]": 0.5, "alpha[w.herd]": 5, "ratio[w.x]": 1.2, "threshold[w.2]": 0.8}

    def draw_stated(parameters, contrasts, rng):
        count = len(parameters.variance)
        ratios = np.log([rng.uniform(0.5, 3, count), np.full(count, 1.2)])
        nu = rng.gamma(8, size=2 * count)
        return parameters.replace(
            thresholds=parameters.thresholds - parameters.thresholds[:, :1] + 0.8,
            log_nu=np.log(nu[nu > 2][:count, None]),
            variance=np.linalg.solve([contrasts["sex=M"], contrasts["x"]], ratios).T,
            log_excess=np.full((count, 1), np.log(4)),
        )

    return _with_families(
        base,
        keys,
        [*base.formulas, "v ~ sex + animal(id)"],
        fixed=base.fixed | {"v": []},
        random={"genetic": [(f"{trait}.animal", "id", "") for trait in "wyv"]},
        priors={"residual": "inverse_wishart"},
        top={"recursion": {"paths": "y -> w -> v"}, "prior": prior, "known": known},
        shape=draw_stated,
    )


def sparse(rng):
    """Zeros in the genetic matrix, and a matrix of the user's for the dams."""
    base = maternal(rng)
    dams = sorted({*base.data["dam"], "spare"})
    inverse = 2.5 * np.eye(len(dams)) - np.eye(len(dams), k=1) + 0.4 * np.eye(len(dams), k=3)
    entries = [(dams[a], dams[b], inverse[a, b]) for a, b in zip(*np.nonzero(inverse), strict=True)]
    sections = {"dam": {"inverse": pd.DataFrame(entries, columns=["row", "column", "value"])}}
    return replace(base, sections=sections | {"genetic": {"zero": ["y.maternal", "w.animal"]}})


AS_DENSE = {"jaxgen.io.matrices.inverse.FEWEST_IN_DENSE_ROW": 0}


def dense_matrices(rng):
    """The user's matrices, held whole, for the dams and for direct and maternal genetic effects."""
    base = sparse(rng)
    animals = sorted({*base.data["id"], *base.data["dam"]})
    root = rng.normal(size=(len(animals), 40))
    genetic = {"relationships": pd.DataFrame(root @ root.T / 40, animals, animals)}
    return replace(base, pedigree=None, sections=base.sections | {"genetic": genetic}, constants=AS_DENSE)


def epistatic(rng):
    """A user's dense matrix for the animals of a pedigree, some of which have no record."""
    base = _with_term(animal(rng), "(1 | id, name = pairs)", "pairs", "y", "id", "inverse_wishart")
    animals = [*RECORDED, "a", "z1"]
    root = rng.normal(size=(len(animals), 40))
    pairs = {"relationships": pd.DataFrame(root @ root.T / 40, animals, animals)}
    constants = AS_DENSE | {"jaxgen.mcmc.plan.confounded._LEAST_CONFOUNDING": 0}
    return replace(base, sections={"pairs": pairs}, constants=constants)


def epistatic_scores(rng):
    """The same for repeated binary records in small classes, whose priors scale with the variances."""
    base = epistatic(rng)
    data = _records(rng, 58, id=np.array(RECORDED)[_cows(rng, 58)], pen=[f"p{k % 29}" for k in range(58)])
    random = {name: base.random[name] for name in ("genetic", "pairs")}
    base = replace(base, data=data, random=random, priors={name: base.priors[name] for name in random}, weights={})
    formulas = ["y ~ pen + animal(id) + (1 | id, name = pairs)"]
    return _with_term(_with_families(base, {"y": BINARY}, formulas, fixed={"y": []}), "(1 | id)", "id", "y", "id")


def _with_predictors(base, keys, formulas, random, **changes):
    """A case with several linear predictors for a trait. `random` names the components, all of whose levels are ids."""
    priors = dict.fromkeys([*random, "residual"], "inverse_wishart")
    random = {matrix: [(name, "id", "") for name in names] for matrix, names in random.items()}
    return _with_families(
        base, keys, formulas, random=random, priors=priors, fixed={trait: [] for trait in keys}, **changes
    )


def infected(rng):
    """A mixture in which everything differs by component, and whose membership has genetic effects too."""
    keys = {"family": "mixture", "by_component": ["genetic", "id", "residual"], "membership": "sex + animal(id)"}
    random = {"id": ["y.1.id", "y.2.id"], "genetic": ["y.1.animal", "y.2.animal", "y.membership.animal"]}
    return _with_predictors(_pairs(rng, ""), {"y": keys}, ["y ~ sex + (1 | id) + animal(id)"], random)


def three_stages(rng):
    """Three components with t errors, each with a residual variance and a permanent environment of its own."""
    keys = {"family": "mixture", "components": 3, "by_component": ["id", "residual"], "tails": "t"}
    random = {"id": ["y.1.id", "y.2.id", "y.3.id"]}
    return _with_predictors(_pairs(rng, ""), {"y": keys}, ["y ~ sex + (1 | id)"], random, pedigree=None)


def _with_zeros(case):
    rows = np.arange(len(case.data))
    return replace(case, data=case.data.assign(y=pd.Series(rows % 4).where(case.data["y"].notna())))


def inflated(rng):
    """Counts with an offset, whose extra zeros have genes and a permanent environment of their own."""
    keys = {"family": "poisson", "zeros": "inflated", "zero_formula": "sex + (1 | id) + animal(id)"}
    random = {"genetic": ["y.animal", "y.zero.animal"], "zero.id": ["y.zero.id"]}
    return _with_zeros(_with_predictors(_pairs(rng, ""), {"y": keys}, ["y ~ sex + offset(x) + animal(id)"], random))


def hurdle(rng):
    """Counts beyond a hurdle, with a variance model, beside a plain trait."""
    keys = {"y": {"family": "poisson", "zeros": "hurdle", "zero_formula": "x + animal(id)", "variance": "sex"}, "w": {}}
    random = {"genetic": ["y.animal", "y.zero.animal", "w.animal"]}
    formulas = ["y ~ offset(log(n)) + animal(id)", "w ~ sex + animal(id)"]
    return _with_zeros(_with_predictors(_pairs(rng, ""), keys, formulas, random))


def inflated_days(rng):
    """Counts in a large factor, with one share of extra zeros for all."""
    base = _with_one_large_factor(repeated(rng))
    return _with_zeros(_with_families(base, {"y": {"family": "poisson", "zeros": "inflated"}}))


def blended(rng):
    """Three censored components with t errors and random log variances, beside another trait."""
    keys = {"family": "mixture", "components": 3, "by_component": "residual", "tails": "t", "censored": "side"}
    keys = {"y": keys | {"variance": "(1 | id)"}, "w": {"variance": "(1 | id)", "mean_of": "n"}}
    random = {"genetic": ["y.animal"], "logvar.id": ["y.logvar.id", "w.logvar.id"]}
    return _with_predictors(_pairs(rng, ""), keys, ["y ~ x + animal(id)", "w ~ 1"], random)


def uniform(rng):
    """Genes for uniformity on an unknown Box-Cox scale."""
    keys = {"y": {"variance": "sex + (1 | id) + animal(id)", "boxcox": True}}
    random = {"id": ["y.id"], "genetic": ["y.animal", "y.logvar.animal"], "logvar.id": ["y.logvar.id"]}
    case = _with_predictors(_pairs(rng, ""), keys, ["y ~ sex + (1 | id) + animal(id)"], random)
    return replace(case, data=case.data.assign(y=case.data["y"] + 9))


def steady(rng):
    """Genes for the uniformity of a liability, uncorrelated with its mean's, beside a censored Box-Cox trait."""
    keys = {"y": SCORES | {"variance": "animal(id)"}, "w": {"boxcox": True, "censored": "side"}}
    random = {"genetic": ["y.animal", "y.logvar.animal", "w.animal"]}
    sections = {"genetic": {"zero": ["y.animal", "y.logvar.animal"]}}
    case = _with_predictors(
        _pairs(rng, ""), keys, ["y ~ animal(id)", "w ~ sex + animal(id)"], random, sections=sections
    )
    return replace(case, data=case.data.assign(w=case.data["w"] + 9))


# k is selfed, s has a record and no offspring, d is a dam, and z1 has neither records nor recorded descendants.
GENOTYPED = [*"acdhikmns", "z1"]
NO_CHECKS = {"maf": 0, "call_rate": 0, "conflicts": 1}
SHARE_PRIOR = (1.5, 6)
_GENOTYPE_FILES = tempfile.TemporaryDirectory()


def dosages(animals):
    """At 40 markers. They have nothing to do with the pedigree, so H is far from A."""
    copies = np.random.default_rng(0).integers(0, 3, (40, len(animals)))
    return pd.DataFrame(copies, [f"snp{marker}" for marker in range(40)], animals, dtype=float)


def with_genotypes(base, animals, **genomic):
    source = genomes.write_plink(Path(_GENOTYPE_FILES.name, "-".join(animals)), dosages(animals))
    return replace(base, top=base.top | {"genotypes": source.path, "genomic": NO_CHECKS | genomic})


def genotyped_dams(rng):
    """Single-step for two traits with gaps. Some records tie a genotyped calf to a genotyped dam."""
    return with_genotypes(maternal(rng), GENOTYPED)


def genotyped_scores(rng):
    """GBLUP for a heteroskedastic t link with a permanent environment, so the animals' weights change as it runs."""
    return with_genotypes(replace(scores(rng), pedigree=None), [*RECORDED, "spare"])


def genotyped_uniformity(rng):
    """Single-step with genes for uniformity."""
    return with_genotypes(uniform(rng), GENOTYPED)


def gblup_dams(rng):
    """GBLUP for two traits with gaps and maternal effects."""
    case = maternal(rng)
    return with_genotypes(replace(case, pedigree=None), list(case.pedigree["id"]), polygenic=0.05)


GAMMA = pd.DataFrame([[0.7, 0.5, 0.2], [0.5, 0.6, 0.3], [0.2, 0.3, 0.9]], list("PQR"), list("PQR"))


def with_metafounders(base):
    """Every unknown parent is one of three, which are related by GAMMA."""
    pedigree = pd.concat([base.pedigree, _pedigree("u1:: u2::", "dam")], ignore_index=True)
    rows = np.arange(len(pedigree))
    pedigree = pedigree.assign(s=GAMMA.index[rows % 3], d=GAMMA.index[rows // 2 % 3])
    groups = {"columns": ["s", "d"], "kind": "metafounders", "gamma": GAMMA.to_numpy()}
    return replace(base, pedigree=pedigree, top=base.top | {"groups": groups})


def metafounders(rng):
    """Metafounders for two traits with gaps."""
    return with_metafounders(singles(rng))


def genotyped_metafounders(rng):
    """Single-step with metafounders."""
    return with_genotypes(with_metafounders(animal(rng)), GENOTYPED)


BY_MARKERS = {
    "jaxgen.relationships.genomic_choice.MOST_DENSE": 0,
    "jaxgen.relationships.markers.layout._MARKERS_IN_BLOCK": 16,
}


def by_markers(base, animals, **genomic):
    """With genotypes in their marker form, in three blocks."""
    return replace(with_genotypes(base, animals, **genomic), constants=BY_MARKERS)


def bayes_r_dams(rng):
    """Single-step for two traits with gaps and maternal effects."""
    return by_markers(maternal(rng), GENOTYPED, prior="bayes_r", polygenic=0.2)


def bayes_c_animal(rng):
    """Markers alone, with a stated prior on their share."""
    case = by_markers(replace(animal(rng), pedigree=None), [*RECORDED, "spare"], prior="bayes_c")
    beta = dict(zip("ab", SHARE_PRIOR, strict=True))
    return replace(case, top=case.top | {"prior": {"marker_share[genetic.included]": {"beta": beta}}})


def marker_uniformity(rng):
    return by_markers(uniform(rng), GENOTYPED, polygenic=0.3)


def marker_scores(rng):
    """Single-step under the normal prior, for a heteroskedastic t link with a permanent environment."""
    return by_markers(scores(rng), GENOTYPED)


def pens(rng):
    """Social effects of two traits with gaps, in pens of 1 to 6. One mate has no record, and one calf has two."""
    calves = [*RECORDED, "n", "z1"]
    data = _records(rng, len(calves), id=calves, pen=list("AAAAAABBBCCCCDAB"))
    _remove_records(data, y=[1, 6, 15], w=[0, 9, 15])
    genetic = [("y.animal", "id", ""), ("y.social", "pen", ""), ("w.animal", "id", "")]
    return Case(
        ["y ~ sex + animal(id) + social(pen) + (1 | pen)", "w ~ x + animal(id)"],
        data,
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", "")], "w": [("", ""), ("", "x")]},
        {"genetic": genetic, "pen": [("y.pen", "pen", "")]},
        {"genetic": "half_t", "pen": "inverse_wishart", "residual": "inverse_wishart"},
        {"w": "wt"},
    )


def genotyped_pens(rng):
    return by_markers(pens(rng), GENOTYPED)


def doubtful_scores(rng):
    """Scores of calves with two possible sires, a herd before and after a move, and a grandsire's effect by sex."""
    rows = 60
    sires = {name: rng.choice(list("acfhl"), rows) for name in ("sire", "other", "mgs")}
    data = _records(rng, rows, **sires, p=rng.uniform(0.4, 1, rows), later=rng.choice(["h2", "h3", "h4"], rows))
    data = data.assign(y=np.arange(rows) % 3, q=1 - data["p"])
    genetic = [("y.sire", "sire", ""), ("y.mgs.sex=F", "mgs", ""), ("y.mgs.sex=M", "mgs", "")]
    return Case(
        ["y ~ sex + sire(p * sire + q * other) + mgs(0 + sex | mgs) + (1 | herd + 0.5 * later)"],
        data,
        _pedigree(ANIMALS, "dam"),
        {"y": [("sex", "")]},
        {"genetic": genetic, "herd+later": [("y.herd+later", "herd", "")]},
        {"genetic": "inverse_wishart", "herd+later": "half_t"},
        keys={"y": {"family": "ordinal"}},
    )


# Three generations without inbreeding: full sibs, double first cousins, and a dam and her daughter by one mate.
FAMILIES_OF_SIBS = """
a:: b:: f:: p:: q:: u:: c:a:b d:a:b e:p:q g:p:q h:a:f i:c:e j:c:e k:d:g l:d:g m:u:q n:u:e o:c:g r:h:e s:u:
"""


def with_subclasses(base):
    """With a pedigree whose dominance takes the form of a large one."""
    constants = {"jaxgen.relationships.dominance.relationship.MOST_DENSE_FAMILIES": 0}
    return replace(base, pedigree=_pedigree(FAMILIES_OF_SIBS, "dam"), constants=constants)


def _with_term(base, term, matrix, traits, columns, prior="half_t"):
    formulas = [f"{formula} + {term}" if formula[0] in traits else formula for formula in base.formulas]
    random = base.random | {matrix: [(f"{trait}.{matrix}", columns, "") for trait in traits]}
    return replace(base, formulas=formulas, random=random, priors=base.priors | {matrix: prior})


def dominant(rng):
    """Dominance for two traits with gaps, beside a permanent environment."""
    return _with_term(_pairs(rng, "sex + (1 | id) + animal(id)"), "dominance(id)", "dominance", "wy", "id")


def dominant_subclasses(rng):
    return with_subclasses(_with_term(animal(rng), "dominance(id)", "dominance", "y", "id"))


def dominant_markers(rng):
    """Single-step dominance for a binary trait."""
    base = _with_term(animal(rng), "dominance(id)", "dominance", "y", "id")
    priors = {name: prior for name, prior in base.priors.items() if name != "residual"}
    return with_genotypes(_with_families(base, {"y": BINARY}, priors=priors), GENOTYPED)


def fields(rng):
    """Two traits with gaps in a field with empty plots, where a trend along the rows is fixed."""
    base = singles(rng)
    plots = rng.permutation(16)[: len(base.data)]
    formulas = ["y ~ linear(row)", "w ~ 1"]
    data = base.data.assign(row=plots // 4, column=np.array([1, 2, 3, 5])[plots % 4])
    changes = {"fixed": {"y": [("", ""), ("", "row")], "w": [("", "")]}, "priors": {"residual": "inverse_wishart"}}
    base = replace(base, formulas=formulas, data=data, pedigree=None, random={}, **changes)
    return _with_term(base, "ar1(row, column)", "ar1", "yw", "row:column", "inverse_wishart")


def series(rng):
    """A binary trait's series at uneven times, one for each herd."""
    base = animal(rng)
    data = base.data.assign(day=rng.choice(40, len(base.data)))
    base = replace(base, formulas=["y ~ sex"], data=data, pedigree=None, fixed={"y": []}, random={}, priors={})
    return _with_families(_with_term(base, "ar1(day, by = herd)", "ar1", "y", "day:herd"), {"y": BINARY})


SEVERAL_LEVELS = ["pens", "genotyped_pens", "doubtful_scores"]
NAMES = ["animal", "repeated", "maternal", "sires", "slopes", "singles"]
FAMILIES = [
    "scores",
    "binary",
    "limits",
    "robust",
    "mixed",
    "probits",
    "counts",
    "cases_by_day",
    "crossed_scores",
    "small_classes",
    "censored_days",
]
STRUCTURES = ["crosses", "hybrids", "peeled", "recursive", "chain", "sparse", "metafounders"]
SEVERAL_PREDICTORS = ["infected", "three_stages", "blended", "uniform", "steady", "inflated", "hurdle", "inflated_days"]
GENOMIC = [
    "genotyped_dams",
    "genotyped_scores",
    "genotyped_uniformity",
    "genotyped_metafounders",
    "gblup_dams",
    "bayes_r_dams",
    "bayes_c_animal",
    "marker_scores",
    "marker_uniformity",
]
RELATED = ["dense_matrices", "dominant", "dominant_subclasses", "dominant_markers", "fields", "series"]
RELATED += ["epistatic", "epistatic_scores"]


@cache
def case(name):
    return globals()[name](np.random.default_rng(0))
