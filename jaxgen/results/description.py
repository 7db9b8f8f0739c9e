"""How a model and its data were read, in words: what `check` prints and every fit starts with."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxgen.design.location_priors import COLUMN_SD
from jaxgen.errors import listing
from jaxgen.io.pedigree.pedigree import UNKNOWN
from jaxgen.linalg.ordering import tally
from jaxgen.problem.problem import Problem
from jaxgen.records.variables import describe_variable
from jaxgen.spec.formula import term_name

_IN_TOTAL_SDS = " times the liability's total SD"


def sections(problem: Problem, with_priors: bool) -> dict[str, list[str]]:
    variables = problem.records.variables.items()
    found: dict[str, Iterable[str]] = {
        "Records": _records(problem),
        "Columns": (f"{variable}: {describe_variable(reading)}" for variable, reading in variables),
        "Origins in 'variance'": _origins(problem),
        "Dropped": problem.records.dropped,
        "Pedigree": _pedigree(problem),
        "Aliased": problem.fixed.contrasts.aliasing,
    }
    if with_priors:
        found |= {
            "Fixed effects": _fixed(problem),
            "Covariance matrices": _matrices(problem),
            "Families, by default": _families(problem),
            "Stated in place of those defaults": problem.stated.descriptions,
        }
    return {title: own for title, lines in found.items() if (own := list(lines))}


def describe(problem: Problem, memory: str = "") -> str:
    """With a line on the memory, it is for sampling, and includes the priors."""
    blocks = sections(problem, bool(memory)) | ({"Memory": [memory]} if memory else {})
    return "\n".join("\n  ".join([title, *lines]) for title, lines in blocks.items())


def _records(problem: Problem) -> Iterator[str]:
    records = problem.records
    yield f"{len(records):,} rows of {records.table.origin.name}"
    for at, (trait, observed) in enumerate(zip(problem.model.trait, records.observed, strict=True)):
        count = records.count[observed]
        notes = [f"{trait.name}: {count.sum():,.0f} records"]
        if trait.weight:
            notes.append(f"weighted by {trait.weight}")
        if trait.mean_of:
            notes.append(f"means of {np.mean(records.items[at][observed]):.3g} items on average")
        if trait.censored:
            notes.append(f"{np.count_nonzero(records.censoring[at]):,} censored")
        yield ", ".join([*notes, records.outcomes[at].describe(records.response[at][observed], count)])


def _origins(problem: Problem) -> Iterator[str]:
    for labelled in problem.families:
        for variable, origin in labelled.variance.origins.items():
            yield f"{labelled.trait.name}: {variable.column} counts {origin}"


def _families(problem: Problem) -> Iterator[str]:
    for labelled in problem.families:
        yield from labelled.parameters.describe()
    for term in problem.terms:
        yield from term.parameters.describe()


def _pedigree(problem: Problem) -> Iterator[str]:
    for term in problem.terms:
        yield from term.relationship.describe()
    if problem.population is None:
        return
    if problem.model.has_genetic_matrix:
        rows = problem.population.pedigree.table.origin
        yield f"{np.count_nonzero(rows.numbers):,} of the animals have a row in {rows.name}, for the base and the trend"
        return
    pedigree, breeds = problem.population.pedigree, problem.population.breeds
    named = len(pedigree.ids)
    parents = pedigree.parents[:, :named]
    is_known = (parents != UNKNOWN) & (parents < named)
    known = [np.count_nonzero(~is_known.any(axis=0)), np.count_nonzero(is_known[0] != is_known[1])]
    f = pedigree.inbreeding[:named]
    generations, unlisted = pedigree.generation.max() + 1, named - pedigree.listed
    yield f"{named:,} animals of {pedigree.name}, by sire and {pedigree.second}, in {generations} generations"
    yield f"{known[0]:,} founders ({unlisted:,} of them without a row), {known[1]:,} with one parent known"
    for role, is_role_known in zip(("sire", pedigree.second), is_known, strict=True):
        if not is_role_known.any():
            yield f"no {role} is known"
    if unlisted and (offspring := tally(parents, len(pedigree))[pedigree.listed : named]).any():
        name = pedigree.ids[pedigree.listed + offspring.argmax()]
        yield f"the largest family of a parent without a row is that of '{name}', with {offspring.max():,} offspring"
    yield f"{np.count_nonzero(f):,} inbred: mean F {f.mean():.4g}, highest {f.max():.4g}"
    is_parent = np.zeros((2, len(pedigree) + 1), bool)
    for side in range(2):
        is_parent[side][parents[side]] = True
    if pedigree.second == "dam" and len(both := np.flatnonzero(is_parent[:, :named].all(axis=0))):
        yield f"{len(both):,} are both a sire and a dam, like {pedigree.ids[both[0]]}: check that this is meant"
    if len(pedigree) > named:
        yield f"{len(pedigree) - named:,} unrelated founders stand in for the unknown parents of records"
    if breeds is not None:
        shares = zip(breeds.names, breeds.shares.mean(axis=1), strict=True)
        yield f"breeds, with their mean shares: {', '.join(f'{name} {share:.3f}' for name, share in shares)}"
    if (groups := problem.population.groups(problem.model)) is not None:
        without = np.count_nonzero((pedigree.parents == UNKNOWN) & (groups.codes < 0))
        yield f"{len(groups):,} unknown-parent groups ({listing(list(groups.labels))}); {without:,} lack one"


def _fixed(problem: Problem) -> Iterator[str]:
    for at, (trait, basis) in enumerate(zip(problem.model.trait, problem.fixed.bases, strict=True)):
        prior = "flat priors"
        if at in problem.fixed.with_priors:
            prior = f"normal priors of SD {COLUMN_SD * problem.records.units[at]:.4g}{_IN_TOTAL_SDS * trait.is_ordinal}"
            prior += "; the spread of a large factor's classes is estimated" * bool(problem.design.families[at].pooled)
        terms = " + ".join(map(term_name, trait.terms.fixed)) or "none"
        yield f"{trait.name}: {terms} ({basis.rank:,} coefficients, {prior})"


def _matrices(problem: Problem) -> Iterator[str]:
    levels = [*(len(term.levels) for term in problem.terms), len(problem.records)]
    for matrix, count in zip(problem.parameters.matrices, levels, strict=True):
        names = ", ".join(component.name for component in matrix.components)
        yield f"{matrix.name} ({names}), {count:,} levels: {matrix.description}"
