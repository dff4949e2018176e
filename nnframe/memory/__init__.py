"""A device's memory: its figures, its limit, and what happens when it runs out."""
