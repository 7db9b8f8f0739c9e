"""How a trait's records arise from its linear predictors."""
