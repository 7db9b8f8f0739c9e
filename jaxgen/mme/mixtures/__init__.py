"""Monte Carlo EM for mixtures."""
