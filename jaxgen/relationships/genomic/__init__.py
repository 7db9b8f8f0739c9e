"""Genomic relationships, alone (GBLUP) or joined to those of a pedigree (single-step)."""
