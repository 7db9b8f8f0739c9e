"""From text to fields, labels and numbers."""
