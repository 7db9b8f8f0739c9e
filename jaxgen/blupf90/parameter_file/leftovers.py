"""The keywords that no part of the model has used. They are noted if the equations do without them, or else refused."""

from jaxgen.blupf90.parameter_file.blocks import Keywords
from jaxgen.blupf90.parameter_file.draft import Draft

NO_GENOMICS = "jaxgen has no genomic models yet. For an evaluation on the pedigree alone, put # before it."

_NO_PEDIGREE = "this effect has no pedigree, so it is not used."
_HARMLESS = {
    "FIELDS_PASSED": "no columns are passed on. records.csv gives each record's row in the data.",
    "GEN_INT": "generation intervals are not checked.",
    "REC_SEX": "the sex of recorded animals is not checked.",
    "(CO)VARIANCES_PE": "OPTIONAL does not list 'pe', so it is not used.",
    "(CO)VARIANCES_MPE": "OPTIONAL does not list 'mpe', so it is not used.",
    "FILE": _NO_PEDIGREE,
    "FILE_POS": _NO_PEDIGREE,
    "PED_DEPTH": _NO_PEDIGREE,
    "INBREEDING": _NO_PEDIGREE,
}


def account_for_leftovers(keywords: Keywords, draft: Draft) -> None:
    for block in keywords.left:
        if not block.words:
            continue
        if block.keyword == "SNP_FILE":
            raise block.problem(NO_GENOMICS)
        if block.keyword not in _HARMLESS:
            raise block.problem(f"{block.keyword} has no meaning at this place. Move it, or put # before it.")
        draft.note(block, _HARMLESS[block.keyword])
