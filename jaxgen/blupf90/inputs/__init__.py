"""Reading the data, pedigree and matrix files that a parameter file names."""
