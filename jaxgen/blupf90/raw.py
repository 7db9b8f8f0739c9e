"""Reading a parameter file of renumf90, whose data and pedigree hold the user's own codes."""

from pathlib import Path

from jaxgen.blupf90.blocks import Block, Keywords
from jaxgen.blupf90.draft import DAM, Draft, Effect, Group, table, weights_of
from jaxgen.spec.formula import INDEPENDENT

RANDOM_GROUPS = "unknown-parent groups have the prior N(0, G) here, where BLUPF90's are fixed."
INBRED = "jaxgen always counts inbreeding, and works it out from the pedigree."
_GROUP_COLUMNS = {"group": ["group"], "group_unisex": ["group"], "group_sex": ["sire_group", "dam_group"]}


def read_raw(keywords: Keywords, folder: Path) -> Draft:
    effects, traits, skip = keywords.split("EFFECT"), keywords["TRAITS"].whole(), keywords.get("SKIP_HEADER")
    weights = weights_of(keywords.get("WEIGHT"), len(traits))
    draft = Draft(folder, keywords["DATAFILE"].path(folder), traits, weights, keywords["RESIDUAL_VARIANCE"])
    draft.skip = skip.whole(count=1)[0] if skip else 0
    for block in keywords.all("COMBINE"):
        draft.combined |= {new: parts for new, *parts in map(block.whole, block.lines)}
    if passed := keywords.get("FIELDS_PASSED"):
        draft.note(passed, "no columns are copied. records.csv gives each record's row in the data.")
    for own in effects:
        _read_effect(own, draft)
        draft.ignored += own.left
    return draft


def _read_effect(keywords: Keywords, draft: Draft) -> None:
    block, count = keywords["EFFECT"], len(draft.traits)
    columns, kind = block.whole(block.words[:count], count), [word.lower() for word in block.words[count:]]
    if kind not in (["cov"], ["cross"], ["cross", "alpha"], ["cross", "numer"]):
        raise block.problem("After each trait's column should come 'cross alpha', 'cross numer' or 'cov'.")
    nested, none = keywords.get("NESTED") if kind == ["cov"] else None, [0] * count
    effect = (
        Effect(nested.whole(nested.words[:count], count) if nested else none, columns)
        if kind == ["cov"]
        else Effect(columns, none)
    )
    if (random := keywords.get("RANDOM")) is None:
        draft.fixed.append(effect)
        return
    role = {"diagonal": INDEPENDENT, "animal": "animal", "sire": "sire"}.get(" ".join(random.words).lower())
    if role is None or not any(effect.classes):
        raise random.problem("It takes an effect with classes, and 'diagonal', 'animal' or 'sire'.")
    slopes = _slopes(keywords, effect)
    if role != INDEPENDENT:
        _read_pedigree(keywords, draft, random, "mgs" if role == "sire" else "dam")
    optional = keywords.get("OPTIONAL")
    extras = [word.lower() for word in optional.words] if optional else []
    if optional and (
        set(extras) - {"pe", "mat", "mpe"} or role != "animal" or ("mpe" in extras and "mat" not in extras)
    ):
        raise optional.problem("It follows 'RANDOM animal', and takes 'pe', 'mat', and with that 'mpe'.")
    dams = [DAM * bool(column) for column in effect.classes]

    def add(start: str, *terms: tuple[list[int], str]) -> None:
        first = 1 + len(draft.fixed) + sum(len(group.effects) for group in draft.groups)
        own = [Effect(classes, covariates, role) for classes, role in terms for covariates in slopes]
        draft.groups.append(Group(own, keywords.get(start), list(range(first, first + len(own)))))

    add("(CO)VARIANCES", (effect.classes, role), *[(dams, "maternal")] * ("mat" in extras))
    for extra, classes in ("pe", effect.classes), ("mpe", dams):
        if extra in extras:
            add(f"(CO)VARIANCES_{extra.upper()}", (classes, INDEPENDENT))


def _slopes(keywords: Keywords, effect: Effect) -> list[list[int]]:
    """A random regression has no intercept unless a column holds it."""
    if (regression := keywords.get("RANDOM_REGRESSION")) is None:
        return [effect.covariates]
    if [word.lower() for word in regression.words] != ["data"]:
        raise regression.problem(
            "Only 'data' is defined. Convert the file without it, and write legendre() in the formula."
        )
    return [[column * bool(own) for own in effect.classes] for column in keywords["RR_POSITION"].whole()]


def _read_pedigree(keywords: Keywords, draft: Draft, random: Block, second: str) -> None:
    if "pedigree" in draft.keys:
        raise random.problem("A model has one pedigree. Use OPTIONAL for the maternal effect.")
    file, positions, groups = keywords["FILE"], keywords.get("FILE_POS"), keywords.get("UPG_TYPE")
    kind, *cuts = [word.lower() for word in groups.words] if groups else [""]
    columns, names = [*(positions.whole() if positions else [1, 2, 3]), 0, 0, 0, 0], _GROUP_COLUMNS.get(kind, [])
    named = {
        column: name
        for column, name in zip(columns, ["id", "sire", second, "", "born", *names], strict=False)
        if column and name
    }
    if positions and columns[3]:
        draft.note(positions, "the alternate dam is not used. For foster dams, add a column 'dam' to the data.")
    if missing := {"id", "sire", second, *names, *["born"] * (kind == "yob")} - set(named.values()):
        raise (positions or file).problem(f"FILE_POS gives no column for {', '.join(sorted(missing))}. Add it.")
    skip = keywords.get("SKIP_HEADER")
    draft.keys["pedigree"] = table(
        file.path(draft.folder), named, positions or file, skip.whole(count=1)[0] if skip else 0
    )
    if "born" in named.values():
        draft.keys["pedigree"]["missing"], draft.keys["publish"] = {"born": ["0"]}, {"by": "born"}
    if groups:
        forms = {
            "yob": {"by": "born", "cuts": groups.whole(cuts)},
            "in_pedigrees": {"negative": True},
            "in_ped": {"negative": True},
        }
        if not names and kind not in forms:
            raise groups.problem(f"Use one of {', '.join([*forms, *_GROUP_COLUMNS])}.")
        draft.keys["groups"] = names or forms[kind]
        draft.note(groups, RANDOM_GROUPS)
    if (depth := keywords.get("PED_DEPTH")) is None or depth.words != ["0"]:
        draft.notes.append(f"{depth or 'PED_DEPTH, 3 by default'}: jaxgen uses the whole pedigree.")
    if (inbreeding := keywords.get("INBREEDING")) is None or inbreeding.words[0].lower() != "pedigree":
        draft.notes.append(f"{inbreeding or 'INBREEDING, which is not given'}: {INBRED}")
