"""`nf.compile`: launches are logged at each call, and recurring logs run as optimised programs."""
