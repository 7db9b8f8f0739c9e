"""The kinds of record. A module holds all that is particular to one: reading, probability and simulation."""
