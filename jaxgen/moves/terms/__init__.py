"""The move of one random term, and the steps that it is made of."""
