"""`nnframe run` and `nnframe check`, for programs that are written for PyTorch."""
