"""Memory and kernels for each kind of device. Each is imported when a tensor first needs it."""
