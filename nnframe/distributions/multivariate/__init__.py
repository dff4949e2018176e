"""The families of real vectors and matrices."""
