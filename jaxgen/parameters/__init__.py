"""How a family or a relationship declares parameters, and what a model file states about them."""
