"""Drawing related levels a tile at a time, for any sparse inverse."""
