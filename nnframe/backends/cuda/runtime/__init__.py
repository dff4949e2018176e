"""What all kernels run on: devices, memory, compilation, launches and CUDA graphs."""
