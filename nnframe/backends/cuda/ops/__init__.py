"""The ops' kernels. Each module plans launches of the CUDA source that lies beside it."""
