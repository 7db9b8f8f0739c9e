"""The transitions of one chain. Each is a pure function that leaves the posterior unchanged.

In the formulas here, a random term's effects are u = Lz. L is the lower root of their covariance matrix G, and the
standardised effects z are N(0, A ⊗ I). R is the residual covariance matrix. The records enter through a working
likelihood with weights D and score g: a change Δ in the fitted values changes the log likelihood by g′Δ − ½ Δ′DΔ.
"""
