"""The equations, their solution and their inverse."""
