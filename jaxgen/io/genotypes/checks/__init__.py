"""Quality control of genotypes, alone and against a pedigree."""
