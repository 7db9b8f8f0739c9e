"""The fixed effects, in a basis that mixes well."""
