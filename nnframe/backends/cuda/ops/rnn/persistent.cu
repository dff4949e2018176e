// A whole recurrence in one launch, with its weights resident on the chip.
//
// A team of BLOCKS blocks takes TILES times 8 sequences through time, and then the next ones. Each
// block owns UNITS hidden units: their states, and the four rows of weights of each, one a gate.
// An item is one of those units in one sequence. All of a team must be running at once, which a
// cluster or a cooperative launch guarantees.
#include "block_exchange.cuh"
#include "recurrence.cuh"

constexpr int WARPS = THREADS / 32;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

template <int UNITS_, int TILES_, int BLOCKS_, int HELD_, int SHARED_BYTES,
          template <int, int, int, bool> class Mail_>
struct Team {
    static constexpr int UNITS = UNITS_, TILES = TILES_, BLOCKS = BLOCKS_, HELD = HELD_;
    static constexpr int WIDTH = BLOCKS * UNITS, BATCH = 8 * TILES, ITEMS = UNITS * BATCH;
    static constexpr int OWN = ceil_div(ITEMS, THREADS);  // items of a thread
    static constexpr int CHUNKS = ceil_div(WIDTH, 16);

    template <bool BROADCAST>
    using Mail = Mail_<BLOCKS, 16 * CHUNKS * BATCH, BLOCKS * ITEMS, BROADCAST>;

    template <class Shared>
    static NF_INLINE Shared& shared() {
        static_assert(sizeof(Shared) <= SHARED_BYTES);
        extern __shared__ Packet memory[];
        return *reinterpret_cast<Shared*>(memory);
    }

    static NF_INLINE int rank() { return blockIdx.x % BLOCKS; }

    // Calls `body(i, the item's number)` for this thread's items. Warps take part whole.
    template <class Body>
    static NF_INLINE void each_item(Body body) {
        NF_LANES(i, OWN) {
            const int item = i * THREADS + threadIdx.x;
            if (ITEMS % THREADS == 0 || item < ITEMS) body(i, item);
        }
    }

    // Calls `body(units)` with this thread's items, for each of the team's sets of sequences.
    template <class Unit, class Body>
    static NF_INLINE void each_batch(const typename Unit::Operands& o, const Sequences& all,
                                     Body body) {
        for (int64 n = blockIdx.x / BLOCKS * BATCH; n < all.batch; n += gridDim.x / BLOCKS * BATCH) {
            Unit units[OWN];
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
    float* space;
    Sequences all;
};

// Each block needs all of h. Its warps share out h's units, in chunks of 16, and their partial sums
// meet in shared memory.
template <class T, class Cell, class Team>
NF_KERNEL resident_forward(const Arguments<Forward<T, Cell>> arguments) {
    const auto& o = arguments.operands;
    const Sequences& all = arguments.all;
    constexpr int UNITS = Team::UNITS, TILES = Team::TILES, GROUPS = UNITS / 8;
    constexpr int TURNS = ceil_div(Team::CHUNKS, WARPS);
    constexpr int AT_ONCE = ceil_div(TURNS, ceil_div(TURNS * TILES, 8));  // turns received together
    using Unit = Forward<T, Cell>;
    using Mail = typename Team::template Mail<true>;
    using Own = Weights<T, TURNS * GROUPS, Team::HELD>;
    struct Shared {
        Packet partials[WARPS][Team::ITEMS];
        typename Mail::Shared mail;
        typename Own::Part weights[Own::SHARED + 1];
    };
    Shared& shared = Team::template shared<Shared>();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;
    const auto scattered = [](int item) { return item ^ (item / UNITS & 6); };  // over the banks

    follow();
    Own weights{shared.weights};
    NF_LANES(turn, TURNS) NF_LANES(group, GROUPS) {
        const int unit = Team::rank() * UNITS + 8 * group + g;
        const int column = 16 * (turn * WARPS + warp) + 4 * q;
        weights.load(turn * GROUPS + group, [&](int gate, int k) {
            return weight_at<Cell>(o.weight, all.hidden, gate, unit, column + k);
        });
    }
    Mail mail(shared.mail, arguments.space);

    // A box is laid out so that a warp reads a chunk of a tile in one piece.
    const auto announce = [&](int item, float h) {
        const int unit = Team::rank() * UNITS + item % UNITS, n = item / UNITS;
        mail.broadcast((n / 8 * Team::CHUNKS + unit / 16) * 128 + n % 8 * 16 + unit % 16, h);
    };

    const auto multiply = [&] {
        Packet sums[GROUPS][TILES][2] = {};
        mail.wait();
        NF_LANES(batch, ceil_div(TURNS, AT_ONCE)) {
            Packet h[AT_ONCE * TILES];
            mail.receive(h, [&](int i) {
                const int turn = batch * AT_ONCE + i / TILES, chunk = turn * WARPS + warp;
                const bool sent = (turn + 1) * WARPS * 16 <= Team::WIDTH ||
                                  (turn < TURNS && 16 * chunk + 4 * q < Team::WIDTH);
                return sent ? (i % TILES * Team::CHUNKS + chunk) * 128 + 4 * lane : -1;
            });
            NF_LANES(i, AT_ONCE) {
                const int turn = batch * AT_ONCE + i;
                if (turn >= TURNS) continue;
                Quad<T> columns[TILES];
                NF_LANES(tile, TILES) columns[tile] = narrowed<T>(h[i * TILES + tile]);
                NF_LANES(group, GROUPS) weights.multiply(turn * GROUPS + group, sums[group], columns);
            }
        }
        mail.next();
        NF_LANES(group, GROUPS) NF_LANES(tile, TILES) NF_LANES(j, 2) {
            const int item = (8 * tile + 2 * q + j) * UNITS + 8 * group + g;
            shared.partials[warp][scattered(item)] = sums[group][tile][j];
        }
    };

    Team::template each_batch<Unit>(o, all, [&](Unit* units) {
        typename Unit::Inputs inputs[Team::OWN], coming[Team::OWN];
        Team::each_item([&](int i, int item) {
            announce(item, units[i].state[0]);
            coming[i] = units[i].fetch(o, all.hidden, all.time_of(0));
        });
        for (int64 step = 0; step < all.steps; step++) {
            const bool more = step + 1 < all.steps;
            multiply();
            Team::each_item([&](int i, int) {
                inputs[i] = coming[i];
                if (more) coming[i] = units[i].fetch(o, all.hidden, all.time_of(step + 1));
            });
            __syncthreads();
            Team::each_item([&](int i, int item) {
                Packet r = shared.partials[0][scattered(item)];
                NF_LANES(other, WARPS - 1) r = r + shared.partials[other + 1][scattered(item)];
                units[i].advance(o, all.hidden, all.time_of(step), inputs[i], r.lanes, [&](float h) {
                    if (more) announce(item, h);
                });
            });
            __syncthreads();
        }
    });
}

// Each block has its own gates' gradients, which give a part of the gradient of all of h. Its warps
// share out h's units, in groups of 32, and send the parts to those units' owners. That moves a
// quarter of what handing round the gates' gradients would.
template <class T, class Cell, class Team>
NF_KERNEL resident_backward(const Arguments<Backward<T, Cell>> arguments) {
    const auto& o = arguments.operands;
    const Sequences& all = arguments.all;
    constexpr int UNITS = Team::UNITS, TILES = Team::TILES, CHUNKS = UNITS / 4;
    constexpr int TURNS = ceil_div(Team::WIDTH, 32 * WARPS);
    constexpr int AT_ONCE = ceil_div(Team::BLOCKS, ceil_div(Team::BLOCKS, 48));
    using Unit = Backward<T, Cell>;
    using Mail = typename Team::template Mail<false>;
    using Own = Weights<T, TURNS * CHUNKS, Team::HELD>;
    struct Shared {
        Quad<T> gates[Team::BATCH][UNITS + 4];  // padded, to spread over the banks
        typename Mail::Shared mail;
        typename Own::Part weights[Own::SHARED + 1];
    };
    Shared& shared = Team::template shared<Shared>();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;

    follow();
    Own weights{shared.weights};
    NF_LANES(turn, TURNS) NF_LANES(chunk, CHUNKS) {
        const int unit = Team::rank() * UNITS + 4 * chunk + q;
        const int column = 32 * (turn * WARPS + warp) + 4 * g;
        weights.load(turn * CHUNKS + chunk, [&](int r, int gate) {
            return weight_at<Cell>(o.weight, all.hidden, gate, unit, column + r);
        });
    }
    Mail mail(shared.mail, arguments.space);

    // A box has each sender's parts, for the receiver's items in order. A tile's sequence 4 j + q is
    // its column 2 q + j, so that neighbouring threads send to neighbouring places.
    const auto multiply = [&] {
        NF_LANES(turn, TURNS) {
            Packet sums[TILES][2] = {};
            NF_LANES(chunk, CHUNKS) {
                Quad<T> columns[TILES];
                NF_LANES(tile, TILES) columns[tile] = shared.gates[8 * tile + g][4 * chunk + q];
                weights.multiply(turn * CHUNKS + chunk, sums, columns);
            }
            const int unit = 32 * (turn * WARPS + warp) + 4 * g;
            if (unit < Team::WIDTH) NF_LANES(tile, TILES) NF_LANES(j, 2) {
                const int item = (8 * tile + 4 * j + q) * UNITS + unit % UNITS;
                mail.send(unit / UNITS, Team::rank() * Team::ITEMS + item, sums[tile][j]);
            }
        }
    };

    const auto collect = [&](int item) {
        float totals[4] = {};
        NF_LANES(batch, ceil_div(Team::BLOCKS, AT_ONCE)) {
            Pack<float, 1> parts[AT_ONCE];
            mail.receive(parts, [&](int i) {
                const int sender = batch * AT_ONCE + i;
                return sender < Team::BLOCKS ? sender * Team::ITEMS + item : -1;
            });
            NF_LANES(i, AT_ONCE) totals[i % 4] += parts[i][0];
        }
        return (totals[0] + totals[1]) + (totals[2] + totals[3]);
    };

    Team::template each_batch<Unit>(o, all, [&](Unit* units) {
        typename Unit::Inputs inputs[Team::OWN];
        Team::each_item([&](int i, int) {
            inputs[i] = units[i].fetch(o, all.hidden, all.time_of(all.steps - 1));
        });
        for (int64 step = all.steps - 1; step >= 0; step--) {
            Team::each_item([&](int i, int item) {
                units[i].retreat(o, all.hidden, all.time_of(step), inputs[i], [&](const Packet& r) {
                    const int n = item / UNITS, column = n / 8 * 8 + n % 4 * 2 + n / 4 % 2;
                    shared.gates[column][item % UNITS] = narrowed<T>(r);
                });
                if (step) inputs[i] = units[i].fetch(o, all.hidden, all.time_of(step - 1));
            });
            __syncthreads();
            multiply();
            __syncthreads();
            mail.wait();
            Team::each_item([&](int i, int item) { units[i].state[0] += collect(item); });
            mail.next();
        }
    });
}
