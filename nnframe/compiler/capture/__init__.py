"""Deferring a function's launches, and finding or compiling the program for their log."""
