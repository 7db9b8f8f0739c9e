"""What a run reports, as functions of the model's unknowns. `fit` and `solve` share them."""
