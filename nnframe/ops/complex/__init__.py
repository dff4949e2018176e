"""Complex numbers, which kernels see as pairs of floats."""
