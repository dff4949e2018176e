"""Fused elementwise kernels, whose source is generated."""
