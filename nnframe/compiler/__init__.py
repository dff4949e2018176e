"""`nf.compile`: a whole training step, traced once, optimised, and replayed in one call."""
