// Attention after FlashAttention-2 (Dao, 2023): an online softmax over tiles, so the attention
// matrix is never stored.
//
// A block owns BLOCK_ROWS queries, 16 for each warp, in registers. Keys and values stream through
// double-buffered shared memory, a tile at a time. The backward pass is two launches of that
// shape, one that owns queries and one that owns keys, so it needs no atomics. One or two
// queries take `flash_decode` instead.
//
// It needs compute capability 8.0, and offsets within a head that fit in 32 bits. No size but the
// padded width of a head is built in, so a new length costs nothing.
#include "attention_tiles.cuh"

constexpr int BLOCK_ROWS = THREADS / 2;  // the rows that a block owns

struct Strides {
    int64 batch, head, row, column;
};

struct Problem {
    int64 heads, group, queries, keys, depth, width, causal;  // `group` heads share their keys
    int64 threshold;                                          // of the dropout's hash
    double scale, rescale;                                    // `rescale` is 1 / (1 - p)
    Strides q, k, v, bias, seeds, g, y, dq, dk, dv;
};

// A query's probabilities are exp(score - row_max) * factor. `delta` is the dot product of its
// output and that output's gradient. Of a key's, only the seed is used.
struct alignas(16) Statistics {
    float row_max, factor, delta;
    uint32 seed;
};

// Reduces over the four threads that hold a row.
template <class Merge>
NF_INLINE float row_reduce(float x, Merge merge) {
    x = merge(x, shuffle_xor(x, 1));
    return merge(x, shuffle_xor(x, 2));
}

NF_INLINE float row_sum(float x) { return row_reduce(x, [](float a, float b) { return a + b; }); }

// One head of the queries.
struct Head {
    const Problem& problem;
    uint32 batch, head;

    template <class T>
    NF_INLINE Matrix<T> of_queries(T* data, Strides s, int columns) const {
        data += batch * s.batch + head * s.head;
        return {data, int(s.row), int(s.column), int(problem.queries), columns};
    }

    template <class T>
    NF_INLINE Matrix<T> of_keys(T* data, Strides s, int columns) const {
        data += batch * s.batch + head / uint32(problem.group) * s.head;
        return {data, int(s.row), int(s.column), int(problem.keys), columns};
    }
};

// A block's part of a head. It owns queries, or with BY_KEYS the keys of a group that starts there.
template <class Tile, bool BY_KEYS>
struct Pass : Head {
    using View = Matrix<const typename Tile::Element>;
    int queries, keys, first, row;  // `first` and `row`: the block's and the warp's first row

    NF_INLINE explicit Pass(const Problem& p) : Head{p}, queries(p.queries), keys(p.keys) {
        const uint32 blocks = ((BY_KEYS ? keys : queries) + BLOCK_ROWS - 1) / BLOCK_ROWS,
                     all = gridDim.x / blocks;
        const uint32 rank = blockIdx.x / all;  // the blocks with the most to do go first
        const uint32 index = blockIdx.x % all * (BY_KEYS ? p.group : 1);
        batch = index / uint32(p.heads), head = index % uint32(p.heads);
        first = BLOCK_ROWS * (BY_KEYS ? rank : blocks - 1 - rank);
        row = first + threadIdx.x / 32 * 16;
    }

    template <class T>
    NF_INLINE T& of_query(T* statistics, int query) const {
        return statistics[(batch * problem.heads + head) * queries + min(query, queries - 1)];
    }

    NF_INLINE int own_row(int half) const { return row + threadIdx.x % 32 / 4 + 8 * half; }

    // The seeds of the queries come first, and then those of the keys.
    NF_INLINE uint32 seed(const float* seeds, int at) const {
        return of_queries(seeds, problem.seeds, queries + keys).clamped(0, at) * 0x1p24f;
    }

    NF_INLINE bool keeps(uint32 of_query, uint32 of_key) const {
        return nf::dropout_hash(of_query, of_key) >= uint32(problem.threshold);
    }

    // Scales a tile of scores, adds the bias, and hides what is out of bounds or in the future.
    template <bool BIASED>
    NF_INLINE void finish(WarpTile<Tile::ROWS>& scores, int start, const float* bias) const {
        const auto biases = of_queries(bias, problem.bias, keys);
        const float scale = problem.scale;
        scores.each(row, start, [&](float& x, int, int r, int c) {
            x = BIASED ? fmaf(x, scale, BY_KEYS ? biases.clamped(c, r) : biases.clamped(r, c))
                       : x * scale;
        });
        const int end = start + Tile::ROWS;
        const bool crosses = problem.causal && (BY_KEYS ? start < row + 15 : end - 1 > row);
        if (!crosses && end <= (BY_KEYS ? queries : keys)) return;
        int low[2], count[2];  // the visible columns of each row, from the tile's first
        NF_UNROLL(half, 2) {
            const int own = own_row(half), least = BY_KEYS && problem.causal ? own : 0;
            const int stop = BY_KEYS ? queries : problem.causal ? min(own + 1, keys) : keys;
            low[half] = least - start, count[half] = max(stop - least, 0);
        }
        scores.each(0, 0, [&](float& x, int half, int, int c) {
            x = uint32(c - low[half]) < uint32(count[half]) ? x : -infinity<float>();
        });
    }

    // Calls `use(start, tile of a, tile of b, their rows' statistics)` for each tile that the causal
    // mask leaves to this warp. The statistics are `about(row)`, and exist only if NOTED.
    template <bool NOTED, class About, class Use>
    NF_INLINE void each_tile(View a, View b, About about, Use use) const {
        constexpr int ROWS = Tile::ROWS;
        __shared__ Tile tiles[2][2];
        __shared__ Statistics notes[2][ROWS];
        const bool causal = problem.causal, takes_note = NOTED && threadIdx.x < ROWS;
        const int end = causal && !BY_KEYS ? min(a.rows, first + BLOCK_ROWS) : a.rows;
        int start = causal && BY_KEYS ? first : 0;
        auto of_a = Tile::fetch(a, start), of_b = Tile::fetch(b, start);
        Statistics note = takes_note ? about(start + threadIdx.x) : Statistics();
        for (int side = 0; start < end; start += ROWS, side ^= 1) {
            tiles[side][0].put(of_a), tiles[side][1].put(of_b);
            if (takes_note) notes[side][threadIdx.x] = note;
            __syncthreads();
            if (start + ROWS < end) {
                of_a = Tile::fetch(a, start + ROWS), of_b = Tile::fetch(b, start + ROWS);
                if (takes_note) note = about(start + ROWS + threadIdx.x);
            }
            const bool masked = causal && (BY_KEYS ? start + ROWS <= row : start >= row + 16);
            if (!masked && row < (BY_KEYS ? keys : queries))
                use(start, tiles[side][0], tiles[side][1], notes[side]);
        }
    }
};

// Each kernel reads `bias` only if BIASED, and `seeds` only if DROPS. RESIDENT blocks are to fit
// on a multiprocessor.
template <class Tile, int RESIDENT, bool BIASED, bool DROPS, class T = typename Tile::Element>
__global__ __launch_bounds__(THREADS, RESIDENT) void flash_forward(
    const T* q, const T* k, const T* v, const float* bias, const float* seeds, T* y,
    Statistics* statistics, const __grid_constant__ Problem p) {
    const Pass<Tile, false> pass(p);
    const float none = -infinity<float>();
    grid_dependency_sync();
    const auto own = Tile::own(pass.of_queries(q, p.q, p.depth), pass.row);
    WarpTile<Tile::COLUMNS> sums = {};
    float row_max[2] = {none, none}, total[2] = {};
    uint32 seed[2] = {};
    NF_UNROLL(half, 2) if (DROPS) seed[half] = pass.seed(seeds, pass.own_row(half));
    const auto about = [&](int key) { return Statistics{0, 0, 0, pass.seed(seeds, p.queries + key)}; };
    const auto add = [&](int start, auto& keys, auto& values, const Statistics* notes) {
        auto scores = keys.times_transposed(own);
        pass.template finish<BIASED>(scores, start, bias);
        float top[2] = {row_max[0], row_max[1]}, correction[2];
        scores.each(0, 0, [&](float x, int half, int, int) { top[half] = fmaxf(top[half], x); });
        NF_UNROLL(half, 2) {
            const float before = row_max[half];
            row_max[half] = row_reduce(top[half], [](float a, float b) { return fmaxf(a, b); });
            top[half] = row_max[half] == none ? 0 : row_max[half];
            total[half] *= correction[half] = fast_exp(before - top[half]);
        }
        scores.each(0, 0, [&](float& x, int half, int, int key) {
            total[half] += x = fast_exp(x - top[half]);
            if (DROPS) x = pass.keeps(seed[half], notes[key].seed) ? x : 0;
        });
        sums.each(0, 0, [&](float& x, int half, int, int) { x *= correction[half]; });
        values.accumulate_product(scores, sums);
    };
    pass.template each_tile<DROPS>(pass.of_keys(k, p.k, p.depth), pass.of_keys(v, p.v, p.width),
                                   about, add);

    NF_UNROLL(half, 2) {
        const int query = pass.own_row(half);
        const float sum = row_sum(total[half]);  // 0 for a query that sees nothing
        total[half] = sum == 0 ? 0 : 1 / sum;
        if (query < pass.queries && threadIdx.x % 4 == 0)
            pass.of_query(statistics, query) = {sum == 0 ? 0 : row_max[half], total[half], 0, seed[half]};
    }
    sums.each(0, 0, [&](float& x, int half, int, int) { x *= total[half]; });
    Tile::store(sums, pass.of_queries(y, p.y, p.width), pass.row, p.rescale);
}

// The forward pass for a few queries, as in decoding, which would leave most warps of the kernel
// above idle. A block takes one query. Groups of LANES threads share out the keys, and each thread
// holds a vector of a row. Rows must be aligned. It leaves no statistics, as the tensor cores of the
// backward pass would round the scores otherwise.
template <class T, int LANES, bool BIASED>
NF_KERNEL flash_decode(const T* q, const T* k, const T* v, const float* bias, T* y,
                       const __grid_constant__ Problem p) {
    constexpr int V = 16 / sizeof(T), GROUPS = THREADS / LANES, AT_ONCE = 8;
    const uint32 query = blockIdx.x % uint32(p.queries), index = blockIdx.x / uint32(p.queries);
    const Head head = {p, index / uint32(p.heads), index % uint32(p.heads)};
    const auto keys = head.of_keys(k, p.k, p.depth), values = head.of_keys(v, p.v, p.width);
    const int column = threadIdx.x % LANES * V, end = p.causal ? min(int(query) + 1, keys.rows) : keys.rows;
    const auto vector = [&](Matrix<const T> x, int row) {
        return column < x.columns ? *(const Pack<T, V>*)&x.at(min(row, x.rows - 1), column) : Pack<T, V>{};
    };
    const float none = -infinity<float>(), scale = p.scale;
    grid_dependency_sync();
    const Pack<T, V> own = vector(head.of_queries(q, p.q, p.depth), query);
    Pack<float, V> sums = {};
    float top = none, total = 0;
    for (int first = 0; first < end; first += AT_ONCE * GROUPS) {
        const auto key = [&](int i) { return first + i * GROUPS + int(threadIdx.x) / LANES; };
        Pack<T, V> scored[AT_ONCE], mixed[AT_ONCE];
        float scores[AT_ONCE] = {}, before = top;
        NF_UNROLL(i, AT_ONCE) {
            scored[i] = vector(keys, min(key(i), end - 1)), mixed[i] = vector(values, min(key(i), end - 1));
            if (BIASED) scores[i] = head.of_queries(bias, p.bias, keys.rows).clamped(query, key(i));
        }
        NF_UNROLL(i, AT_ONCE) {
            float dot = 0;
            NF_UNROLL(j, V) dot += widen(own[j]) * widen(scored[i][j]);
            dot = fmaf(group_sum(dot, LANES), scale, scores[i]);
            top = fmaxf(top, scores[i] = key(i) < end ? dot : none);
        }
        const float shift = top == none ? 0 : top, correction = fast_exp(before - shift);
        total *= correction;
        NF_UNROLL(j, V) sums[j] *= correction;
        NF_UNROLL(i, AT_ONCE) if (key(i) < end) {
            const float weight = fast_exp(scores[i] - shift);
            total += weight;
            NF_UNROLL(j, V) sums[j] += weight * widen(mixed[i][j]);
        }
    }

    const float highest = group_reduce(top, GROUPS, LANES, [](float a, float b) { return fmaxf(a, b); });
    const float row_max = highest == none ? 0 : highest, correction = fast_exp(top - row_max);
    NF_UNROLL(j, V) sums[j] *= correction;
    total = group_sum(total * correction, GROUPS, LANES), sums = group_sum(sums, GROUPS, LANES);
    const float factor = total == 0 ? 0 : 1 / total;
    if (threadIdx.x < LANES && column < p.width)
        NF_UNROLL(j, V) head.of_queries(y, p.y, p.width).at(query, column + j) = T(sums[j] * factor);
}

// The launch by queries computes dq and `delta`. The launch by keys then computes dk and dv.
template <class Tile, int RESIDENT, bool BIASED, bool DROPS, bool BY_KEYS,
          class T = typename Tile::Element>
__global__ __launch_bounds__(THREADS, RESIDENT) void flash_backward(
    const T* q, const T* k, const T* v, const float* bias, const float* seeds, const T* g,
    const T* y, const Statistics* known, T* dq, T* dk, T* dv, Statistics* complete,
    const __grid_constant__ Problem p) {
    Pass<Tile, BY_KEYS> pass(p);
    const auto queries = [&] { return pass.of_queries(q, p.q, p.depth); };
    const auto grads = [&] { return pass.of_queries(g, p.g, p.width); };
    const auto keys = pass.of_keys(k, p.k, p.depth), values = pass.of_keys(v, p.v, p.width);
    const float rescale = p.rescale;
    grid_dependency_sync();
    const auto scoring = Tile::own(BY_KEYS ? keys : queries(), pass.row);
    const auto mixed = Tile::own(BY_KEYS ? values : grads(), pass.row);
    WarpTile<Tile::COLUMNS> of_scoring = {}, of_values = {};
    Statistics own[2] = {};
    const auto about_key = [&](int key) {
        return Statistics{0, 0, 0, DROPS ? pass.seed(seeds, p.queries + key) : 0};
    };
    const auto add = [&](int start, auto& scored, auto& mixing, const Statistics* notes) {
        auto weights = scored.times_transposed(scoring), dscores = mixing.times_transposed(mixed);
        pass.template finish<BIASED>(weights, start, bias);
        float* dscore = dscores.fragments[0];
        weights.each(0, 0, [&](float& x, int half, int, int c) {
            const auto [row_max, factor, delta, _] = BY_KEYS ? notes[c] : own[half];
            const float weight = fast_exp(x - row_max) * factor;
            const float survival = !DROPS ? 1 : pass.keeps(own[half].seed, notes[c].seed) ? rescale : 0;
            *dscore = weight * (*dscore * survival - delta), dscore++;
            x = weight * survival;
        });
        scored.accumulate_product(dscores, of_scoring);
        if constexpr (BY_KEYS) mixing.accumulate_product(weights, of_values);
    };

    if constexpr (BY_KEYS) {
        const auto to_keys = pass.of_keys(dk, p.dk, p.depth), to_values = pass.of_keys(dv, p.dv, p.width);
        const auto about_query = [&](int query) { return pass.of_query(complete, query); };
        for (int member = 0; member < p.group; member++, pass.head++) {
            if (member) __syncthreads();
            NF_UNROLL(half, 2) own[half] = about_key(pass.own_row(half));
            pass.template each_tile<true>(queries(), grads(), about_query, add);
        }
        Tile::store(of_scoring, to_keys, pass.row, p.scale);
        Tile::store(of_values, to_values, pass.row, 1);
    } else {
        const auto dots = Tile::dots(grads(), pass.of_queries(y, p.y, p.width), pass.row);
        NF_UNROLL(half, 2) {
            const int query = pass.own_row(half);
            own[half] = pass.of_query(known, query), own[half].delta = row_sum(dots[half]);
            if (query < pass.queries && threadIdx.x % 4 == 0) pass.of_query(complete, query) = own[half];
        }
        pass.template each_tile<DROPS>(keys, values, about_key, add);
        Tile::store(of_scoring, pass.of_queries(dq, p.dq, p.depth), pass.row, p.scale);
    }
}
