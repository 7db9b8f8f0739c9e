"""Reading a renumbered parameter file, like renf90.par."""

from itertools import pairwise

from jaxgen.blupf90.parameter_file.blocks import Block, Keywords, is_whole_number
from jaxgen.blupf90.parameter_file.draft import Draft, Effect, PedigreeFile, RandomGroup
from jaxgen.blupf90.parameter_file.leftovers import account_for_leftovers

_TYPES = (
    "diagonal",
    "add_animal",
    "add_an_upg",
    "add_an_upginb",
    "add_sire",
    "user_file",
    "user_file_inv",
    "user_file_i",
)
_TYPES_WITHOUT_A_TERM = {
    "par_domin": "jaxgen has no effects of parental dominance. Give the inverse dominance matrix as a user_file.",
    "par_dom": "jaxgen has no effects of parental dominance. Give the inverse dominance matrix as a user_file.",
    "add_an_self": "jaxgen needs a row for each generation of selfing. List them, and use add_an_upginb.",
    "add_an_meta": "jaxgen has no metafounders yet. Give the inverse relationship matrix as a user_file.",
}


def read_renumbered(keywords: Keywords) -> Draft:
    sections = keywords.take_sections("RANDOM_GROUP")
    trait_count = keywords.required("NUMBER_OF_TRAITS").whole_number()
    observations = keywords.required("OBSERVATION")
    draft = Draft(
        is_renumbered=True,
        data_file=keywords.required("DATAFILE"),
        traits_block=observations,
        traits=observations.whole_numbers(count=trait_count),
        weights_block=keywords.optional("WEIGHT"),
        residual=keywords.required("RANDOM_RESIDUAL"),
    )
    lines = keywords.required("EFFECTS").by_line()
    effect_count = keywords.required("NUMBER_OF_EFFECTS")
    if effect_count.whole_number() != len(lines):
        raise effect_count.problem(f"EFFECTS has {len(lines)} lines. Make the two agree.")
    account_for_leftovers(keywords, draft)

    ungrouped = {number: _read_effect(line, number, trait_count) for number, line in enumerate(lines, 1)}
    for section in sections:
        draft.random.append(_read_group(section, ungrouped))
        account_for_leftovers(section, draft)
    draft.fixed = list(ungrouped.values())
    return draft


def _read_effect(line: Block, number: int, trait_count: int) -> Effect:
    """The line has each trait's column, the number of levels, the kind, and any columns that it is nested in."""
    *columns, levels = line.whole_numbers(line.words[: trait_count + 1], trait_count + 1)
    kind, *rest = line.words[trait_count + 1 :] or [""]
    if kind.lower() not in ("cross", "cov"):
        raise line.problem("The columns should be followed by the number of levels, and 'cross' or 'cov'.")
    if levels == 0:
        raise line.problem(
            "An effect with 0 levels shares the next one's equations, as in models with social effects and reduced "
            "animal models. jaxgen has no term that sums several levels yet. Leave out the social effects, or write "
            "the full animal model."
        )
    no_columns = [0] * trait_count
    is_nested = bool(rest) and is_whole_number(rest[0])  # any other word begins a remark
    nesting = line.whole_numbers(rest[:trait_count], trait_count) if is_nested else no_columns
    if kind.lower() == "cov":
        return Effect(line, number, nesting, columns, has_numeric_classes=True, levels=levels)
    if any(nesting):
        raise line.problem("Only a covariate can be nested. Write 'cov', or remove what follows 'cross'.")
    return Effect(line, number, columns, no_columns, has_numeric_classes=True, levels=levels)


def _read_group(keywords: Keywords, ungrouped: dict[int, Effect]) -> RandomGroup:
    """It takes its effects out of `ungrouped`."""
    members = keywords.required("RANDOM_GROUP")
    numbers = members.whole_numbers()
    if any(later != earlier + 1 for earlier, later in pairwise(numbers)):
        raise members.problem("BLUPF90 correlates consecutive effects only. List each once, in order.")
    for number in numbers:
        if number not in ungrouped:
            raise members.problem(f"Effect {number} is not under EFFECTS, or is in an earlier group. Correct it.")
    effects = [ungrouped.pop(number) for number in numbers]
    if len({effect.levels for effect in effects}) > 1:
        raise members.problem("Correlated effects must have the same number of levels. Correct it under EFFECTS.")

    random_type = keywords.required("RANDOM_TYPE")
    covariances = keywords.required("(CO)VARIANCES")
    if random_type.choice not in _TYPES:
        raise random_type.problem(_TYPES_WITHOUT_A_TERM.get(random_type.choice, f"Use one of {', '.join(_TYPES)}."))
    if random_type.choice == "diagonal":
        return RandomGroup(members, effects, covariances)
    file = keywords.required("FILE")
    if random_type.choice.startswith("user_file"):
        is_inverse = random_type.choice == "user_file"  # the other two ask BLUPF90 to invert the file
        return RandomGroup(members, effects, covariances, user_file=file, is_user_file_inverse=is_inverse)
    return RandomGroup(members, effects, covariances, pedigree=_pedigree_file(file, random_type))


def _pedigree_file(file: Block, random_type: Block) -> PedigreeFile:
    if random_type.choice == "add_sire":
        return PedigreeFile(file, {"id": 1, "sire": 2, "mgs": 3}, "ignored", random_type)
    if random_type.choice == "add_animal":
        return PedigreeFile(file, {"id": 1, "sire": 2, "dam": 3}, "ignored", random_type)
    positions = {"id": 1, "sire": 2, "dam": 3, "code": 4}
    return PedigreeFile(file, positions, "code", random_type, groups="unlisted", groups_block=random_type)
