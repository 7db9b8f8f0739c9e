"""A relationship matrix that the user gives, or its inverse."""
