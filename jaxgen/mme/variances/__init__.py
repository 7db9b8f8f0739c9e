"""REML, Laplace's method and approximate EM."""
