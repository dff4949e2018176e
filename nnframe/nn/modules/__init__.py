"""Module, and the layers that are built on it."""
