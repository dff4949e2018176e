// The parts of the persistent kernels that persistent_cell.py generates from a user's cell.
//
// A group of BLOCKS blocks takes ROWS sequences through all steps, and then the next ones. Block r
// owns sequence r: it keeps that one's values in shared memory, and runs its loop nests. Every
// block keeps some columns of each weight in shared memory, and multiplies all the sequences by
// those. So a GEMM is an all-gather of its input, and a scatter of its result, both through the L2
// cache.
//
// A message carries its round, which the receiver polls for, so there is no barrier. One mailbox
// for each is enough, as no block sends again before it has the answer. The blocks of a group must
// run at once, which a cooperative launch guarantees.
#pragma once

#include "loop_nest.cuh"

template <int WORDS>
struct CellArguments {
    uint64 words[WORDS];  // the last is the mailboxes, which start as zeros
    int64 rows, steps, reverse;
};

template <int BLOCKS_, int ROWS_>
struct Group {
    static constexpr int BLOCKS = BLOCKS_, ROWS = ROWS_;
    const int64 rows;
    const int rank = blockIdx.x % BLOCKS, index = blockIdx.x / BLOCKS;
    int64 first_row = int64(index) * ROWS;
    uint32 round = 1;

    NF_INLINE int live() const { return min(rows - first_row, int64(ROWS)); }
    NF_INLINE bool owns() const { return rank < live(); }
    NF_INLINE int64 row() const { return first_row + rank; }
    NF_INLINE void next_rows() { first_row += gridDim.x / BLOCKS * ROWS; }
};

// Calls `body(slot, i)` for this thread's share of COUNT items.
template <int COUNT, class Body>
NF_INLINE void each_item(Body body) {
    NF_UNROLL(slot, (COUNT + THREADS - 1) / THREADS) {
        const int i = slot * THREADS + threadIdx.x;
        if (COUNT % THREADS == 0 || i < COUNT) body(slot, i);
    }
}

// A sequence's copy of an operand. Its next values wait in registers while a step uses these.
template <class T, int COUNT>
struct Region {
    T* shared;
    T coming[(COUNT + THREADS - 1) / THREADS];

    NF_INLINE void fetch(uint64 from) {
        each_item<COUNT>([&](int slot, int i) { coming[slot] = reinterpret_cast<T*>(from)[i]; });
    }
    NF_INLINE void commit() {
        each_item<COUNT>([&](int slot, int i) { shared[i] = coming[slot]; });
    }
    NF_INLINE void flush(uint64 to) const {
        each_item<COUNT>([&](int, int i) { reinterpret_cast<T*>(to)[i] = shared[i]; });
    }
};

// Each of its words has 4 bytes of a number, and the round.
template <class T>
struct Message {
    static constexpr int WORDS = sizeof(T) / 4;
    uint64 words[WORDS];

    NF_INLINE void send(T x, uint32 round) {
        uint32 parts[WORDS];
        memcpy(parts, &x, sizeof x);
        NF_UNROLL(i, WORDS)
            asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(words + i),
                         "l"(uint64(round) << 32 | parts[i]));
    }

    // Waits for `count` messages, of at most MOST, and calls `use(i, value)` for each.
    template <int MOST, class Use>
    static NF_INLINE void receive(const Message* from, int count, uint32 round, Use use) {
        constexpr int SLOTS = MOST > 4 * THREADS ? 8 : (MOST + THREADS - 1) / THREADS;
        for (int first = threadIdx.x; first < count; first += SLOTS * THREADS) {
            uint32 parts[SLOTS][WORDS];
            for (bool is_missing = true; is_missing;) {
                uint64 words[SLOTS][WORDS];
                NF_UNROLL(slot, SLOTS)
                    NF_UNROLL(i, WORDS) {
                        const uint64* word = from[min(first + slot * THREADS, count - 1)].words + i;
                        asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];"
                                     : "=l"(words[slot][i])
                                     : "l"(word));
                    }
                is_missing = false;
                NF_UNROLL(slot, SLOTS)
                    NF_UNROLL(i, WORDS)
                        parts[slot][i] = words[slot][i],
                        is_missing |= words[slot][i] >> 32 != round;
            }
            NF_UNROLL(slot, SLOTS)
                if (first + slot * THREADS < count) {
                    T x;
                    memcpy(&x, parts[slot], sizeof x);
                    use(first + slot * THREADS, x);
                }
        }
    }
};

// y = x W + bias, where W is K by N. A thread takes four of the block's COLUMNS for all sequences,
// in one of SLICES parts of K.
template <class T, int K, int N, int COLUMNS, int SLICES, class Group>
struct Gemm {
    using Sum = Compute<T>;
    static constexpr int ROWS = Group::ROWS, DEPTH = (K + 3) / 4, QUADS = COLUMNS / 4;

    struct Weights {
        Pack<T, 4> quads[4][DEPTH][QUADS];
    };
    struct Scratch {
        Pack<Sum, 4> inputs[ROWS][DEPTH], partials[SLICES][ROWS][QUADS];
    };
    struct Mailboxes {
        Message<Sum> inputs[ROWS * K], results[ROWS][N];
    };

    Weights& weights;
    Scratch& scratch;
    Mailboxes& mail;

    // Consecutive threads take 8 rows by 4 columns, which suits a weight of either order.
    NF_INLINE void load(const Group& group, const T* w, int64 k_stride, int64 n_stride) {
#pragma unroll 8
        for (int i = threadIdx.x; i < (DEPTH + 1) / 2 * 8 * COLUMNS; i += THREADS) {
            const int quad = i / 32 % QUADS, k = i / 32 / QUADS * 8 + i / 4 % 8;
            const int n = group.rank * COLUMNS + 4 * quad + i % 4;
            const T x = k < K && n < N ? w[k * k_stride + n * n_stride] : convert<T>(0.0f);
            if (k < 4 * DEPTH) weights.quads[k % 4][k / 4][quad][i % 4] = x;
        }
    }

    // The operands are the owner's, in shared memory. The whole block must call this.
    NF_INLINE void run(const Group& group, const T* x, int x_stride, const T* bias, int bias_stride,
                       T* y) {
        const auto finish = [&](int n, Sum sum) {
            y[n] = convert<T>(bias ? sum + widen(bias[n * bias_stride]) : sum);
        };
        if (Group::BLOCKS == 1) {
            each_item<K>([&](int, int k) { input(k) = widen(x[k * x_stride]); });
            return multiply(group, [&](int, int n, Sum sum) { finish(n, sum); });
        }
        if (group.owns())
            each_item<K>([&](int, int k) {
                mail.inputs[group.rank * K + k].send(widen(x[k * x_stride]), group.round);
            });
        if (group.rank * COLUMNS < N) {
            Message<Sum>::template receive<ROWS * K>(mail.inputs, group.live() * K, group.round,
                                                     [&](int i, Sum value) { input(i) = value; });
            multiply(group,
                     [&](int row, int n, Sum sum) { mail.results[row][n].send(sum, group.round); });
        }
        if (group.owns())
            Message<Sum>::template receive<N>(mail.results[group.rank], N, group.round, finish);
    }

private:
    NF_INLINE Sum& input(int i) { return scratch.inputs[i / K][i % K / 4][i % K % 4]; }

    template <class Use>
    NF_INLINE void multiply(const Group& group, Use use) {
        __syncthreads();
        each_item<SLICES * QUADS>([&](int, int item) {
            const int slice = item / QUADS, quad = item % QUADS;
            Pack<Sum, 4> sums[ROWS] = {};
#pragma unroll 4
            for (int k = slice; k < DEPTH; k += SLICES) {
                Pack<T, 4> w[4];
                NF_UNROLL(j, 4) w[j] = weights.quads[j][k][quad];
                NF_UNROLL(row, ROWS) {
                    const Pack<Sum, 4> x = scratch.inputs[row][k];
                    NF_UNROLL(j, 4)
                        if (K % 4 == 0 || 4 * k + j < K)
                            NF_UNROLL(i, 4) sums[row][i] += x[j] * widen(w[j][i]);
                }
            }
            NF_UNROLL(row, ROWS) scratch.partials[slice][row][quad] = sums[row];
        });
        __syncthreads();
        each_item<ROWS * COLUMNS>([&](int, int item) {
            const int row = item / COLUMNS, own = item % COLUMNS, n = group.rank * COLUMNS + own;
            Sum sums[2] = {};
            NF_UNROLL(slice, SLICES)
                sums[slice % 2] += scratch.partials[slice][row][own / 4][own % 4];
            if (row < group.live() && n < N) use(row, n, sums[0] + sums[1]);
        });
    }
};
