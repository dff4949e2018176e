// The product of one row and a matrix, as in inference on one sample. It is bound by the latency of
// memory, so it is one launch in which each thread has many vectors of the matrix in flight.
//
// A group of threads shares out the depth. If that runs along the matrix's rows (K_MAJOR), a warp
// takes one output. Otherwise a block takes two vectors of outputs, which are a sector of 32 bytes.
// Rows must be whole aligned vectors. `bias` and `addend` may be null.
#include "common.cuh"

constexpr int IN_FLIGHT = 12;

template <class T, bool K_MAJOR, int V = 16 / sizeof(T)>
NF_KERNEL gemv(const T* x, const Pack<T, V>* matrix, const T* bias, const T* addend, const T* gate,
               T* y, int64 columns, int64 depth, int64 stride, int64 relu) {
    constexpr int OUTPUTS = K_MAJOR ? 1 : V, TERMS = V / OUTPUTS;  // of one vector
    constexpr int GROUP = K_MAJOR ? 32 : THREADS / 2, THREAD_STRIDE = K_MAJOR ? 1 : 2;
    const int rank = threadIdx.x / THREAD_STRIDE % GROUP, steps = depth / TERMS;
    const int64 wanted = K_MAJOR ? thread_index() / 32 : 2 * blockIdx.x + threadIdx.x % 2;
    const int64 output = min(wanted, columns / OUTPUTS - 1);
    grid_dependency_sync();
    Pack<float, OUTPUTS> sums = {};
    for (int first = rank; first < steps; first += IN_FLIGHT * GROUP) {
        Pack<T, V> weights[IN_FLIGHT];
        Pack<T, TERMS> terms[IN_FLIGHT];
        NF_UNROLL(i, IN_FLIGHT) {
            const int k = min(first + i * GROUP, steps - 1);
            weights[i] = matrix[K_MAJOR ? output * stride + k : k * stride + output];
            terms[i] = reinterpret_cast<const Pack<T, TERMS>*>(x)[k];
        }
        NF_UNROLL(i, IN_FLIGHT) if (first + i * GROUP < steps)
            NF_UNROLL(j, V) sums[j % OUTPUTS] += widen(terms[i][j % TERMS]) * widen(weights[i][j]);
    }
    const int64 column = output * OUTPUTS + rank % OUTPUTS;
    const float shift = bias ? widen(bias[column]) : 0, added = addend ? widen(addend[column]) : 0;
    sums = group_sum(sums, GROUP, THREAD_STRIDE);
    float value = sums[0];
    NF_UNROLL(j, OUTPUTS) if (rank == j) value = sums[j];
    value = rounded_to<T>(value + shift) + added;
    if (relu) value = nf::relu(value);
    if (gate) value = nf::gate(value, widen(gate[column]));
    if (wanted == output && rank < OUTPUTS) y[column] = T(value);
}
