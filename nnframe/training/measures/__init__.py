"""Losses and metrics, pooled exactly over batches and ranks."""
