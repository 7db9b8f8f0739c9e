"""Writing the text of the model file, and the tables that had to be made for it."""
