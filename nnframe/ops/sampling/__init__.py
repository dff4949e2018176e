"""Samplers, which turn a generator's draws into other distributions."""
