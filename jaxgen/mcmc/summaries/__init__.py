"""What is kept of the draws."""
