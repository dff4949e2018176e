"""Small tools that know nothing of neural networks."""
