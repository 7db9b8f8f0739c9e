"""BLUPF90's OPTION lines. Each converter returns whether it could honour its option."""

import re
from collections.abc import Callable

from jaxgen.blupf90.blocks import Block
from jaxgen.blupf90.draft import Draft

NO_GENOMICS = "not carried over, since jaxgen has no genomic models. This one uses the pedigree alone."


def _missing(draft: Draft, block: Block, words: list[str]) -> bool:
    draft.missing = words[0] if len(words) == 1 else draft.missing
    return len(words) == 1


def _categories(draft: Draft, block: Block, words: list[str]) -> bool:
    counts = block.whole(words, len(draft.traits))
    for keys, count in zip(draft.trait_keys, counts, strict=True):
        keys |= {"family": "ordinal", "categories": [str(k + 1) for k in range(min(count, 1000))]} if count else {}
    if max(counts) > 2:
        draft.note(
            block,
            "BLUPF90 fixes the second threshold at 1, and jaxgen the residual variance. Divide effects by "
            "threshold[trait.2], and variances by its square, for BLUPF90's scale. Heritabilities are the same.",
        )
    return True


def _fixed_variances(draft: Draft, block: Block, words: list[str]) -> bool:
    draft.is_known = True
    return True


def _seed(draft: Draft, block: Block, words: list[str]) -> bool:
    if is_plain := bool(words) and words[0].isascii() and words[0].isdecimal():
        draft.keys["mcmc"] = {"seed": int(words[0][:18])}
    return is_plain


def _variance_terms(function: str, columns: slice) -> Callable[[Draft, Block, list[str]], bool]:
    def convert(draft: Draft, block: Block, words: list[str]) -> bool:
        if is_single := len(draft.traits) == 1 and bool(words):
            draft.trait_keys[0]["variance"] = " + ".join(
                f"{function}({draft.name(own)})" for own in block.whole(words[columns])
            )
        return is_single

    return convert


def _function(draft: Draft, block: Block, words: list[str]) -> bool:
    """G_i_j_k_l is the covariance of effects i and j on traits k and l, and R_k_l that of residuals."""
    count = len(draft.traits)
    places = {("R", t + 1): (0, t, f"{draft.name(column)}.residual") for t, column in enumerate(draft.traits)}
    for at, group in enumerate(draft.groups, 1):
        for row, name in enumerate(draft.components(group)):
            places |= {(str(group.numbers[row // count]), row % count + 1): (at, row % count, name)} if name else {}

    def parameter(found: re.Match[str]) -> str:
        kind, *numbers = found[0].split("_")
        effects, traits = (numbers[:2], numbers[2:]) if kind == "G" else (["R", "R"], numbers)
        keys = zip(effects, map(int, traits), strict=True)
        first, second = sorted(
            (places[key] for key in keys), key=lambda own: (own[1], list(places.values()).index(own))
        )
        return (
            "0" if first[0] != second[0] else f"var[{first[2]}]" if first == second else f"cov[{first[2]},{second[2]}]"
        )

    try:
        name, text = re.sub(r"\W|^(?=\d)", "_", words[0]), re.sub(r"\b[GR](_\d{1,9})+\b", parameter, "".join(words[1:]))
    except (KeyError, ValueError, IndexError):
        return False
    draft.keys.setdefault("derived", {})[f"{name}_blupf90"] = text
    return True


_CONVERTERS = {
    "missing": _missing,
    "cat": _categories,
    "fixed_var": _fixed_variances,
    "seed": _seed,
    "hetres_int": _variance_terms("factor", slice(1)),
    "hetres_pos": _variance_terms("linear", slice(None)),
    "se_covar_function": _function,
}
_INSTEAD = {
    "method": "'jaxgen fit' samples, 'jaxgen solve --variances reml' gives REML, and --known here gives BLUP.",
    "prior": "not carried over. State it as 'prior' under [covariance.NAME].",
    "sol": "standard errors are always written.",
    "solution": "the effects' means and SDs are always written.",
    "snp_file": NO_GENOMICS,
}


def apply_option(block: Block, draft: Draft) -> None:
    name, *words = block.words or [""]
    if name.lower() not in _CONVERTERS or not _CONVERTERS[name.lower()](draft, block, words):
        draft.note(block, _INSTEAD.get(name.lower(), "not carried over."))
