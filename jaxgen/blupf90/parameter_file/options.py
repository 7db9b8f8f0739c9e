"""BLUPF90's OPTION lines. One that changes the equations is carried over or refused, and any other is noted."""

from jaxgen.blupf90.parameter_file.blocks import Block, is_whole_number
from jaxgen.blupf90.parameter_file.draft import Draft
from jaxgen.blupf90.parameter_file.leftovers import NO_GENOMICS
from jaxgen.spec.trait import MAX_CATEGORIES

_REFUSED = {
    "snp_file": NO_GENOMICS,
    "censored": "jaxgen marks censored records in a column. Put # before it, and give the trait 'censored' afterwards.",
    "constant_var": "Put # before it, and state those variances under [known] afterwards.",
    "external_evaluation": "jaxgen cannot blend in another evaluation. To do without it, put # before it.",
    "omit_ainv": "jaxgen cannot leave A⁻¹ out. Give the inverse that you mean as a user_file.",
}
_INSTEAD = {
    "method": "'jaxgen fit' samples, 'jaxgen solve --variances reml' gives REML, and --known here gives BLUP.",
    "prior": "not carried over. State it as 'prior' under [covariance.NAME].",
    "sol": "standard errors are always written.",
    "solution": "the effects' means and SDs are always written.",
}


def apply_options(blocks: list[Block], draft: Draft) -> None:
    carried_over: dict[str, Block] = {}
    for block in blocks:
        if not block.words:
            continue
        if block.choice in _REFUSED:
            raise block.problem(_REFUSED[block.choice])
        if block.choice == "se_covar_function":
            draft.options.functions.append(block)
        elif _carry_over(block, draft):
            earlier = carried_over.setdefault(block.choice, block)
            if earlier.words[1:] != block.words[1:]:
                raise block.problem(f"Line {earlier.number} gives this option other values. Keep one of the two.")
        else:
            draft.note(block, _INSTEAD.get(block.choice, "not carried over."))
    if "residual" in carried_over and max(draft.options.categories) > 2:
        raise carried_over["residual"].problem(
            "It fixes the residual variance of a trait with three or more categories, whose scale the thresholds "
            "already set. jaxgen's is always 1, so put # before it."
        )


def _carry_over(block: Block, draft: Draft) -> bool:
    """Whether jaxgen has a counterpart of the option."""
    options = draft.options
    values = block.words[1:]
    match block.choice:
        case "missing":
            if len(values) != 1:
                raise block.problem("It should give one number.")
            options.missing = float(block.numbers(values)[0])
        case "cat":
            options.categories = _categories(block, draft)
        case "thresholds":
            options.thresholds = block
        case "residual" if values:  # without a value, it only asks for a file of residuals
            pass
        case "fixed_var":
            options.are_variances_known = True
        case "random_upg":
            if (block.numbers(values) != 1).any():
                raise block.problem("jaxgen's groups have the genetic variance itself. Remove the weight.")
            options.are_groups_random = True
        case "remove_all_missing":
            options.removes_empty_rows = True
        case "alpha_size":
            options.longest_label = block.whole_numbers(values, 1)[0]
        case "seed" if values and is_whole_number(values[0]):
            options.seed = int(values[0])
        case "hetres_int":
            options.residual_classes = block
        case "hetres_pos":
            options.residual_covariates = block
        case "hetres_pol":
            options.residual_coefficients = block
        case _:
            return False
    return True


def _categories(block: Block, draft: Draft) -> list[int]:
    counts = block.whole_numbers(block.words[1:], len(draft.traits))
    if 1 in counts or max(counts) > MAX_CATEGORIES:
        raise block.problem(f"A trait has 2 to {MAX_CATEGORIES} categories, or 0 if it is continuous. Correct it.")
    if max(counts) > 2:
        draft.note(
            block,
            "BLUPF90 fixes the second threshold at 1, and jaxgen the residual variance. Divide effects by "
            "threshold[trait.2], and variances by its square, for BLUPF90's scale. Heritabilities are the same.",
        )
    return counts
