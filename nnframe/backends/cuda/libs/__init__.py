"""Bindings of NVIDIA's libraries: cuBLASLt, cuDNN, cuSPARSE and NCCL."""
