"""Markov chain Monte Carlo: choosing the moves, running the chains and deciding when to stop."""
