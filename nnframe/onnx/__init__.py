"""Stored graphs, in and out."""
