"""What the back ends share: scalar functions, the NumPy reference, and device memory."""
