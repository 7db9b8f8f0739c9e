"""Tables and pedigrees: reading, checks and inbreeding."""
