"""Tables of columns that remember their lines, and what can be wrong with them."""
