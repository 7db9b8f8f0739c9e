"""The architecture: imports point one way, a name means one thing, and parts keep their kinds to themselves."""

import ast
import graphlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import jaxgen

PACKAGE = Path(jaxgen.__file__).parent
LAYERS = [
    "errors",
    "spec",
    "runtime",
    "linalg",
    "io",
    "distributions",
    "parameters",
    "families",
    "model",
    "moves",
    "records",
    "relationships",
    "design",
    "estimands",
    "problem",
    "mcmc",
    "mme",
    "results",
    "simulation",
    "studies",
    "blupf90",
    "commands",
]
MOST_FILES_IN_A_FOLDER = 14


@cache
def modules():
    """Each module's syntax tree, by its path within the package. The package's own front page is left out."""
    files = (file for file in sorted(PACKAGE.rglob("*.py")) if file.parent != PACKAGE or not file.stem.startswith("_"))
    return {file.relative_to(PACKAGE).with_suffix("").parts: ast.parse(file.read_text("utf-8")) for file in files}


def imported_by(module):
    """The modules of the package that this one imports."""
    for node in ast.walk(modules()[module]):
        if not isinstance(node, ast.ImportFrom) or not node.module.startswith("jaxgen."):
            continue
        source = tuple(node.module.split(".")[1:])
        for name in node.names:
            yield (*source, name.name) if (*source, name.name) in modules() else source


def test_a_package_imports_only_from_those_before_it():
    assert {module[0] for module in modules()} == {*LAYERS, "theory"}
    for module in modules():
        if module[0] in LAYERS:
            allowed = LAYERS[: LAYERS.index(module[0]) + 1]
            assert {source[0] for source in imported_by(module)} <= set(allowed), module


def test_no_files_or_folders_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for module in modules():
        for source in imported_by(module):
            differences = [depth for depth, (a, b) in enumerate(zip(module, source, strict=False), 1) if a != b]
            if differences:
                needs[module[: differences[0]]].add(source[: differences[0]])
    assert list(graphlib.TopologicalSorter(needs).static_order())


def test_only_the_registry_leads_to_a_kind_of_relationship():
    kinds = {"independent", "given_inverse", "pedigree"}
    for module in modules():
        if module[0] != "relationships":
            assert not [source for source in imported_by(module) if source[0] == "relationships" and source[1] in kinds]


def test_only_the_registry_leads_to_the_poisson_family():
    assert not [module for module in modules() if ("families", "outcomes", "poisson") in imported_by(module)]


def test_no_folder_is_a_heap():
    folders = [module[:-1] for module in modules() if module[-1] != "__init__"]
    assert {folder for folder in folders if folders.count(folder) > MOST_FILES_IN_A_FOLDER} == set()


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in modules().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: places for name, places in homes.items() if len(places) > 1} == {}
