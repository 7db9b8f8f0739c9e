"""The model as arrays and pure functions. The long axis (rows, cells or levels) is always the last."""
