// The indexing, loads and reductions of the kernels that nest_codegen.py generates.
//
// A block takes one tile of columns in some of one batch's rows. It is cut into groups of threads,
// each on a row of its own. A thread holds SLOTS packs of V columns at once, so that their loads
// are in flight together. They lie further along its row, or with DOWN in further rows. A row that
// is reduced is one tile, which STREAMS through the slots if it is too long for them.
#pragma once

#include "philox.cuh"
#include "reduction.cuh"

struct Grid {
    int64 rows, width, group_size, tiles, splits;
};

template <int WORDS, int NUMBERS>
struct Arguments {
    uint64 words[WORDS];
    Grid grid;
    int64 numbers[NUMBERS];  // the axes' sizes, and the operands' strides
};

// Returns a position's index along each of R axes.
template <int R, class Index>
NF_INLINE Pack<Index, R ? R : 1> indices(Index position, const int64* sizes) {
    Pack<Index, R ? R : 1> at;
#pragma unroll
    for (int axis = R - 1; axis > 0; axis--)
        at[axis] = position % Index(sizes[axis]), position /= Index(sizes[axis]);
    at[0] = position;
    return at;
}

// A thread's elements of an operand, which are repeated where it has only one.
template <class T, int SLOTS, int V>
struct Slots {
    Pack<T, V> packs[SLOTS];
    NF_INLINE T& operator()(int slot, int i) { return packs[slot % SLOTS][i % V]; }
    NF_INLINE T operator()(int slot, int i) const { return packs[slot % SLOTS][i % V]; }
};

template <class T>
NF_INLINE T* shared_table() {
    __shared__ T table[THREADS];
    return table;
}

struct BlockSync {
    NF_INLINE void operator()() const { __syncthreads(); }
};

// GROUP is the size of a group, or 0 if the grid gives it. With RAGGED, V does not divide the width.
// BACKWARDS takes the last rows first.
template <class Index, int V, int SLOTS, int GROUP, bool DOWN, bool STREAMS, bool RAGGED,
          bool BACKWARDS = false>
struct Tile {
    Index rows, width, splits, batch, split, first_row, first_column;
    uint32 group_size, groups, group;
    bool is_inside = false;  // all slots are known to lie within the row

    NF_INLINE explicit Tile(const Grid& grid)
        : rows(grid.rows), width(grid.width), splits(grid.splits),
          group_size(GROUP ? GROUP : grid.group_size), groups(THREADS / group_size) {
        const uint32 tiles = grid.tiles, rest = blockIdx.x / tiles;
        batch = rest / uint32(splits), split = rest % uint32(splits);
        group = threadIdx.x / group_size, first_row = split * rows_at_once();
        first_column = blockIdx.x % tiles * columns_at_once() + threadIdx.x % group_size * V;
    }

    NF_INLINE Index rows_at_once() const { return groups * (DOWN ? SLOTS : 1); }
    NF_INLINE Index columns_at_once() const { return group_size * V * (DOWN ? 1 : SLOTS); }
    NF_INLINE void next_rows() { first_row += splits * rows_at_once(); }

    NF_INLINE Index own_row(int slot) const { return first_row + group + DOWN * slot * groups; }
    NF_INLINE Index own_column(int slot) const {
        return first_column + !DOWN * slot * group_size * V;
    }

    // A thread that is past the end loads what others do, and stores nothing.
    NF_INLINE Index row(int slot) const {
        const Index nth = min(own_row(slot), rows - 1);
        return BACKWARDS ? rows - 1 - nth : nth;
    }
    NF_INLINE Index column(int slot) const { return has_column(slot, 0) ? own_column(slot) : 0; }
    NF_INLINE bool has_row(int slot) const { return own_row(slot) < rows && group < groups; }
    NF_INLINE bool has_column(int slot, int i) const {
        return is_inside || own_column(slot) + RAGGED * i < width;
    }

    // Streams a row through the slots.
    template <class Visit>
    NF_INLINE void along_row(Visit visit) {
        const Index start = first_column;
        is_inside = true;
#pragma unroll 1
        for (; own_column(SLOTS - 1) + V <= width; first_column += columns_at_once()) visit();
        is_inside = false;
        if (first_column < width) visit();
        first_column = start;
    }

    // Loads N slots of W elements, where `offset(slot)` says where each begins.
    template <class T, int N, int W, class Offset>
    NF_INLINE Slots<T, N, W> load(uint64 word, Offset offset) const {
        Slots<T, N, W> x;
        NF_UNROLL(slot, N) {
            const T* from = reinterpret_cast<const T*>(word) + offset(slot);
            if (!RAGGED || W == 1 || is_inside || column(slot) + V <= width)
                x.packs[slot] = *reinterpret_cast<const Pack<T, W>*>(from);
            else
                NF_UNROLL(i, W) x(slot, i) = from[column(slot) + i < width ? i : 0];
        }
        return x;
    }

    template <class T, class Offset>
    NF_INLINE void store(uint64 word, Offset offset, const Slots<T, SLOTS, V>& y) const {
        NF_UNROLL(slot, SLOTS) if (has_row(slot) && has_column(slot, 0)) {
            T* to = reinterpret_cast<T*>(word) + offset(slot);
            if (has_column(slot, V - 1))
                *reinterpret_cast<Pack<T, V>*>(to) = y.packs[slot];
            else
                NF_UNROLL(i, V) if (has_column(slot, i)) to[i] = y(slot, i);
        }
    }

    template <class T>
    NF_INLINE void store_for_row(uint64 word, Index offset, T y) const {
        if (has_row(0) && threadIdx.x % group_size == 0) reinterpret_cast<T*>(word)[offset] = y;
    }

    template <class State>
    NF_INLINE auto reduce_row(State own) const {
        return group_reduce(own, GROUP, 1, [](State a, State b) { return State::merge(a, b); }).value;
    }

    // Adds up the groups' sums, and stores them as (batches, columns, splits).
    template <class Out, class T, int N, class Sync = BlockSync>
    NF_INLINE void store_columns(uint64 word, const Slots<T, N, V>& sums, Sync sync = {}) const {
        Pack<T, V>* table = shared_table<Pack<T, V>>();
        const uint32 span = group_size * V;
        Out* to = reinterpret_cast<Out*>(word) + int64(batch) * splits * width + split;
        NF_UNROLL(slot, N) {
            sync();
            table[threadIdx.x] = sums.packs[slot];
            sync();
            const Index start = own_column(slot) - threadIdx.x % group_size * V;
            for (uint32 at = threadIdx.x; at < span && start + at < width; at += THREADS) {
                T total = 0;
                for (uint32 each = 0; each < groups; each++)
                    total += reinterpret_cast<const T*>(table)[each * span + at];
                to[int64(start + at) * splits] = convert<Out>(total);
            }
        }
    }
};

template <class State>
NF_INLINE void fold(State& state, typename State::Value x, bool counts) {
    state = State::merge(state, {counts ? x : State::none().value});
}

#if __CUDA_ARCH__ >= 800
NF_INLINE void fold(Max<float>& state, float x, bool counts) {
    x = counts ? x : least<float>();
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(state.value) : "f"(x));
}
#endif

NF_INLINE float uniform(uint32 position, uint64 seed, uint64 draw) {
    const Pack<float, 4> numbers = philox(position >> 2, seed, draw);
    const int i = position & 3;
    return i == 0 ? numbers[0] : i == 1 ? numbers[1] : i == 2 ? numbers[2] : numbers[3];
}

NF_INLINE float fast_sigmoid(float x) { return __fdividef(1, 1 + fast_exp(-x)); }

// The polynomial is a minimax fit of log2(erfc(x)) / x, which leaves erf an error of 6e-7.
NF_INLINE float fast_erf(float x) {
    const float a = fabsf(x), cubic = ((-0.0029441572f * a + 0.02959004f) * a - 0.14866563f) * a;
    const float far = 1 - fast_exp2(((cubic - 0.91850937f) * a - 1.627889f) * a);
    return a < 0x1p-7f ? 1.12837917f * x : copysignf(far, x);
}
