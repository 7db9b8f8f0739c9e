"""Reading a renumbered parameter file, like renf90.par."""

from pathlib import Path

from jaxgen.blupf90.blocks import Block, Keywords
from jaxgen.blupf90.draft import Draft, Effect, Group, table, weights_of, width
from jaxgen.blupf90.raw import INBRED, RANDOM_GROUPS
from jaxgen.spec.formula import INDEPENDENT

_ANIMALS = ("animal", "maternal")
_ROLES = {"add_animal": _ANIMALS, "add_an_upg": _ANIMALS, "add_an_upginb": _ANIMALS, "add_sire": ("sire", "mgs")}
_RENUMBERED_WIDTH = 10  # of renumf90's pedigrees, which end with the original ID


def read_renumbered(keywords: Keywords, folder: Path) -> Draft:
    groups, (count,) = keywords.split("RANDOM_GROUP"), keywords["NUMBER_OF_TRAITS"].whole(count=1)
    traits, block = keywords["OBSERVATION"].whole(count=count), keywords["EFFECTS"]
    weights = weights_of(keywords.get("WEIGHT"), count)
    draft = Draft(folder, keywords["DATAFILE"].path(folder), traits, weights, keywords["RANDOM_RESIDUAL"])
    if [len(block.lines)] != keywords["NUMBER_OF_EFFECTS"].whole(count=1):
        raise block.problem("It should have as many lines as NUMBER_OF_EFFECTS says.")
    effects = {at: _effect(block, line, count) for at, line in enumerate(block.lines, 1)}
    for own in groups:
        _read_group(own, effects, draft)
        draft.ignored += own.left
    draft.fixed = list(effects.values())
    return draft


def _effect(block: Block, words: list[str], count: int) -> Effect:
    columns, kind, nesting = (
        block.whole(words[:count], count),
        "".join(words[count + 1 : count + 2]).lower(),
        words[count + 2 :],
    )
    if kind not in ("cross", "cov"):
        raise block.problem(
            f"In '{' '.join(words):.80}', the columns should be followed by the levels, and 'cross' or 'cov'."
        )
    return (
        Effect(columns, [0] * count)
        if kind == "cross"
        else Effect(block.whole(nesting or ["0"] * count, count), columns)
    )


def _read_group(keywords: Keywords, effects: dict[int, Effect], draft: Draft) -> None:
    """It takes its effects out of `effects`."""
    members, random, file = keywords["RANDOM_GROUP"], keywords["RANDOM_TYPE"], keywords.get("FILE")
    numbers, kind = members.whole(), random.words[0].lower()
    if not all(number in effects and any(effects[number].classes) for number in numbers) or len(set(numbers)) < len(
        numbers
    ):
        raise members.problem("It should list effects that have classes, each in one group only.")
    if kind not in (*_ROLES, "diagonal", "user_file"):
        raise random.problem(f"jaxgen has {', '.join(_ROLES)}, diagonal and user_file, which holds an inverse.")
    own, roles = [effects.pop(number) for number in numbers], _ROLES.get(kind, (INDEPENDENT,))
    columns = list(dict.fromkeys(max(effect.classes) for effect in own))
    if len(columns) > len(roles) or (kind in _ROLES and "pedigree" in draft.keys):
        raise members.problem(
            "Only effects on one column, or an animal's and a dam's of one pedigree, can be correlated."
        )
    own, inverse = [effect._replace(role=roles[columns.index(max(effect.classes))]) for effect in own], None
    if kind == "user_file":
        inverse = table((file or keywords["FILE"]).path(draft.folder), {1: "row", 2: "column", 3: "value"}, random)
    elif kind in _ROLES:
        _read_pedigree((file or keywords["FILE"]).path(draft.folder), random, draft)
    draft.groups.append(Group(own, keywords.get("(CO)VARIANCES"), numbers, inverse))


def _read_pedigree(path: Path, random: Block, draft: Draft) -> None:
    kind = random.words[0].lower()
    draft.keys["pedigree"] = table(path, {1: "id", 2: "sire", 3: "mgs" if kind == "add_sire" else "dam"}, random)
    if "upg" in kind:
        draft.keys["groups"] = {"unlisted": True}
        draft.note(random, RANDOM_GROUPS)
    if kind != "add_an_upginb":
        draft.note(random, INBRED)
    if width(path) == _RENUMBERED_WIDTH:
        draft.notes.append(f"Results carry the renumbered IDs. The last column of {path.name} has the original ones.")
