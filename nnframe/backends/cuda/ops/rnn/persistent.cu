// A persistent RNN kernel: all time steps in one launch, with the recurrent weights kept in
// registers and shared memory, and the products on tensor cores (compute capability 8.0).
//
// A group of BLOCKS blocks runs 8 * TILES sequences through time, and then the next ones. Each
// block owns UNITS hidden units: their states, and their rows of weights, one for each of up to
// four gates. An item is one unit of one sequence. The blocks exchange h at every step, so all of a
// group must be running at once, which a cluster or a cooperative launch guarantees.
// persistent_config.py chooses the sizes.
#include "block_exchange.cuh"
#include "recurrence.cuh"

constexpr int WARPS = THREADS / 32;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

template <int UNITS_, int TILES_, int BLOCKS_, int IN_REGISTERS_, int SHARED_BYTES,
          template <int, int, int, bool> class Exchange_>
struct Config {
    static constexpr int UNITS = UNITS_, TILES = TILES_, BLOCKS = BLOCKS_,
                         IN_REGISTERS = IN_REGISTERS_;
    static constexpr int WIDTH = BLOCKS * UNITS, BATCH = 8 * TILES, ITEMS = UNITS * BATCH;
    static constexpr int PER_THREAD = ceil_div(ITEMS, THREADS);  // items of a thread
    static constexpr int CHUNKS = ceil_div(WIDTH, 16);

    template <bool BROADCAST>
    using Exchange = Exchange_<BLOCKS, 16 * CHUNKS * BATCH, BLOCKS * ITEMS, BROADCAST>;

    template <class Shared>
    static NF_INLINE Shared& shared() {
        static_assert(sizeof(Shared) <= SHARED_BYTES);
        extern __shared__ Float4 memory[];
        return *reinterpret_cast<Shared*>(memory);
    }

    static NF_INLINE int rank() { return blockIdx.x % BLOCKS; }

    // Calls `body(i, item)` for this thread's items. A warp takes part as a whole or not at all.
    template <class Body>
    static NF_INLINE void each_item(Body body) {
        NF_UNROLL(i, PER_THREAD) {
            const int item = i * THREADS + threadIdx.x;
            if (ITEMS % THREADS == 0 || item < ITEMS) body(i, item);
        }
    }

    // Calls `body(units)` with this thread's items, for each of the group's batches of sequences.
    template <class Unit, class Body>
    static NF_INLINE void each_batch(const typename Unit::Operands& o, const Sequences& all,
                                     Body body) {
        for (int64 n = blockIdx.x / BLOCKS * BATCH; n < all.batch;
             n += gridDim.x / BLOCKS * BATCH) {
            Unit units[PER_THREAD];
            each_item([&](int i, int item) {
                units[i] = Unit(o, all, n + item / UNITS, rank() * UNITS + item % UNITS);
            });
            body(units);
            each_item([&](int i, int) { units[i].finish(o); });
        }
    }
};

template <class Unit>
struct Arguments {
    typename Unit::Operands operands;
    float* workspace;
    Sequences all;
};

// Each block needs all of h. Its warps split K, which is h's units, in chunks of 16, and add up
// their partial sums through shared memory.
template <class T, class Cell, class Config>
NF_KERNEL persistent_forward(const Arguments<Forward<T, Cell>> arguments) {
    const auto& o = arguments.operands;
    const Sequences& all = arguments.all;
    constexpr int UNITS = Config::UNITS, TILES = Config::TILES, GROUPS = UNITS / 8;
    constexpr int ITERS = ceil_div(Config::CHUNKS, WARPS);
    constexpr int AT_ONCE = ceil_div(ITERS, ceil_div(ITERS * TILES, 8));  // received together
    using Unit = Forward<T, Cell>;
    using Exchange = typename Config::template Exchange<true>;
    using Weights = WeightFragments<T, ITERS * GROUPS, Config::IN_REGISTERS>;
    struct Shared {
        Float4 partials[WARPS][Config::ITEMS];
        typename Exchange::Shared exchange;
        typename Weights::Part weights[Weights::SHARED + 1];
    };
    Shared& shared = Config::template shared<Shared>();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;
    const auto swizzle = [](int item) { return item ^ (item / UNITS & 6); };  // over the banks

    grid_dependency_sync();
    Weights weights{shared.weights};
    NF_UNROLL(iter, ITERS) NF_UNROLL(group, GROUPS) {
        const int unit = Config::rank() * UNITS + 8 * group + g;
        const int column = 16 * (iter * WARPS + warp) + 4 * q;
        weights.load(iter * GROUPS + group, [&](int gate, int k) {
            return weight_at<Cell>(o.weight, all.hidden, gate, unit, column + k);
        });
    }
    Exchange exchange(shared.exchange, arguments.workspace);

    // A buffer is laid out so that a warp reads a chunk of a tile contiguously.
    const auto broadcast_h = [&](int item, float h) {
        const int unit = Config::rank() * UNITS + item % UNITS, n = item / UNITS;
        exchange.broadcast((n / 8 * Config::CHUNKS + unit / 16) * 128 + n % 8 * 16 + unit % 16, h);
    };

    const auto multiply = [&] {
        Float4 sums[GROUPS][TILES][2] = {};
        exchange.wait();
        NF_UNROLL(batch, ceil_div(ITERS, AT_ONCE)) {
            Float4 h[AT_ONCE * TILES];
            exchange.receive(h, [&](int i) {
                const int iter = batch * AT_ONCE + i / TILES, chunk = iter * WARPS + warp;
                const bool sent = (iter + 1) * WARPS * 16 <= Config::WIDTH ||
                                  (iter < ITERS && 16 * chunk + 4 * q < Config::WIDTH);
                return sent ? (i % TILES * Config::CHUNKS + chunk) * 128 + 4 * lane : -1;
            });
            NF_UNROLL(i, AT_ONCE) {
                const int iter = batch * AT_ONCE + i;
                if (iter >= ITERS) continue;
                Quad<T> columns[TILES];
                NF_UNROLL(tile, TILES) columns[tile] = narrowed<T>(h[i * TILES + tile]);
                NF_UNROLL(group, GROUPS)
                    weights.multiply(iter * GROUPS + group, sums[group], columns);
            }
        }
        exchange.next();
        NF_UNROLL(group, GROUPS) NF_UNROLL(tile, TILES) NF_UNROLL(j, 2) {
            const int item = (8 * tile + 2 * q + j) * UNITS + 8 * group + g;
            shared.partials[warp][swizzle(item)] = sums[group][tile][j];
        }
    };

    Config::template each_batch<Unit>(o, all, [&](Unit* units) {
        typename Unit::Inputs inputs[Config::PER_THREAD], coming[Config::PER_THREAD];
        Config::each_item([&](int i, int item) {
            broadcast_h(item, units[i].state[0]);
            coming[i] = units[i].fetch(o, all.hidden, all.time_of(0));
        });
        for (int64 step = 0; step < all.steps; step++) {
            const bool more = step + 1 < all.steps;
            multiply();
            Config::each_item([&](int i, int) {
                inputs[i] = coming[i];
                if (more) coming[i] = units[i].fetch(o, all.hidden, all.time_of(step + 1));
            });
            __syncthreads();
            Config::each_item([&](int i, int item) {
                Float4 r = shared.partials[0][swizzle(item)];
                NF_UNROLL(other, WARPS - 1) r = r + shared.partials[other + 1][swizzle(item)];
                const auto publish = [&](float h) {
                    if (more) broadcast_h(item, h);
                };
                units[i].advance(o, all.hidden, all.time_of(step), inputs[i], r.lanes, publish);
            });
            __syncthreads();
        }
    });
}

// Each block multiplies its own gates' gradients by its weights, which gives a partial sum of the
// gradient of all of h. Its warps split h's units, 32 at a time, and send the partial sums to those
// units' owners. This reduce-scatter moves a quarter of what an all-gather of the gates' gradients
// would.
template <class T, class Cell, class Config>
NF_KERNEL persistent_backward(const Arguments<Backward<T, Cell>> arguments) {
    const auto& o = arguments.operands;
    const Sequences& all = arguments.all;
    constexpr int UNITS = Config::UNITS, TILES = Config::TILES, CHUNKS = UNITS / 4;
    constexpr int ITERS = ceil_div(Config::WIDTH, 32 * WARPS);
    constexpr int AT_ONCE = ceil_div(Config::BLOCKS, ceil_div(Config::BLOCKS, 48));
    using Unit = Backward<T, Cell>;
    using Exchange = typename Config::template Exchange<false>;
    using Weights = WeightFragments<T, ITERS * CHUNKS, Config::IN_REGISTERS>;
    struct Shared {
        Quad<T> gates[Config::BATCH][UNITS + 4];  // padded against bank conflicts
        typename Exchange::Shared exchange;
        typename Weights::Part weights[Weights::SHARED + 1];
    };
    Shared& shared = Config::template shared<Shared>();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;

    grid_dependency_sync();
    Weights weights{shared.weights};
    NF_UNROLL(iter, ITERS) NF_UNROLL(chunk, CHUNKS) {
        const int unit = Config::rank() * UNITS + 4 * chunk + q;
        const int column = 32 * (iter * WARPS + warp) + 4 * g;
        weights.load(iter * CHUNKS + chunk, [&](int r, int gate) {
            return weight_at<Cell>(o.weight, all.hidden, gate, unit, column + r);
        });
    }
    Exchange exchange(shared.exchange, arguments.workspace);

    // A buffer holds each sender's partial sums, for the receiver's items in order. A tile's
    // sequence 4 j + q is its column 2 q + j, so that consecutive threads write to consecutive
    // addresses.
    const auto multiply = [&] {
        NF_UNROLL(iter, ITERS) {
            Float4 sums[TILES][2] = {};
            NF_UNROLL(chunk, CHUNKS) {
                Quad<T> columns[TILES];
                NF_UNROLL(tile, TILES) columns[tile] = shared.gates[8 * tile + g][4 * chunk + q];
                weights.multiply(iter * CHUNKS + chunk, sums, columns);
            }
            const int unit = 32 * (iter * WARPS + warp) + 4 * g;
            if (unit < Config::WIDTH) NF_UNROLL(tile, TILES) NF_UNROLL(j, 2) {
                const int item = (8 * tile + 4 * j + q) * UNITS + unit % UNITS;
                exchange.send(unit / UNITS, Config::rank() * Config::ITEMS + item, sums[tile][j]);
            }
        }
    };

    const auto collect = [&](int item) {
        float totals[4] = {};
        NF_UNROLL(batch, ceil_div(Config::BLOCKS, AT_ONCE)) {
            Pack<float, 1> parts[AT_ONCE];
            exchange.receive(parts, [&](int i) {
                const int sender = batch * AT_ONCE + i;
                return sender < Config::BLOCKS ? sender * Config::ITEMS + item : -1;
            });
            NF_UNROLL(i, AT_ONCE) totals[i % 4] += parts[i][0];
        }
        return (totals[0] + totals[1]) + (totals[2] + totals[3]);
    };

    Config::template each_batch<Unit>(o, all, [&](Unit* units) {
        typename Unit::Inputs inputs[Config::PER_THREAD];
        Config::each_item([&](int i, int) {
            inputs[i] = units[i].fetch(o, all.hidden, all.time_of(all.steps - 1));
        });
        for (int64 step = all.steps - 1; step >= 0; step--) {
            Config::each_item([&](int i, int item) {
                units[i].backpropagate(
                    o, all.hidden, all.time_of(step), inputs[i], [&](const Float4& r) {
                        const int n = item / UNITS, column = n / 8 * 8 + n % 4 * 2 + n / 4 % 2;
                        shared.gates[column][item % UNITS] = narrowed<T>(r);
                    });
                if (step) inputs[i] = units[i].fetch(o, all.hidden, all.time_of(step - 1));
            });
            __syncthreads();
            multiply();
            __syncthreads();
            exchange.wait();
            Config::each_item([&](int i, int item) { units[i].state[0] += collect(item); });
            exchange.next();
        }
    });
}
