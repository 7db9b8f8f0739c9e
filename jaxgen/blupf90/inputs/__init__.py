"""Reading the data and the pedigree that a parameter file names."""
