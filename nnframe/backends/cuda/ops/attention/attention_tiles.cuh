// The tiles of flash_attention.cu, and their products on the tensor cores.
//
// A warp keeps 16 rows of one operand in registers, as an `Own`. The other operand passes through
// shared memory as a `FloatTile` or a `HalfTile`, which have the same methods.
#pragma once

#include "common.cuh"

// One head of an operand. Reads past its bounds give zeros, by clamping and not by branching.
template <class T>
struct Matrix {
    T* data;
    int row_stride, column_stride, rows, columns;

    NF_INLINE bool has(int r, int c) const { return r < rows && c < columns; }
    NF_INLINE T& at(int r, int c) const { return data[r * row_stride + c * column_stride]; }
    NF_INLINE T clamped(int r, int c) const { return at(min(r, rows - 1), min(c, columns - 1)); }
    NF_INLINE T operator()(int r, int c) const {
        const T value = clamped(r, c);
        return has(r, c) ? value : T();
    }
};

// A warp's 16 x N tile in the layout of mma accumulators: four elements a thread for every 8
// columns.
template <int N>
struct WarpTile {
    float fragments[N / 8][4];

    // Calls `visit(element, half, row, column)`, where `half` tells a thread's two rows apart.
    template <class Visit>
    NF_INLINE void each(int row, int column, Visit visit) {
        row += threadIdx.x % 32 / 4, column += threadIdx.x % 4 * 2;
        NF_UNROLL(n, N / 8) NF_UNROLL(i, 4)
            visit(fragments[n][i], i / 2, row + i / 2 * 8, column + 8 * n + i % 2);
    }
};

// TF32 tensor cores truncate an operand's last 13 bits. With EXACT, two more products restore them
// (3xTF32). Without it, the operands are rounded to nearest first.
template <bool EXACT>
struct Precision {
    static NF_INLINE float rounded(float x) { return EXACT ? x : biased_for_tf32(x); }

    static NF_INLINE void multiply(float (&y)[4], const float (&a)[4], float b0, float b1) {
        const auto step = [&](auto of_a, auto of_b) {
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(y[0]), "+f"(y[1]), "+f"(y[2]), "+f"(y[3])
                : "r"(of_a(a[0])), "r"(of_a(a[2])), "r"(of_a(a[1])), "r"(of_a(a[3])),
                  "r"(of_b(b0)), "r"(of_b(b1)));
        };
        const auto high = [](float x) { return __float_as_uint(x); };
        const auto low = [&](float x) { return high(x - __uint_as_float(high(x) & 0xffffe000)); };
        if constexpr (EXACT) step(low, high), step(high, low);
        step(high, high);
    }
};

// Rows of D floats, padded and swizzled so that neither product has bank conflicts.
template <int D, bool EXACT>
struct alignas(8) FloatTile {
    using Element = float;
    using Own = WarpTile<D>;
    using P = Precision<EXACT>;
    static constexpr int COLUMNS = D, ROWS = 32, PER_THREAD = ROWS * D / THREADS;
    float data[ROWS][D + 8];

    static NF_INLINE int swizzle(int r) { return (r & ~7) + (r % 8 / 2 ^ r % 2 * 6); }

    static NF_INLINE Own own(Matrix<const float> from, int row) {
        Own tile;
        tile.each(row, 0, [&](float& x, int, int r, int c) { x = P::rounded(from(r, c)); });
        return tile;
    }

    // Returns this thread's part of the dot products of two matrices' rows.
    static NF_INLINE Pack<float, 2> dots(Matrix<const float> a, Matrix<const float> b, int row) {
        Pack<float, 2> sums = {};
        Own().each(row, 0, [&](float, int half, int r, int c) { sums[half] += a(r, c) * b(r, c); });
        return sums;
    }

    static NF_INLINE void store(WarpTile<D> tile, Matrix<float> to, int row, float factor) {
        tile.each(row, 0, [&](float x, int, int r, int c) {
            if (to.has(r, c)) to.at(r, c) = x * factor;
        });
    }

    static NF_INLINE Pack<float, PER_THREAD> fetch(Matrix<const float> from, int row) {
        Pack<float, PER_THREAD> part;
        NF_UNROLL(i, PER_THREAD)
            part[i] = from(row + i * (THREADS / D) + threadIdx.x / D, threadIdx.x % D);
        return part;
    }

    NF_INLINE void put(Pack<float, PER_THREAD> part) {
        NF_UNROLL(i, PER_THREAD)
            data[swizzle(i * (THREADS / D) + threadIdx.x / D)][threadIdx.x % D] =
                P::rounded(part[i]);
    }

    // Returns `own` times the transpose of this tile.
    NF_INLINE WarpTile<ROWS> times_transposed(const Own& own) const {
        const float* mine = &data[swizzle(threadIdx.x % 32 / 4)][threadIdx.x % 4 * 2];
        WarpTile<ROWS> y = {};
        NF_UNROLL(k, D / 8) NF_UNROLL(n, ROWS / 8) {
            const auto b = *reinterpret_cast<const Pack<float, 2>*>(mine + 8 * (n * (D + 8) + k));
            P::multiply(y.fragments[n], own.fragments[k], b[0], b[1]);
        }
        return y;
    }

    // Adds `weights` times this tile to `sums`. Tensor cores accumulate with rounding towards zero,
    // so each tile's product is summed apart and then added.
    NF_INLINE void accumulate_product(WarpTile<ROWS> weights, WarpTile<D>& sums) const {
        weights.each(0, 0, [](float& x, int, int, int) { x = P::rounded(x); });
        const int column = threadIdx.x % 32 / 4, row = threadIdx.x % 4 * 2;
        const float *even = &data[swizzle(row)][column], *odd = &data[swizzle(row + 1)][column];
        NF_UNROLL(n, D / 8) {
            float y[4] = {};
            NF_UNROLL(k, ROWS / 8) {
                const int at = 8 * (k * (D + 8) + n);
                P::multiply(y, weights.fragments[k], even[at], odd[at]);
            }
            NF_UNROLL(i, 4) sums.fragments[n][i] += y[i];
        }
    }
};

// Rows of D numbers in half precision, padded so that ldmatrix has no bank conflicts. The matrices'
// rows must be dense, and start and end on multiples of 16 bytes. With FULL they are D long.
template <class T, int D, int N, bool FULL>
struct alignas(16) HalfTile {
    using Element = T;
    using Fragment = Pack<uint32, 4>;  // of 16 x 16 elements, or 8 consecutive ones
    using Own = Pack<Fragment, D / 16>;
    static constexpr int COLUMNS = D, ROWS = N, PACKS = N * D / 8;
    static constexpr int PER_THREAD = (PACKS + THREADS - 1) / THREADS;
    T data[ROWS][D + 8];

    // Rows past the end repeat the last one. Their weights are 0, and their results not stored.
    template <class Words>
    static NF_INLINE Words read(Matrix<const T> from, int r, int c) {
        if (!FULL && c >= from.columns) return {};
        const T* row = from.data + min(r, from.rows - 1) * from.row_stride;
        return *reinterpret_cast<const Words*>(row + c);
    }

    static NF_INLINE void multiply(float (&y)[4], Fragment a, uint32 b0, uint32 b1) {
        if constexpr (same<T, float16>)
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(y[0]), "+f"(y[1]), "+f"(y[2]), "+f"(y[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
        else
            asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(y[0]), "+f"(y[1]), "+f"(y[2]), "+f"(y[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }

    // Loads four 8 x 8 matrices. Each thread of the warp names one of their rows.
    template <bool TRANSPOSED>
    NF_INLINE Fragment matrices(int r, int c) const {
        const uint32 address = __cvta_generic_to_shared(&data[r][c]);
        Fragment y;
        if constexpr (TRANSPOSED)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3]) : "r"(address));
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3]) : "r"(address));
        return y;
    }

    static NF_INLINE Own own(Matrix<const T> from, int row) {
        const int r = row + threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
        Own tile;
        NF_UNROLL(k, D / 16) NF_UNROLL(i, 4)
            tile[k][i] = read<uint32>(from, r + i % 2 * 8, c + 16 * k + i / 2 * 8);
        return tile;
    }

    static NF_INLINE Pack<float, 2> dots(Matrix<const T> a, Matrix<const T> b, int row) {
        Pack<float, 2> sums = {};
        NF_UNROLL(half, 2) NF_UNROLL(k, (D + 31) / 32) {
            const int r = row + threadIdx.x % 32 / 4 + 8 * half, c = 32 * k + threadIdx.x % 4 * 8;
            if (D % 32 && c >= D) continue;
            const auto x = read<Pack<T, 8>>(a, r, c), y = read<Pack<T, 8>>(b, r, c);
            NF_UNROLL(i, 8) sums[half] += widen(x[i]) * widen(y[i]);
        }
        return sums;
    }

    static NF_INLINE void store(WarpTile<D> tile, Matrix<T> to, int row, float factor) {
        NF_UNROLL(n, D / 8) NF_UNROLL(half, 2) {
            const int r = row + threadIdx.x % 32 / 4 + 8 * half, c = 8 * n + threadIdx.x % 4 * 2;
            const float* x = &tile.fragments[n][2 * half];
            uint32* target = reinterpret_cast<uint32*>(to.data + r * to.row_stride + c);
            if (r < to.rows && (FULL || c < to.columns)) *target = rounded_pair<T>(x[0] * factor, x[1] * factor);
        }
    }

    static NF_INLINE Pack<Fragment, PER_THREAD> fetch(Matrix<const T> from, int row) {
        Pack<Fragment, PER_THREAD> part;
        NF_UNROLL(i, PER_THREAD) {
            const int at = min(i * THREADS + int(threadIdx.x), PACKS - 1);
            part[i] = read<Fragment>(from, row + at / (D / 8), at % (D / 8) * 8);
        }
        return part;
    }

    NF_INLINE void put(Pack<Fragment, PER_THREAD> part) {
        NF_UNROLL(i, PER_THREAD) if (const int at = i * THREADS + threadIdx.x; at < PACKS)
            *reinterpret_cast<Fragment*>(&data[at / (D / 8)][at % (D / 8) * 8]) = part[i];
    }

    NF_INLINE WarpTile<ROWS> times_transposed(const Own& own) const {
        const int lane = threadIdx.x % 32, r = lane / 16 * 8 + lane % 8, c = lane / 8 % 2 * 8;
        WarpTile<ROWS> y = {};
        NF_UNROLL(k, D / 16) NF_UNROLL(n, ROWS / 16) {
            const Fragment b = matrices<false>(16 * n + r, 16 * k + c);
            multiply(y.fragments[2 * n], own[k], b[0], b[1]);
            multiply(y.fragments[2 * n + 1], own[k], b[2], b[3]);
        }
        return y;
    }

    NF_INLINE void accumulate_product(WarpTile<ROWS> weights, WarpTile<D>& sums) const {
        const int lane = threadIdx.x % 32, r = lane % 16, c = lane / 16 * 8;
        NF_UNROLL(k, ROWS / 16) {
            Fragment a;
            NF_UNROLL(i, 4) {
                const float* x = &weights.fragments[2 * k + i / 2][i % 2 * 2];
                a[i] = rounded_pair<T>(x[0], x[1]);
            }
            NF_UNROLL(n, D / 16) {
                const Fragment b = matrices<true>(16 * k + r, 16 * n + c);
                multiply(sums.fragments[2 * n], a, b[0], b[1]);
                multiply(sums.fragments[2 * n + 1], a, b[2], b[3]);
            }
        }
    }
};
