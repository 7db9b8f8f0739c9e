"""How the levels of a random term are related. Each kind is one module, or one folder."""
