"""The records that a model can use: their variables, their weights and their animals."""
