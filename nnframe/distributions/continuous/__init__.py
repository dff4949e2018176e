"""The families of one real number."""
