"""What exists only for compatibility: with PyTorch, and with what earlier releases stored."""
