"""Reductions and prefix scans along axes."""
