"""Genotypes: reading them from PLINK, BLUPF90 and VCF files, joining batches, and quality control."""
