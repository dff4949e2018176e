// Float32 attention after FlashAttention-2 (Dao, 2023): an online softmax over tiles, so the
// attention matrix is never stored.
//
// A block owns BLOCK_ROWS queries, 16 for each warp, in registers. Keys and values stream through
// double-buffered shared memory, TILE rows at a time. The backward pass is two launches of that
// shape, one that owns queries and one that owns keys, so it needs no atomics.
//
// It needs TF32 tensor cores (compute capability 8.0), a head dimension D of 16, 32 or 64 after
// padding, and offsets within a head that fit in 32 bits.
#include "common.cuh"

constexpr int BLOCK_ROWS = THREADS / 2;  // the rows that a block owns
constexpr int TILE = 32;          // the streamed rows in one tile

struct Strides {
    int64 batch, head, row, column;
};

struct Problem {
    int64 heads, queries, keys, depth, width, causal;
    double scale, rescale;  // `rescale` is 1 / (1 - p) of the dropout
    Strides q, k, v, bias, kept, g;
};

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

    NF_INLINE void store(Matrix<float> to, int row, float factor) {
        each(row, 0, [&](float x, int, int r, int c) {
            if (to.has(r, c)) to.at(r, c) = x * factor;
        });
    }
};

// TF32 tensor cores truncate an operand's last 13 bits. With EXACT, two more products restore them
// (3xTF32). Without it, the operands are rounded to nearest first.
template <bool EXACT>
struct Precision {
    static NF_INLINE float rounded(float x) {
        return EXACT ? x : fmaf(__uint_as_float(__float_as_uint(x) & 0xff800000), 0x1p-11f, x);
    }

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

// TILE rows in shared memory, padded and swizzled so that neither product has bank conflicts.
template <int D, class P>
struct alignas(8) SharedTile {
    static constexpr int PER_THREAD = TILE * D / THREADS;
    float data[TILE][D + 8];

    static NF_INLINE int swizzle(int r) { return (r & ~7) + (r % 8 / 2 ^ r % 2 * 6); }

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
    NF_INLINE WarpTile<TILE> times_transposed(const WarpTile<D>& own) const {
        const float* mine = &data[swizzle(threadIdx.x % 32 / 4)][threadIdx.x % 4 * 2];
        WarpTile<TILE> y = {};
        NF_UNROLL(k, D / 8) NF_UNROLL(n, TILE / 8) {
            const auto b = *reinterpret_cast<const Pack<float, 2>*>(mine + 8 * (n * (D + 8) + k));
            P::multiply(y.fragments[n], own.fragments[k], b[0], b[1]);
        }
        return y;
    }

    // Adds `weights` times this tile to `sums`. Tensor cores accumulate with rounding towards zero,
    // so each tile's product is summed apart and then added.
    NF_INLINE void accumulate_product(WarpTile<TILE> weights, WarpTile<D>& sums) const {
        weights.each(0, 0, [](float& x, int, int, int) { x = P::rounded(x); });
        const int column = threadIdx.x % 32 / 4, row = threadIdx.x % 4 * 2;
        const float *even = &data[swizzle(row)][column], *odd = &data[swizzle(row + 1)][column];
        NF_UNROLL(n, D / 8) {
            float y[4] = {};
            NF_UNROLL(k, TILE / 8) {
                const int at = 8 * (k * (D + 8) + n);
                P::multiply(y, weights.fragments[k], even[at], odd[at]);
            }
            NF_UNROLL(i, 4) sums.fragments[n][i] += y[i];
        }
    }
};

// A block's part of one head. The block owns keys if BY_KEYS, and otherwise queries.
template <int D, bool EXACT, bool BY_KEYS>
struct Pass {
    using P = Precision<EXACT>;
    const Problem& problem;
    int queries, keys, first, row;  // `first` and `row`: the block's and the warp's first row
    uint32 index;                   // of the head, in the whole batch

    NF_INLINE explicit Pass(const Problem& p) : problem(p), queries(p.queries), keys(p.keys) {
        const uint32 blocks = ((BY_KEYS ? keys : queries) + BLOCK_ROWS - 1) / BLOCK_ROWS,
                     all = gridDim.x / blocks;
        const uint32 rank = blockIdx.x / all;  // the blocks with the most to do go first
        index = blockIdx.x % all, first = BLOCK_ROWS * (BY_KEYS ? rank : blocks - 1 - rank);
        row = first + threadIdx.x / 32 * 16;
    }

    template <class T>
    NF_INLINE Matrix<T> input(T* data, Strides s, int rows, int columns) const {
        const uint32 heads = problem.heads;
        data += index / heads * s.batch + index % heads * s.head;
        return {data, int(s.row), int(s.column), rows, columns};
    }

    template <class T>
    NF_INLINE Matrix<T> dense(T* data, int rows, int columns) const {
        return {data + int64(index) * rows * columns, columns, 1, rows, columns};
    }

    NF_INLINE WarpTile<D> own(Matrix<const float> from) const {
        WarpTile<D> tile;
        tile.each(row, 0, [&](float& x, int, int r, int c) { x = P::rounded(from(r, c)); });
        return tile;
    }

    NF_INLINE bool is_visible(int query, int key) const {
        return query < queries & key < keys & (!problem.causal | key <= query);
    }

    // Calls `use(start, tile of a, tile of b)` for each tile that the causal mask leaves to this
    // warp.
    template <class Use>
    NF_INLINE void each_tile(Matrix<const float> a, Matrix<const float> b, Use use) const {
        using T = SharedTile<D, P>;
        __shared__ T tiles[2][2];
        const bool causal = problem.causal;
        const int end = causal && !BY_KEYS ? min(a.rows, first + BLOCK_ROWS) : a.rows;
        int start = causal && BY_KEYS ? first : 0;
        auto of_a = T::fetch(a, start), of_b = T::fetch(b, start);
        for (int side = 0; start < end; start += TILE, side ^= 1) {
            tiles[side][0].put(of_a), tiles[side][1].put(of_b);
            __syncthreads();
            of_a = T::fetch(a, start + TILE), of_b = T::fetch(b, start + TILE);
            const bool masked = causal && (BY_KEYS ? start + TILE <= row : start >= row + 16);
            if (!masked && row < (BY_KEYS ? keys : queries))
                use(start, tiles[side][0], tiles[side][1]);
        }
    }
};

// Reduces over the four threads that hold a row.
template <class Merge>
NF_INLINE float row_reduce(float x, Merge merge) {
    x = merge(x, shuffle_xor(x, 1));
    return merge(x, shuffle_xor(x, 2));
}

NF_INLINE float row_sum(float x) { return row_reduce(x, [](float a, float b) { return a + b; }); }

// A query's probabilities are exp(score - row_max) * factor. `delta` is the dot product of its
// output and that output's gradient.
struct alignas(16) Statistics {
    float row_max, factor, delta, unused;
};

// Each kernel reads `bias` only if BIASED, and `kept` only if DROPS.
template <int D, bool EXACT, bool BIASED, bool DROPS>
NF_KERNEL flash_forward(const float* q, const float* k, const float* v, const float* bias,
                        const bool* kept, float* y, Statistics* statistics,
                        const __grid_constant__ Problem p) {
    const Pass<D, EXACT, false> pass(p);
    const auto biases = pass.input(bias, p.bias, p.queries, p.keys);
    const auto keeps = pass.input(kept, p.kept, p.queries, p.keys);
    const float scale = p.scale, none = -infinity<float>();
    grid_dependency_sync();
    const WarpTile<D> own = pass.own(pass.input(q, p.q, p.queries, p.depth));
    WarpTile<D> sums = {};
    float row_max[2] = {none, none}, total[2] = {};
    const auto add = [&](int start, auto& keys, auto& values) {
        WarpTile<TILE> scores = keys.times_transposed(own);
        float top[2] = {row_max[0], row_max[1]}, correction[2];
        scores.each(pass.row, start, [&](float& x, int half, int query, int key) {
            x = fmaf(x, scale, BIASED ? biases.clamped(query, key) : 0);
            x = pass.is_visible(query, key) ? x : none;
            top[half] = fmaxf(top[half], x);
        });
        NF_UNROLL(half, 2) {
            const float before = row_max[half];
            row_max[half] = row_reduce(top[half], [](float a, float b) { return fmaxf(a, b); });
            top[half] = row_max[half] == none ? 0 : row_max[half];
            total[half] *= correction[half] = __expf(before - top[half]);
        }
        scores.each(pass.row, start, [&](float& x, int half, int query, int key) {
            total[half] += x = __expf(x - top[half]);
            if (DROPS) x *= keeps.clamped(query, key);
        });
        sums.each(0, 0, [&](float& x, int half, int, int) { x *= correction[half]; });
        values.accumulate_product(scores, sums);
    };
    pass.each_tile(pass.input(k, p.k, p.keys, p.depth), pass.input(v, p.v, p.keys, p.width), add);

    const auto rows = pass.dense(statistics, p.queries, 1);
    NF_UNROLL(half, 2) {
        const int query = pass.row + threadIdx.x % 32 / 4 + 8 * half;
        const float sum = row_sum(total[half]);  // 0 for a query that sees nothing
        total[half] = sum == 0 ? 0 : 1 / sum;
        if (rows.has(query, threadIdx.x % 4))
            rows.at(query, 0) = {sum == 0 ? 0 : row_max[half], total[half], 0};
    }
    sums.each(0, 0, [&](float& x, int half, int, int) { x *= total[half]; });
    sums.store(pass.dense(y, p.queries, p.width), pass.row, p.rescale);
}

// The launch by queries computes dq and `delta`. The launch by keys then computes dk and dv.
template <int D, bool EXACT, bool BIASED, bool DROPS, bool BY_KEYS>
NF_KERNEL flash_backward(const float* q, const float* k, const float* v, const float* bias,
                         const bool* kept, const float* g, const float* y, const Statistics* known,
                         float* dq, float* dk, float* dv, Statistics* complete,
                         const __grid_constant__ Problem p) {
    const Pass<D, EXACT, BY_KEYS> pass(p);
    const auto queries = pass.input(q, p.q, p.queries, p.depth);
    const auto grads = pass.input(g, p.g, p.queries, p.width);
    const auto keys = pass.input(k, p.k, p.keys, p.depth),
               values = pass.input(v, p.v, p.keys, p.width);
    const auto biases = pass.input(bias, p.bias, p.queries, p.keys);
    const auto keeps = pass.input(kept, p.kept, p.queries, p.keys);
    const auto rows = pass.dense(complete, p.queries, 1);
    const float scale = p.scale, rescale = p.rescale;
    grid_dependency_sync();
    const WarpTile<D> scoring = pass.own(BY_KEYS ? keys : queries);
    WarpTile<D> mixed = pass.own(BY_KEYS ? values : grads), of_scoring = {}, of_values = {};
    Statistics own[2] = {};
    if constexpr (!BY_KEYS) {
        const auto results = pass.dense(y, p.queries, p.width);
        float dots[2] = {};
        mixed.each(pass.row, 0, [&](float, int half, int r, int c) {
            dots[half] += grads(r, c) * results(r, c);
        });
        NF_UNROLL(half, 2) {
            const int query = pass.row + threadIdx.x % 32 / 4 + 8 * half;
            own[half] = pass.dense(known, p.queries, 1)(query, 0);
            own[half].delta = row_sum(dots[half]);
            if (rows.has(query, threadIdx.x % 4)) rows.at(query, 0) = own[half];
        }
    }
    const auto add = [&](int start, auto& scored, auto& mixing) {
        WarpTile<TILE> weights = scored.times_transposed(scoring),
                       dscores = mixing.times_transposed(mixed);
        float* dscore = dscores.fragments[0];
        weights.each(pass.row, start, [&](float& x, int half, int r, int c) {
            const int query = BY_KEYS ? c : r, key = BY_KEYS ? r : c;
            const auto [row_max, factor, delta, _] = BY_KEYS ? rows.clamped(query, 0) : own[half];
            const float score = fmaf(x, scale, BIASED ? biases.clamped(query, key) : 0) - row_max;
            const float weight =
                __expf(pass.is_visible(query, key) ? score : -infinity<float>()) * factor;
            const float dropout_scale = DROPS ? keeps.clamped(query, key) * rescale : 1;
            *dscore = weight * (*dscore * dropout_scale - delta), dscore++;
            x = weight * dropout_scale;
        });
        scored.accumulate_product(dscores, of_scoring);
        if constexpr (BY_KEYS) mixing.accumulate_product(weights, of_values);
    };
    pass.each_tile(BY_KEYS ? queries : keys, BY_KEYS ? grads : values, add);
    of_scoring.store(pass.dense(BY_KEYS ? dk : dq, BY_KEYS ? p.keys : p.queries, p.depth), pass.row,
                     scale);
    if constexpr (BY_KEYS) of_values.store(pass.dense(dv, p.keys, p.width), pass.row, 1);
}
