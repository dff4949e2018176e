"""Tensors, the op record, the kernel contract, the tape's nodes and `apply`."""
