"""What a run gives back: tables, draws and files."""
