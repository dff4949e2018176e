"""Between an op and its kernel: plans, launches, deferral and the back-end interface."""
