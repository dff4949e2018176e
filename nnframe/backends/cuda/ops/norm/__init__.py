"""Batch, group and layer norm, and softmax."""
