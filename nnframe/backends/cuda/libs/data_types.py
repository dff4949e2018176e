"""The values of cudaDataType_t, from library_types.h, which cuBLASLt and cuSPARSE share."""

from nnframe.core import dtypes

CUDA_R_32F = 0
CUDA_R_64F = 1
CUDA_R_16F = 2
CUDA_R_16BF = 14

DATA_TYPES = {
    dtypes.float32: CUDA_R_32F,
    dtypes.float64: CUDA_R_64F,
    dtypes.float16: CUDA_R_16F,
    dtypes.bfloat16: CUDA_R_16BF,
}
