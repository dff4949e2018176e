"""Tracing a user's function, and deciding when its trace still holds."""
