"""Saving and loading, in files that cannot hold code."""

from nnframe.serialization.files import load, save

__all__ = ["load", "save"]
