"""Finding the modes of a mixture's posterior, and following which of them the chains are in."""
