"""Reading a parameter file of renumf90, whose data and pedigree hold the user's own codes."""

from dataclasses import replace

from jaxgen.blupf90.parameter_file.blocks import Block, Keywords
from jaxgen.blupf90.parameter_file.draft import DAM, Draft, Effect, PedigreeFile, RandomGroup
from jaxgen.blupf90.parameter_file.leftovers import account_for_leftovers

_DEFAULT_DEPTH = 3
_GROUP_COLUMNS = {  # that each UPG_TYPE needs
    "yob": [],
    "in_pedigrees": [],
    "group": ["group"],
    "group_unisex": ["group"],
    "group_sex": ["sire_group", "dam_group"],
}


def read_raw(keywords: Keywords) -> Draft:
    sections = keywords.take_sections("EFFECT")
    traits = keywords.required("TRAITS")
    draft = Draft(
        is_renumbered=False,
        data_file=keywords.required("DATAFILE"),
        traits_block=traits,
        traits=traits.whole_numbers(),
        weights_block=keywords.optional("WEIGHT"),
        residual=keywords.required("RESIDUAL_VARIANCE"),
        skip=_lines_to_skip(keywords),
    )
    for block in keywords.take_all("COMBINE"):
        for line in block.by_line():
            _read_combination(line, draft)
    account_for_leftovers(keywords, draft)
    for section in sections:
        _read_section(section, draft)
        account_for_leftovers(section, draft)
    return draft


def _lines_to_skip(keywords: Keywords) -> int:
    skip = keywords.optional("SKIP_HEADER")
    return skip.whole_number() if skip else 0


def _read_combination(line: Block, draft: Draft) -> None:
    position, *parts = line.whole_numbers()
    if not parts or 0 in (position, *parts):
        raise line.problem("It should give a new column's position, and then the columns that it joins.")
    if position in draft.combined:
        raise line.problem(f"Line {draft.combined[position].number} already makes column {position}. Keep one.")
    if draft.combined.keys() & set(parts):
        raise line.problem("It joins a column that is itself combined. List the columns of the data instead.")
    draft.combined[position] = line


def _read_section(keywords: Keywords, draft: Draft) -> None:
    """An EFFECT, and the keywords that qualify it."""
    effect = _read_effect(keywords, len(draft.traits))
    random = keywords.optional("RANDOM")
    if random is None:
        draft.fixed += _numbered(_regressions(keywords, "FIXED_REGRESSION", effect), draft)
        return
    if random.choice not in ("diagonal", "animal", "sire"):
        raise random.problem("It should be 'diagonal', 'animal' or 'sire'.")
    pedigree = None
    if random.choice != "diagonal":
        if any(group.pedigree for group in draft.random):
            raise random.problem("A model of jaxgen has one pedigree. For a maternal effect, use OPTIONAL mat.")
        if not any(effect.classes):
            raise random.problem("It needs a column of animals. Add NESTED to the covariate, with that column.")
        pedigree = _read_pedigree_file(keywords, random)

    extras = _read_extras(keywords, random)
    direct = _regressions(keywords, "RANDOM_REGRESSION", effect)
    dams = [DAM if column else 0 for column in effect.classes]
    maternal = [replace(regression, classes=dams) for regression in direct]
    correlated = direct + maternal if "mat" in extras else direct
    draft.random.append(RandomGroup(random, _numbered(correlated, draft), keywords.optional("(CO)VARIANCES"), pedigree))
    if "pe" in extras:
        draft.random.append(RandomGroup(random, _numbered(direct, draft), keywords.optional("(CO)VARIANCES_PE")))
    if "mpe" in extras:
        draft.random.append(RandomGroup(random, _numbered(maternal, draft), keywords.optional("(CO)VARIANCES_MPE")))


def _read_effect(keywords: Keywords, trait_count: int) -> Effect:
    """It is yet to be numbered."""
    block = keywords.required("EFFECT")
    columns = block.whole_numbers(block.words[:trait_count], trait_count)
    kind, *form = block.words[trait_count:] or [""]
    no_columns = [0] * trait_count
    if kind.lower() not in ("cross", "cov") or len(block.lines) > 1:
        raise block.problem("It takes one line: each trait's column, and then 'cross alpha', 'cross numer' or 'cov'.")
    if kind.lower() == "cross":
        return Effect(block, 0, columns, no_columns, _is_numeric(block, form))
    nested = keywords.optional("NESTED")
    if nested is None:
        return Effect(block, 0, no_columns, columns, has_numeric_classes=False)
    classes = nested.whole_numbers(nested.words[:trait_count], trait_count)
    return Effect(block, 0, classes, columns, _is_numeric(nested, nested.words[trait_count:]))


def _is_numeric(block: Block, words: list[str]) -> bool:
    """People also write 'number', 'numeric' and 'alphanumeric'."""
    form = words[0].lower() if words else "alpha"
    if not form.startswith(("alpha", "num")):
        raise block.problem(f"'{form:.80}' is not a form of classes. Write 'alpha' or 'numer'.")
    return form.startswith("num")


def _regressions(keywords: Keywords, keyword: str, effect: Effect) -> list[Effect]:
    """A regression puts a nested covariate for each column in the effect's place. There is no intercept besides."""
    regression = keywords.optional(keyword)
    if regression is None:
        return [effect]
    if regression.choice != "data":
        raise regression.problem(
            "Only 'data' can be converted. Put the polynomials in columns of the data, or convert the file without "
            "the regression and write legendre() in the formula."
        )
    if any(effect.covariates):
        raise regression.problem("The effect is a covariate already. Make it 'cross', on the column of its classes.")
    positions = keywords.required("RR_POSITION")
    columns = positions.whole_numbers()
    if 0 in columns:
        raise positions.problem("Columns are counted from 1. Correct the positions.")
    return [replace(effect, covariates=[column if classes else 0 for classes in effect.classes]) for column in columns]


def _numbered(effects: list[Effect], draft: Draft) -> list[Effect]:
    return [replace(effect, number=number) for number, effect in enumerate(effects, len(draft.effects) + 1)]


def _read_extras(keywords: Keywords, random: Block) -> list[str]:
    optional = keywords.optional("OPTIONAL")
    if optional is None:
        return []
    extras = [word.lower() for word in optional.words]
    if random.choice != "animal" or not set(extras) <= {"pe", "mat", "mpe"} or len(set(extras)) < len(extras):
        raise optional.problem("It follows 'RANDOM animal', and takes 'pe', 'mat' and 'mpe', each once at most.")
    return extras


def _read_pedigree_file(keywords: Keywords, random: Block) -> PedigreeFile:
    file = keywords.required("FILE")
    groups_block = keywords.optional("UPG_TYPE")
    groups = _kind_of_groups(groups_block) if groups_block else ""
    depth = keywords.optional("PED_DEPTH")
    inbreeding = keywords.optional("INBREEDING")
    return PedigreeFile(
        file,
        positions=_pedigree_positions(keywords.optional("FILE_POS"), random, groups),
        inbreeding=_kind_of_inbreeding(inbreeding, random),
        inbreeding_block=inbreeding or random,
        groups=groups,
        groups_block=groups_block,
        skip=_lines_to_skip(keywords),
        depth=depth.whole_number() if depth else _DEFAULT_DEPTH,
    )


def _kind_of_groups(block: Block) -> str:
    kind = "in_pedigrees" if block.choice.startswith("in_ped") else block.choice
    if kind not in _GROUP_COLUMNS:
        raise block.problem(f"Use one of {', '.join(_GROUP_COLUMNS)}.")
    return kind


def _kind_of_inbreeding(block: Block | None, random: Block) -> str:
    """renumf90 has counted it by default since version 1.157. Sire models never do."""
    if random.choice == "sire":
        return "ignored"
    if block is None or block.choice.startswith("ped"):
        return "pedigree"
    if block.choice.startswith("no"):
        return "ignored"
    if block.choice == "file" and len(block.words) > 1:
        return "file"
    raise block.problem("Write 'pedigree', 'no-inbreeding', or 'file' and the file's name.")


def _pedigree_positions(file_pos: Block | None, random: Block, groups: str) -> dict[str, int]:
    parents = ["id", "sire", "mgs" if random.choice == "sire" else "dam"]
    group_columns = _GROUP_COLUMNS.get(groups, [])
    names = [*parents, "foster_dam", "born", *group_columns]
    given = file_pos.whole_numbers() if file_pos else [1, 2, 3]
    positions = {name: position for name, position in zip(names, given, strict=False) if position}
    needed = [*parents, *group_columns, *(["born"] if groups == "yob" else [])]
    if lacking := [name for name in needed if name not in positions]:
        raise (file_pos or random).problem(f"FILE_POS gives no column for {', '.join(lacking)}. Add it.")
    if len({positions[name] for name in parents}) < len(parents):
        raise (file_pos or random).problem("The animal and its parents need three columns. Correct the positions.")
    return positions
