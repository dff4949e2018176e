// Attention in float32 that never holds all the weights, after Dao's FlashAttention-2.
//
// A warp keeps 16 rows of one side in registers, and the other side streams past in tiles. The
// gradient is two such passes, one for the queries and one for the keys, so it needs no atomics.
#include "common.cuh"

constexpr int OWN = THREADS / 2;  // rows of a block
constexpr int TILE = 32;          // rows of the other side at a time

struct Strides {
    int64 batch, head, row, column;
};

struct Problem {
    int64 heads, queries, keys, depth, width, causal;
    double scale, rescale;  // the second makes up for dropout
    Strides q, k, v, bias, kept, g;
};

// One head's part of an operand. It reads as zeros past its ends. No load waits behind a branch.
template <class T>
struct Matrix {
    T* data;
    int down, across, rows, columns;

    NF_INLINE bool has(int r, int c) const { return r < rows && c < columns; }
    NF_INLINE T& at(int r, int c) const { return data[r * down + c * across]; }
    NF_INLINE T nearest(int r, int c) const { return at(min(r, rows - 1), min(c, columns - 1)); }
    NF_INLINE T operator()(int r, int c) const {
        const T value = nearest(r, c);
        return has(r, c) ? value : T();
    }
};

// A warp's 16 rows of N columns. Each thread has four elements of every 8 columns.
template <int N>
struct Strip {
    float patches[N / 8][4];

    // Calls `visit(element, half, row, column)`, where `half` tells a thread's two rows apart.
    template <class Visit>
    NF_INLINE void each(int row, int column, Visit visit) {
        row += threadIdx.x % 32 / 4, column += threadIdx.x % 4 * 2;
        NF_LANES(n, N / 8) NF_LANES(i, 4)
            visit(patches[n][i], i / 2, row + i / 2 * 8, column + 8 * n + i % 2);
    }

    NF_INLINE void store(Matrix<float> to, int row, float factor) {
        each(row, 0, [&](float x, int, int r, int c) { if (to.has(r, c)) to.at(r, c) = x * factor; });
    }
};

// Tensor cores drop an operand's last 13 bits. EXACT products add what is dropped in two more steps.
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

// TILE rows in shared memory. They are padded and shuffled so that neither product meets a conflict.
template <int D, class P>
struct alignas(8) Tile {
    static constexpr int SHARE = TILE * D / THREADS;
    float data[TILE][D + 8];

    static NF_INLINE int place(int r) { return (r & ~7) + (r % 8 / 2 ^ r % 2 * 6); }

    static NF_INLINE Pack<float, SHARE> fetch(Matrix<const float> from, int row) {
        Pack<float, SHARE> share;
        NF_LANES(i, SHARE) share[i] = from(row + i * (THREADS / D) + threadIdx.x / D, threadIdx.x % D);
        return share;
    }

    NF_INLINE void put(Pack<float, SHARE> share) {
        NF_LANES(i, SHARE)
            data[place(i * (THREADS / D) + threadIdx.x / D)][threadIdx.x % D] = P::rounded(share[i]);
    }

    // `own` times the transpose of this.
    NF_INLINE Strip<TILE> compared(const Strip<D>& own) const {
        const float* mine = &data[place(threadIdx.x % 32 / 4)][threadIdx.x % 4 * 2];
        Strip<TILE> y = {};
        NF_LANES(k, D / 8) NF_LANES(n, TILE / 8) {
            const auto b = *reinterpret_cast<const Pack<float, 2>*>(mine + 8 * (n * (D + 8) + k));
            P::multiply(y.patches[n], own.patches[k], b[0], b[1]);
        }
        return y;
    }

    // Adds `weights` times this. Tensor cores round a sum towards zero, so theirs are kept short.
    NF_INLINE void mix(Strip<TILE> weights, Strip<D>& sums) const {
        weights.each(0, 0, [](float& x, int, int, int) { x = P::rounded(x); });
        const int column = threadIdx.x % 32 / 4, row = threadIdx.x % 4 * 2;
        const float *even = &data[place(row)][column], *odd = &data[place(row + 1)][column];
        NF_LANES(n, D / 8) {
            float y[4] = {};
            NF_LANES(k, TILE / 8) {
                const int at = 8 * (k * (D + 8) + n);
                P::multiply(y, weights.patches[k], even[at], odd[at]);
            }
            NF_LANES(i, 4) sums.patches[n][i] += y[i];
        }
    }
};

// A block's work on one head, whose own rows are the keys if BY_KEYS, and else the queries.
template <int D, bool EXACT, bool BY_KEYS>
struct Pass {
    using P = Precision<EXACT>;
    const Problem& problem;
    int queries, keys, first, row;  // the last two: of the block, and of the warp
    uint32 index;                   // of the head, in the whole batch

    NF_INLINE explicit Pass(const Problem& p) : problem(p), queries(p.queries), keys(p.keys) {
        const uint32 blocks = ((BY_KEYS ? keys : queries) + OWN - 1) / OWN, all = gridDim.x / blocks;
        const uint32 rank = blockIdx.x / all;  // the blocks with the most to do go first
        index = blockIdx.x % all, first = OWN * (BY_KEYS ? rank : blocks - 1 - rank);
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

    NF_INLINE Strip<D> own(Matrix<const float> from) const {
        Strip<D> strip;
        strip.each(row, 0, [&](float& x, int, int r, int c) { x = P::rounded(from(r, c)); });
        return strip;
    }

    NF_INLINE bool sees(int query, int key) const {
        return query < queries & key < keys & (!problem.causal | key <= query);
    }

    // Calls `use(start, tile of a, tile of b)` for the tiles that this warp's rows meet.
    template <class Use>
    NF_INLINE void each_tile(Matrix<const float> a, Matrix<const float> b, Use use) const {
        using T = Tile<D, P>;
        __shared__ T tiles[2][2];
        const bool causal = problem.causal;
        const int end = causal && !BY_KEYS ? min(a.rows, first + OWN) : a.rows;
        int start = causal && BY_KEYS ? first : 0;
        auto of_a = T::fetch(a, start), of_b = T::fetch(b, start);
        for (int side = 0; start < end; start += TILE, side ^= 1) {
            tiles[side][0].put(of_a), tiles[side][1].put(of_b);
            __syncthreads();
            of_a = T::fetch(a, start + TILE), of_b = T::fetch(b, start + TILE);
            const bool hidden = causal && (BY_KEYS ? start + TILE <= row : start >= row + 16);
            if (!hidden && row < (BY_KEYS ? keys : queries)) use(start, tiles[side][0], tiles[side][1]);
        }
    }
};

// Over the four threads that share a row.
template <class Merge>
NF_INLINE float along_row(float x, Merge merge) {
    x = merge(x, exchange(x, 1));
    return merge(x, exchange(x, 2));
}

NF_INLINE float row_sum(float x) { return along_row(x, [](float a, float b) { return a + b; }); }

// A query's weights are exp(score - largest) * factor. `level` is their mean gradient.
struct alignas(16) Statistics {
    float largest, factor, level, unused;
};

// Each kernel reads `bias` only if BIASED, and `kept` only if DROPS.
template <int D, bool EXACT, bool BIASED, bool DROPS>
NF_KERNEL attend(const float* q, const float* k, const float* v, const float* bias, const bool* kept,
                 float* y, Statistics* statistics, const __grid_constant__ Problem p) {
    const Pass<D, EXACT, false> pass(p);
    const auto biases = pass.input(bias, p.bias, p.queries, p.keys);
    const auto keeps = pass.input(kept, p.kept, p.queries, p.keys);
    const float scale = p.scale, none = -infinity<float>();
    follow();
    const Strip<D> own = pass.own(pass.input(q, p.q, p.queries, p.depth));
    Strip<D> sums = {};
    float largest[2] = {none, none}, total[2] = {};
    const auto add = [&](int start, auto& keys, auto& values) {
        Strip<TILE> scores = keys.compared(own);
        float top[2] = {largest[0], largest[1]}, decay[2];
        scores.each(pass.row, start, [&](float& x, int half, int query, int key) {
            x = fmaf(x, scale, BIASED ? biases.nearest(query, key) : 0);
            x = pass.sees(query, key) ? x : none;
            top[half] = fmaxf(top[half], x);
        });
        NF_LANES(half, 2) {
            const float before = largest[half];
            largest[half] = along_row(top[half], [](float a, float b) { return fmaxf(a, b); });
            top[half] = largest[half] == none ? 0 : largest[half];
            total[half] *= decay[half] = __expf(before - top[half]);
        }
        scores.each(pass.row, start, [&](float& x, int half, int query, int key) {
            total[half] += x = __expf(x - top[half]);
            if (DROPS) x *= keeps.nearest(query, key);
        });
        sums.each(0, 0, [&](float& x, int half, int, int) { x *= decay[half]; });
        values.mix(scores, sums);
    };
    pass.each_tile(pass.input(k, p.k, p.keys, p.depth), pass.input(v, p.v, p.keys, p.width), add);

    const auto rows = pass.dense(statistics, p.queries, 1);
    NF_LANES(half, 2) {
        const int query = pass.row + threadIdx.x % 32 / 4 + 8 * half;
        const float sum = row_sum(total[half]);  // 0 for a query that sees nothing
        total[half] = sum == 0 ? 0 : 1 / sum;
        if (rows.has(query, threadIdx.x % 4))
            rows.at(query, 0) = {sum == 0 ? 0 : largest[half], total[half], 0};
    }
    sums.each(0, 0, [&](float& x, int half, int, int) { x *= total[half]; });
    sums.store(pass.dense(y, p.queries, p.width), pass.row, p.rescale);
}

// The pass by queries gives dq and completes the statistics. That by keys then gives dk and dv.
template <int D, bool EXACT, bool BIASED, bool DROPS, bool BY_KEYS>
NF_KERNEL gradient(const float* q, const float* k, const float* v, const float* bias,
                   const bool* kept, const float* g, const float* y, const Statistics* known,
                   float* dq, float* dk, float* dv, Statistics* complete,
                   const __grid_constant__ Problem p) {
    const Pass<D, EXACT, BY_KEYS> pass(p);
    const auto queries = pass.input(q, p.q, p.queries, p.depth);
    const auto grads = pass.input(g, p.g, p.queries, p.width);
    const auto keys = pass.input(k, p.k, p.keys, p.depth), values = pass.input(v, p.v, p.keys, p.width);
    const auto biases = pass.input(bias, p.bias, p.queries, p.keys);
    const auto keeps = pass.input(kept, p.kept, p.queries, p.keys);
    const auto rows = pass.dense(complete, p.queries, 1);
    const float scale = p.scale, rescale = p.rescale;
    follow();
    const Strip<D> scoring = pass.own(BY_KEYS ? keys : queries);
    Strip<D> mixed = pass.own(BY_KEYS ? values : grads), of_scoring = {}, of_values = {};
    Statistics own[2] = {};
    if constexpr (!BY_KEYS) {
        const auto results = pass.dense(y, p.queries, p.width);
        float dots[2] = {};
        mixed.each(pass.row, 0, [&](float, int half, int r, int c) {
            dots[half] += grads(r, c) * results(r, c);
        });
        NF_LANES(half, 2) {
            const int query = pass.row + threadIdx.x % 32 / 4 + 8 * half;
            own[half] = pass.dense(known, p.queries, 1)(query, 0);
            own[half].level = row_sum(dots[half]);
            if (rows.has(query, threadIdx.x % 4)) rows.at(query, 0) = own[half];
        }
    }
    const auto add = [&](int start, auto& scored, auto& mixing) {
        Strip<TILE> weights = scored.compared(scoring), dscores = mixing.compared(mixed);
        float* dscore = dscores.patches[0];
        weights.each(pass.row, start, [&](float& x, int half, int r, int c) {
            const int query = BY_KEYS ? c : r, key = BY_KEYS ? r : c;
            const auto [largest, factor, level, _] = BY_KEYS ? rows.nearest(query, 0) : own[half];
            const float score = fmaf(x, scale, BIASED ? biases.nearest(query, key) : 0) - largest;
            const float weight = __expf(pass.sees(query, key) ? score : -infinity<float>()) * factor;
            const float survival = DROPS ? keeps.nearest(query, key) * rescale : 1;
            *dscore = weight * (*dscore * survival - level), dscore++;
            x = weight * survival;
        });
        scored.mix(dscores, of_scoring);
        if constexpr (BY_KEYS) mixing.mix(weights, of_values);
    };
    pass.each_tile(BY_KEYS ? queries : keys, BY_KEYS ? grads : values, add);
    of_scoring.store(pass.dense(BY_KEYS ? dk : dq, BY_KEYS ? p.keys : p.queries, p.depth), pass.row, scale);
    if constexpr (BY_KEYS) of_values.store(pass.dense(dv, p.keys, p.width), pass.row, 1);
}
