"""The random groups that follow a pedigree, as the genetic matrix and the pedigree of a model."""
