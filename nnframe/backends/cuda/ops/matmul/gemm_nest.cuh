// A GEMM in half precision whose epilogue is a generated loop nest, for compute capability 9.0.
//
// The kernel is persistent and warp-specialised. A block takes tiles of 128 x 256, and the two
// blocks of a cluster take tiles one above the other, so that they can share the copies of B.
//   The producer, one thread, fills a ring of STAGES buffers by TMA.
//   Two consumer warpgroups multiply 64 rows each. They add the bias, and stage the rounded tile.
//   The first THREADS threads run the nest on that tile, while the next one is multiplied.
// A buffer's barrier `loaded` counts TMA's bytes, and `multiplied` the consumers of both blocks.
// `staged` hands the tile to the nest, and `drained` hands its memory back.
//
// A nest may read the product as two PARTS side by side, as a gated linear unit does. A tile then
// has 128 columns of each. A is row-major, and all rows are whole aligned vectors.
#pragma once

#include "loop_nest.cuh"
#include "wgmma.cuh"

constexpr int TILE_ROWS = 2 * BOX, TILE_COLUMNS = 4 * BOX, STAGES = 3;
constexpr int CONSUMER_WARPS = 8, ALL_THREADS = THREADS + 3 * WARPGROUP;

struct Problem {
    const uint32* bias;        // in pairs
    int64 rows, width, depth;  // the width is that of a part
    int64 band;                // pairs of tiles that go down before across: threadblock swizzling
};

template <class T>
struct Shared {
    Box a[STAGES][2], b[STAGES][4];
    Pack<T, 8> product[TILE_ROWS][TILE_COLUMNS / 8 + 1];  // padded against bank conflicts
    MBarrier loaded[STAGES], multiplied[STAGES], staged, drained;
};

struct Ring {
    uint32 stage = 0, phase = 0;
    NF_INLINE void next() { stage + 1 < STAGES ? stage++ : (stage = 0, phase++); }
};

// The nest's view of a staged tile. A group of threads takes a row, 8 columns for each thread.
template <class T, int PARTS, class Index, int SLOTS>
struct StagedTile : Tile<Index, 8, SLOTS, TILE_COLUMNS / 8 / PARTS, true, false, false> {
    using Base = Tile<Index, 8, SLOTS, TILE_COLUMNS / 8 / PARTS, true, false, false>;
    Shared<T>& shared;
    uint32 number;  // of the tiles that this block has had before

    NF_INLINE StagedTile(const Problem& p, int row, int column, Shared<T>& shared, uint32 number)
        : Base({min(p.rows, int64(row) + TILE_ROWS), p.width, 0, 1, 1}), shared(shared),
          number(number) {
        this->first_row = row, this->first_column = column + threadIdx.x % this->group_size * 8;
        this->batch = 0, this->split = row / TILE_ROWS;
        this->splits = (p.rows + TILE_ROWS - 1) / TILE_ROWS;
    }

    NF_INLINE void next_rows() { this->first_row += this->rows_at_once(); }

    // Brings an operand's tile into the L2 cache, as the registers hold too few loads in flight.
    // Its rows must be contiguous. Each thread takes one.
    template <class Operand, class Offset>
    NF_INLINE void prefetch(uint64 word, Offset offset) const {
        const uint32 slot = threadIdx.x % this->group_size, start = this->first_column - 8 * slot;
        const uint32 count = min(uint32(this->width) - start, 8 * this->group_size);
        if (slot < TILE_ROWS / this->groups && this->has_column(0, 0))
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                         ::"l"((const Operand*)word + offset(slot) - 8 * slot),
                         "r"(count * uint32(sizeof(Operand))));
    }

    NF_INLINE void wait() const { shared.staged.wait(number); }

    NF_INLINE Slots<T, SLOTS, 8> product(int part) const {
        Slots<T, SLOTS, 8> x;
        const uint32 column = part * this->group_size + threadIdx.x % this->group_size;
        NF_UNROLL(slot, SLOTS) {
            const uint32 row = this->first_row % TILE_ROWS + this->group + slot * this->groups;
            x.packs[slot] = shared.product[row][column];
        }
        return x;
    }

    // The store is predicated. A branch would keep the slots' arithmetic from interleaving.
    template <class Out, class Offset>
    NF_INLINE void store(uint64 word, Offset offset, const Slots<Out, SLOTS, 8>& y) const {
        NF_UNROLL(slot, SLOTS) {
            const bool exists = this->has_row(slot) && this->has_column(slot, 0);
            Out* to = (Out*)word + offset(slot);
            if constexpr (sizeof(Out) == 1) {
                if (exists) *(Pack<Out, 8>*)to = y.packs[slot];
            } else {
                uint32 x[sizeof(Out) / 2][4];
                memcpy(x, &y.packs[slot], sizeof x);
                NF_UNROLL(i, sizeof(Out) / 2)
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0;"
                             " @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }"
                             ::"l"((char*)to + 16 * i), "r"(x[i][0]), "r"(x[i][1]), "r"(x[i][2]),
                             "r"(x[i][3]), "r"(int(exists)) : "memory");
            }
        }
    }

    template <class Out, class Sums>
    NF_INLINE void store_columns(uint64 word, const Sums& sums) const {
        const auto sync = [] { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); };
        if (this->split < this->splits) Base::template store_columns<Out>(word, sums, sync);
    }
};

// K_MAJOR says that B is stored transposed, as a linear layer's weight is.
template <class T, int PARTS, bool K_MAJOR, bool BIASED>
struct GemmNest {
    const Problem& p;
    Shared<T>& shared;

    // Calls `visit(first row, first column, number)`. The rows may all lie past the end.
    template <class Visit>
    NF_INLINE void each_tile(Visit visit) const {
        constexpr int ROWS = 2 * TILE_ROWS, COLUMNS = TILE_COLUMNS / PARTS;
        const uint32 down = (uint32(p.rows) + ROWS - 1) / ROWS, band = p.band;
        const uint32 across = (uint32(p.width) + COLUMNS - 1) / COLUMNS;
        for (uint32 at = blockIdx.x / 2, number = 0; at < down * across; at += gridDim.x / 2) {
            const uint32 top = at / (band * across) * band, rest = at - top * across;
            const uint32 height = min(band, down - top), pair = top + rest % height;
            visit(pair * ROWS + blockIdx.x % 2 * TILE_ROWS, rest / height * COLUMNS, number++);
        }
    }

    // Returns the product's column at which one half of a tile begins.
    NF_INLINE int start_of(int half, int column) const {
        return column + half * (PARTS == 2 ? int(p.width) : TILE_COLUMNS / 2);
    }

    NF_INLINE void produce(const TensorMap& a, const TensorMap& b) const {
        Ring ring;
        each_tile([&](int row, int column, uint32) {
            const int half = blockIdx.x % 2;
            for (int k = 0; k < int(p.depth); k += BOX, ring.next()) {
                MBarrier& loaded = shared.loaded[ring.stage];
                shared.multiplied[ring.stage].wait(ring.phase - 1);
                loaded.arrive_expecting(6 * sizeof(Box));
                NF_UNROLL(i, 2) {
                    const int n = start_of(half, column) + i * BOX;
                    shared.a[ring.stage][i].load(a, row + i * BOX, k, loaded);
                    Box& box = shared.b[ring.stage][2 * half + i];
                    box.multicast(b, K_MAJOR ? n : k, K_MAJOR ? k : n, loaded);
                }
            }
        });
        // The block must outlive the other's arrivals at its barriers.
        for (int i = 0; i < STAGES; i++, ring.next()) shared.multiplied[ring.stage].wait(ring.phase - 1);
    }

    // Returns a warp's share of the bias: of each 64 columns, two neighbours for each thread.
    NF_INLINE Pack<uint32, 4> bias(int column) const {
        Pack<uint32, 4> pairs = {};
        NF_UNROLL(i, 4) {
            const int n = start_of(i / 2, column) + i % 2 * BOX + threadIdx.x % 32 * 2;
            if (BIASED && n < PARTS * int(p.width)) pairs[i] = p.bias[n / 2];
        }
        return pairs;
    }

    NF_INLINE void stage(const float (&sums)[128], const Pack<uint32, 4>& biases, int warp) const {
        const int lane = threadIdx.x % 32;
        NF_UNROLL(sixteen, 16) {
            uint32 pairs[4];
            NF_UNROLL(i, 2) {
                const int eight = 2 * sixteen + i;
                float x[4];
                NF_UNROLL(j, 4) x[j] = sums[4 * eight + j];
                if constexpr (BIASED) {
                    const uint32 bits = __shfl_sync(~0u, biases[eight / 8], eight % 8 * 4 + lane % 4);
                    Pack<T, 2> bias;
                    memcpy(&bias, &bits, sizeof bits);
                    NF_UNROLL(j, 4) x[j] += widen(bias[j % 2]);
                }
                NF_UNROLL(j, 2) pairs[2 * i + j] = rounded_pair<T>(x[2 * j], x[2 * j + 1]);
            }
            store_matrices(&shared.product[16 * warp + lane % 16][2 * sixteen + lane / 16], pairs);
        }
    }

    NF_INLINE void consume(int warp) const {
        const int lane = threadIdx.x % 32;
        Ring ring;
        float sums[128];
        each_tile([&](int, int column, uint32 number) {
            const Pack<uint32, 4> biases = bias(column);
            for (int k = 0; k < int(p.depth); k += BOX, ring.next()) {
                shared.loaded[ring.stage].wait(ring.phase);
                multiply<T, K_MAJOR>(shared.a[ring.stage][warp / 4], shared.b[ring.stage], sums, k);
                if (lane < 2) shared.multiplied[ring.stage].arrive_in(lane);
            }
            shared.drained.wait(number - 1);
            stage(sums, biases, warp);
            shared.staged.arrive();
        });
    }

    template <class Staged, class Nest>
    NF_INLINE void run(const TensorMap& a, const TensorMap& b, Nest nest) const {
        if (threadIdx.x == 0) {
            NF_UNROLL(i, STAGES) shared.loaded[i].init(1), shared.multiplied[i].init(2 * CONSUMER_WARPS);
            shared.staged.init(32 * CONSUMER_WARPS), shared.drained.init(THREADS);
        }
        cluster_sync();
        grid_dependency_sync();
        // Each of the five warpgroups starts with 96 registers for a thread, and they trade.
        const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0) - THREADS / 32;
        if (warp < 0) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 64;");
            each_tile([&](int row, int column, uint32 number) {
                nest(Staged(p, row, column, shared, number));
                shared.drained.arrive();
            });
        } else if (warp < CONSUMER_WARPS) {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
            consume(warp);
        } else {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
            if (threadIdx.x == ALL_THREADS - WARPGROUP) produce(a, b);
        }
    }
};
