"""The model as arrays and pure functions: its terms, its covariance matrices and its joint density.

Begin with `grouping.py`, which defines the words linear predictor, feature, link and cell. `fixed_terms.py` and
`terms.py` build the terms from these, `position.py` lists the unknowns, and `joint.py` puts the whole model together.
"""
