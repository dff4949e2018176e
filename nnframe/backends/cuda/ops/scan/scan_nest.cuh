// The scans, loads and sums of the kernels that scan_nest.py generates.
//
// A block takes ROWS by COLUMNS lanes through all of time, and makes a single pass over memory. In
// each round its threads take SEGMENTS consecutive chunks of CHUNK steps, which they hold in
// registers. With several segments, each thread first reduces its chunk to one step, and those
// steps are applied in turn to find where each chunk starts.
#pragma once

#include "loop_nest.cuh"

template <class T>
struct alignas(2 * sizeof(T)) Complex {
    T real, imaginary;
    Complex() = default;
    NF_INLINE Complex(T real, T imaginary = 0) : real(real), imaginary(imaginary) {}
    NF_INLINE bool operator==(Complex z) const {
        return real == z.real && imaginary == z.imaginary;
    }
    NF_INLINE Complex operator+(Complex z) const {
        return {real + z.real, imaginary + z.imaginary};
    }
    NF_INLINE Complex operator*(Complex z) const {
        return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
    }
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

// The last two axes are the rows and the columns. An output that sums one has a place for each
// tile.
template <int WORDS, int RANK>
struct ScanArguments {
    uint64 words[WORDS];
    int64 steps, sizes[RANK], strides[WORDS][RANK];
};

template <int BYTES>
NF_INLINE char* shared_table() {
    __shared__ Pack<double, 2> table[BYTES / 16];
    return reinterpret_cast<char*>(table);
}

template <int CHUNK, int RANK, int ROWS, int COLUMNS, bool REVERSE, int TABLE_BYTES>
struct Sweep {
    static constexpr int LANES = ROWS * COLUMNS, SEGMENTS = THREADS / LANES;
    template <class T>
    using Chunk = Pack<T, CHUNK>;

    const int segment = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const int64 steps, rounds;
    int64 tile[RANK];
    int rows, columns;  // of this tile, that exist
    int64 round = 0;

    NF_INLINE Sweep(int64 steps, const int64* sizes)
        : steps(steps), rounds((steps + SEGMENTS * CHUNK - 1) / (SEGMENTS * CHUNK)) {
        int64 position = blockIdx.x;
        tile[RANK - 1] = unravel(position, (sizes[RANK - 1] + COLUMNS - 1) / COLUMNS);
        tile[RANK - 2] = unravel(position, (sizes[RANK - 2] + ROWS - 1) / ROWS);
        for (int axis = RANK - 3; axis >= 0; axis--) tile[axis] = unravel(position, sizes[axis]);
        rows = min(sizes[RANK - 2] - tile[RANK - 2] * ROWS, int64(ROWS));
        columns = min(sizes[RANK - 1] - tile[RANK - 1] * COLUMNS, int64(COLUMNS));
    }

    NF_INLINE bool has_lane() const { return lane / COLUMNS < rows && lane % COLUMNS < columns; }
    NF_INLINE int64 first_chunk() const {
        return (REVERSE ? rounds - 1 - round : round) * SEGMENTS;
    }
    NF_INLINE int64 chunk() const { return first_chunk() + segment; }
    NF_INLINE bool is_whole() const { return (first_chunk() + SEGMENTS) * CHUNK <= steps; }

    // Returns how many of this thread's steps exist.
    template <bool WHOLE>
    NF_INLINE int count() const {
        return WHOLE ? CHUNK : int(max(min(steps - chunk() * CHUNK, int64(CHUNK)), int64(0)));
    }

    template <class T>
    NF_INLINE T* start(uint64 word, const int64* strides, int tile_rows, int tile_columns) const {
        int64 offset = tile[RANK - 2] * tile_rows * strides[RANK - 2] +
                       tile[RANK - 1] * tile_columns * strides[RANK - 1];
        NF_UNROLL(axis, RANK - 2) offset += tile[axis] * strides[axis];
        return reinterpret_cast<T*>(word) + offset;
    }

    // Returns this lane's element at time 0. A thread without a lane reads another's.
    template <class T>
    NF_INLINE T* own(uint64 word, const int64* strides) const {
        const int row = min(lane / COLUMNS, rows - 1), column = min(lane % COLUMNS, columns - 1);
        return start<T>(word, strides, ROWS, COLUMNS) + row * strides[RANK - 2] +
               column * strides[RANK - 1];
    }

    template <bool WHOLE, class T>
    NF_INLINE T load(const T* x, int64 stride, int i) const {
        return x[(WHOLE ? chunk() * CHUNK + i : min(chunk() * CHUNK + i, steps - 1)) * stride];
    }

    template <class T>
    NF_INLINE T load_checkpoint(const T* x, int64 stride) const {
        return x[min(chunk(), (steps - 1) / CHUNK) * stride];
    }

    template <bool WHOLE, class T>
    NF_INLINE void store(T* y, int64 stride, int i, T value) const {
        if (has_lane() && i < count<WHOLE>()) y[(chunk() * CHUNK + i) * stride] = value;
    }

    // Returns the state before each step, and advances `state` past them.
    template <bool WHOLE, bool BACKWARDS, class T>
    NF_INLINE Chunk<T> scan(const Chunk<T>& a, const Chunk<T>& b, T& state) const {
        Chunk<T> before;
        NF_UNROLL(step, CHUNK) {
            const int i = BACKWARDS ? CHUNK - 1 - step : step;
            before[i] = state;
            if (i < count<WHOLE>()) state = a[i] * state + b[i];
        }
        return before;
    }

    // Scans on from `carry`, the state after the last round, and notes where this chunk starts.
    template <bool WHOLE, class T>
    NF_INLINE Chunk<T> carry_on(const Chunk<T>& a, const Chunk<T>& b, T& carry, T& entry) const {
        entry = carry;
        if constexpr (SEGMENTS == 1) return scan<WHOLE, REVERSE>(a, b, carry);
        auto* table = reinterpret_cast<Pack<T, 2>*>(shared_table<TABLE_BYTES>());
        Pack<T, 2> whole = {T(1), T(0)};
        scan<WHOLE, REVERSE>(a, b, whole[1]);
        NF_UNROLL(i, CHUNK)
            if (i < count<WHOLE>()) whole[0] = whole[0] * a[i];
        __syncthreads();
        table[threadIdx.x] = whole;
        __syncthreads();
#pragma unroll 8
        for (int step = 0; step < SEGMENTS; step++) {
            const int other = REVERSE ? SEGMENTS - 1 - step : step;
            const Pack<T, 2> each = table[other * LANES + lane];
            if (other == segment) entry = carry;
            carry = carry == T(0) ? each[1] : each[0] * carry + each[1];  // even if a's overflow
        }
        T state = entry;
        return scan<WHOLE, REVERSE>(a, b, state);
    }

    // Stores each thread's N values, summed over the tile's rows, its columns, or both. A `stride`
    // in time of 0 sums the segments too. The whole block must call this.
    template <class Out, bool OVER_ROWS, bool OVER_COLUMNS, int64 STRIDE, class T, int N>
    NF_INLINE void store_sums(uint64 word, const int64* strides, const Pack<T, N>& values) const {
        constexpr int S = STRIDE ? SEGMENTS : 1, R = OVER_ROWS ? 1 : ROWS,
                      C = OVER_COLUMNS ? 1 : COLUMNS;
        constexpr int TERMS = THREADS / (S * R * C), ACROSS = COLUMNS / C, DOWN = ROWS / R;
        T* table = reinterpret_cast<T*>(shared_table<TABLE_BYTES>());
        __syncthreads();
        NF_UNROLL(i, N) table[i * THREADS + threadIdx.x] = has_lane() ? values[i] : 0;
        __syncthreads();
        Out* y = start<Out>(word, strides, R, C);
        for (int item = threadIdx.x; item < N * S * R * C; item += THREADS) {
            const int c = item % C, r = item / C % R, s = item / (C * R) % S,
                      i = item / (C * R * S);
            const T* terms = table + i * THREADS + s * LANES + r * COLUMNS + c;
            T sum = 0;
#pragma unroll 16
            for (int term = 0; term < TERMS; term++) {
                const int column = (term + item * ACROSS / 32) % ACROSS;  // spread over the banks
                const int row = term / ACROSS % DOWN, other = term / (ACROSS * DOWN);
                sum += terms[other * LANES + row * COLUMNS + column];
            }
            const int64 t = STRIDE ? (first_chunk() + s) * CHUNK + i : 0;
            if (t < steps && r < rows && c < columns)
                y[t * STRIDE + r * strides[RANK - 2] + c * strides[RANK - 1]] = convert<Out>(sum);
        }
    }
};

template <bool VALUE>
struct Flag {
    static constexpr bool value = VALUE;
};
