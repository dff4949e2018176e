"""Saving and loading. nnframe's own files cannot hold code."""

from nnframe.serialization.files import load, save

__all__ = ["load", "save"]
