"""Reading a model's genotypes, from files of any format."""

from pathlib import Path

from jaxgen.errors import InputError
from jaxgen.io.genotypes.batches import join_batches
from jaxgen.io.genotypes.formats.plink import read_plink
from jaxgen.io.genotypes.formats.snp_file import read_snp_file
from jaxgen.io.genotypes.formats.vcf import read_vcf
from jaxgen.io.genotypes.genotypes import GenotypeBatch, Genotypes
from jaxgen.spec.genomic import PLINK_ENDINGS, VCF_ENDINGS, GenotypeSource

_OTHER_PLINK_ENDINGS = (".bim", ".fam", ".ped", ".pgen", ".raw")


def read_genotypes(sources: list[GenotypeSource]) -> Genotypes:
    """The genotypes of all batches. Animals and markers are in the order in which the files first have them."""
    genotypes, is_mixed_up = join_batches([_read_batch(source) for source in sources])
    if is_mixed_up.all():
        raise InputError(
            f"{genotypes.name}: every animal has several samples, and they disagree. Check that each ID stands for one "
            "animal, and that the batches count the same alleles."
        )
    return genotypes.select(~is_mixed_up, slice(None))


def _read_batch(source: GenotypeSource) -> GenotypeBatch:
    path = Path(source.path)
    if source.path.lower().endswith(PLINK_ENDINGS):
        return read_plink(path)
    if source.path.lower().endswith(VCF_ENDINGS):
        return read_vcf(path)
    is_plink_prefix = not path.exists() and Path(f"{path}.bed").exists()
    if is_plink_prefix or path.suffix.lower() in _OTHER_PLINK_ENDINGS:
        raise InputError(f"{path}: of PLINK's files, name the .bed, with its ending. plink --make-bed writes one.")
    return read_snp_file(path, source.map)
