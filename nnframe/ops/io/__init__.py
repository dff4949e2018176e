"""Exchange with Python, other array libraries and pickle."""
