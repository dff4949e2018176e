"""Matrix products (GEMM)."""
