"""Arrays and linear algebra. The long axis of an array (rows, cells or levels) is always its last."""
