// One LSTM layer over a whole sequence. Whatever does not depend on the previous step is one large
// product. In a step, each task owns some hidden units, so its weights stay in its thread's cache.
#include "product.h"
#include "registry.h"
#include "vector_math.h"

namespace nf {
namespace {

using T = float;

constexpr int GATES = 4;  // input, forget, candidate, output

class Recurrent : public Kernel {
protected:
    i64 steps, batch, inputs, hidden, directions;
    i64 rows;       // of the whole sequence
    i64 gate_step;  // between rows of gates
    i64 width;      // hidden units in a block, which is a panel of weights
    i64 blocks, batch_parts;
    i64 packed, scratch;  // offsets in the workspace

    explicit Recurrent(Recipe& r)
        : Kernel(r), steps(r.next()), batch(r.next()), inputs(r.next()), hidden(r.next()),
          directions(r.next()), rows(steps * batch) {
        gate_step = odd_lines<T>(GATES * hidden);
        // A step's threads meet again so soon that they pay off at a fraction of the usual work.
        expect_cycles(std::min<i64>(steps, 4) * product_cycles<T>(batch, GATES * hidden, hidden));
        tiny = false, flushes = true;
        width = PANEL<T>;
        while (width > 2 * LANES<T> && ceil_div(hidden, width) < threads) width /= 2;
        blocks = ceil_div(hidden, width);
        batch_parts = std::min(ceil_div(threads, blocks), ceil_div(batch, MAX_ROWS));
        packed = set_aside<T>(blocks * GATES * hidden * width);
        scratch = set_aside<T>(threads * Product<T>::scratch_size());
    }

    // What the forward pass leaves of one direction: the activated gates, and the cells.
    struct History {
        Matrix<T> gates, cells;
    };

    i64 history_size() const { return round_up(rows * (gate_step + hidden), CACHE_LINE); }

    History history(T* all, i64 direction) const {
        T* gates = all + direction * history_size();
        return {{gates, gate_step}, {gates + rows * gate_step, hidden}};
    }

    // The first row of a direction's step, counted in the order in which it runs.
    i64 row_of(i64 direction, i64 step) const {
        return (direction ? steps - 1 - step : step) * batch;
    }

    template <class U>
    Matrix<U> state(U* all, i64 direction) const {
        return {all + direction * batch * hidden, hidden};
    }

    template <class U>
    Matrix<U> outputs(U* all, i64 direction) const {
        return {all + direction * hidden, directions * hidden};
    }

    Range units_of(i64 block) const {
        return {block * width, std::min(hidden, (block + 1) * width)};
    }

    // Calls `body(some blocks, their units, some of the batch)`. Tasks are few and wide, so that
    // they meet the sequence's arrays in long runs.
    template <class Body>
    void each_task(const Body& body) const {
        i64 unit_parts = std::min<i64>(blocks, threads);
        parallel(unit_parts * batch_parts, [&](i64 task, int) {
            Range own = share(blocks, unit_parts, task / batch_parts);
            Range units{own.begin * width, std::min(hidden, own.end * width)};
            body(own, units, share(batch, batch_parts, task % batch_parts));
        });
    }

    // c = (c +) a times a packed panel.
    static void multiply(Matrix<T> c, Matrix<const T> a, const T* panel, i64 rows, i64 columns,
                         i64 depth, bool accumulate) {
        Tile<T> tile;
        tile.columns = int(columns), tile.b_step = packed_width<T>(columns);
        i64 slices = ceil_div(depth, DEPTH);
        for (i64 slice = 0; slice < slices; slice++) {
            Range k = share(depth, slices, slice);
            tile.b = panel + k.begin * tile.b_step, tile.depth = k.size();
            tile.accumulate = accumulate || slice > 0;
            tile.multiply(c, a.from(0, k.begin), rows);
        }
    }
};

class Forward : public Recurrent {
public:
    explicit Forward(Recipe& recipe) : Recurrent(recipe), training(recipe.next()) {
        bias = set_aside<T>(GATES * hidden);
        if (training) reserve = directions * history_size() * sizeof(T);
        else unkept = set_aside<T>(history_size());
    }

    BadIndex launch(const Word* words) const override {
        const Word* results = words + 3 + 4 * directions;
        Word space = results[3 + training];
        for (i64 d = 0; d < directions; d++) {
            const Word* weights = words + 3 + 4 * d;
            History past = training ? history(pointer<T>(results[3]), d)
                                    : history(pointer<T>(space, unkept), 0);
            project(past.gates, pointer<T>(words[0]), weights, space);

            Matrix<const T> w_hh{pointer<T>(weights[1]), 1, hidden};
            T* panels = pointer<T>(space, packed);
            if (batch > FEW_ROWS) pack(panels, w_hh);
            Matrix<const T> h = state(pointer<T>(words[1]), d), c = state(pointer<T>(words[2]), d);
            for (i64 step = 0; step < steps; step++) {
                i64 row = row_of(d, step);
                Matrix<T> gates = past.gates.from(row, 0), next_c = past.cells.from(row, 0);
                Matrix<T> next_h = outputs(pointer<T>(results[0]), d).from(row, 0);
                each_task([&](Range own, Range units, Range part) {
                    if (batch > FEW_ROWS) recur_packed(gates, h, panels, own, part);
                    else recur_by_dots(gates, h, w_hh, units);
                    for (i64 n = part.begin, j = units.begin; n < part.end; n++)
                        activate(gates.row(n) + j, c.row(n) + j, next_c.row(n) + j,
                                 next_h.row(n) + j, units.size());
                });
                h = next_h, c = next_c;
            }
            copy(state(pointer<T>(results[1]), d), h, batch, hidden);
            copy(state(pointer<T>(results[2]), d), c, batch, hidden);
        }
        return {};
    }

private:
    bool training;
    i64 bias, unkept = 0;  // offsets in the workspace

    void project(Matrix<T> gates, const T* x, const Word* weights, Word space) const {
        T* both = pointer<T>(space, bias);
        for (i64 j = 0; j < GATES * hidden; j++)
            both[j] = pointer<T>(weights[2])[j] + pointer<T>(weights[3])[j];
        Matrix<const T> w_ih{pointer<T>(weights[0]), 1, inputs};
        Product<T> product{gates, {x, inputs}, w_ih, rows, GATES * hidden, inputs, both};
        product.run(*this, threads, pointer<T>(space, scratch));
    }

    void pack(T* panels, Matrix<const T> w_hh) const {
        parallel(blocks * GATES, [&](i64 i, int) {
            Range units = units_of(i / GATES);
            pack_panel(panels + i * hidden * width, w_hh.from(0, i % GATES * hidden + units.begin),
                       hidden, units.size());
        });
    }

    void recur_packed(Matrix<T> gates, Matrix<const T> h, const T* panels, Range own,
                      Range part) const {
        for (i64 i = own.begin * GATES; i < own.end * GATES; i++) {
            Range units = units_of(i / GATES);
            multiply(gates.from(part.begin, i % GATES * hidden + units.begin),
                     h.from(part.begin, 0), panels + i * hidden * width, part.size(), units.size(),
                     hidden, true);
        }
    }

    void recur_by_dots(Matrix<T> gates, Matrix<const T> h, Matrix<const T> w_hh,
                       Range units) const {
        Product<T> product{gates, h, w_hh, batch, GATES * hidden, hidden, nullptr, true};
        for (i64 first = 0; first < GATES * hidden; first += hidden)
            product.run_by_dots({0, batch}, {first + units.begin, first + units.end});
    }

    void activate(T* gates, const T* c, T* next_c, T* next_h, i64 count) const {
        T *input = gates, *forget = gates + hidden;
        T *candidate = gates + 2 * hidden, *output = gates + 3 * hidden;
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            Vec<T> i = sigmoid(at.load(input)), f = sigmoid(at.load(forget));
            Vec<T> g = tanh(at.load(candidate)), o = sigmoid(at.load(output));
            Vec<T> cell = f * at.load(c) + i * g;
            at.store(input, i), at.store(forget, f), at.store(candidate, g), at.store(output, o);
            at.store(next_c, cell);
        });
        // A loop of its own, as one long chain of latencies would leave the processor idle.
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            at.store(next_h, at.load(output) * tanh(at.load(next_c)));
        });
    }
};

class Backward : public Recurrent {
    enum Operand { GY, GHN, GCN, X, H0, C0, Y, RESERVE, WEIGHTS };

public:
    explicit Backward(Recipe& recipe)
        : Recurrent(recipe), needs_dx(recipe.next()),
          gate_gradients(set_aside<T>(rows * gate_step)) {}

    BadIndex launch(const Word* words) const override {
        const Word* results = words + WEIGHTS + 4 * directions;
        Word space = results[2 + 4 * directions + needs_dx];
        for (i64 d = 0; d < directions; d++) {
            run_steps(words, results, space, d);
            run_products(words, results, space, d);
        }
        return {};
    }

private:
    bool needs_dx;
    i64 gate_gradients;  // an offset in the workspace

    // The results dh0 and dc0 carry the state's gradients from step to step.
    void run_steps(const Word* words, const Word* results, Word space, i64 d) const {
        const i64 depth = GATES * hidden;
        T* panels = pointer<T>(space, packed);
        Matrix<const T> w_hh{pointer<T>(words[WEIGHTS + 4 * d + 1]), hidden};
        parallel(blocks, [&](i64 block, int) {
            pack_panel(panels + block * depth * width, w_hh.from(0, block * width), depth,
                       units_of(block).size());
        });

        History past = history(pointer<T>(words[RESERVE]), d);
        Matrix<T> dgates{pointer<T>(space, gate_gradients), gate_step};
        Matrix<T> dh = state(pointer<T>(results[0]), d), dc = state(pointer<T>(results[1]), d);
        Matrix<T> gy = outputs(pointer<T>(words[GY]), d), c0 = state(pointer<T>(words[C0]), d);
        copy(dh, state(pointer<T>(words[GHN]), d), batch, hidden);
        copy(dc, state(pointer<T>(words[GCN]), d), batch, hidden);
        for (i64 step = steps - 1; step >= -1; step--)
            each_task([&](Range own, Range units, Range part) {
                i64 j = units.begin, row = row_of(d, step);
                for (i64 block = own.begin; block < own.end && step + 1 < steps; block++)
                    multiply(dh.from(part.begin, block * width),
                             dgates.from(row_of(d, step + 1) + part.begin, 0),
                             panels + block * depth * width, part.size(), units_of(block).size(),
                             depth, false);
                if (step < 0) return;
                Matrix<T> before = step ? past.cells.from(row_of(d, step - 1), 0) : c0;
                for (i64 n = part.begin; n < part.end; n++)
                    differentiate({past.gates.row(row + n) + j, before.row(n) + j,
                                   past.cells.row(row + n) + j, gy.row(row + n) + j, dh.row(n) + j,
                                   dc.row(n) + j, dgates.row(row + n) + j},
                                  units.size());
            });
    }

    struct Cell {
        const T *gates, *c_before, *c, *gy, *dh;
        T *dc, *dgates;
    };

    void differentiate(const Cell& cell, i64 count) const {
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            Vec<T> i = at.load(cell.gates), f = at.load(cell.gates + hidden);
            Vec<T> g = at.load(cell.gates + 2 * hidden), o = at.load(cell.gates + 3 * hidden);
            Vec<T> squashed = tanh(at.load(cell.c)), dh = at.load(cell.dh) + at.load(cell.gy);
            Vec<T> dc = at.load(cell.dc) + dh * o * (1 - squashed * squashed);
            at.store(cell.dgates, dc * g * i * (1 - i));
            at.store(cell.dgates + hidden, dc * at.load(cell.c_before) * f * (1 - f));
            at.store(cell.dgates + 2 * hidden, dc * i * (1 - g * g));
            at.store(cell.dgates + 3 * hidden, dh * squashed * o * (1 - o));
            at.store(cell.dc, dc * f);
        });
    }

    void run_products(const Word* words, const Word* results, Word space, i64 d) const {
        auto run = [&](const Product<T>& product) {
            product.run(*this, threads, pointer<T>(space, scratch));
        };
        const i64 gates = GATES * hidden;
        const Word* gradients = results + 2 + 4 * d;
        Matrix<const T> dgates{pointer<T>(space, gate_gradients), gate_step};
        Matrix<T> dw_ih{pointer<T>(gradients[0]), inputs}, dw_hh{pointer<T>(gradients[1]), hidden};
        Matrix<const T> x{pointer<T>(words[X]), inputs};
        run({dw_ih, dgates.transposed(), x, gates, inputs, rows});

        // The first step's state came from h0, and each other step's from its neighbour in y.
        Matrix<const T> first = dgates.from(row_of(d, 0), 0), later = dgates.from(d ? 0 : batch, 0);
        Matrix<const T> h0 = state(pointer<T>(words[H0]), d);
        Matrix<const T> h = outputs(pointer<T>(words[Y]), d).from(d ? batch : 0, 0);
        run({dw_hh, first.transposed(), h0, gates, hidden, batch});
        run({dw_hh, later.transposed(), h, gates, hidden, rows - batch, nullptr, true});

        const T one = 1;
        Matrix<const T> ones{&one, 0, 0};
        Matrix<T> db{pointer<T>(gradients[2]), gates};
        run({db, ones, dgates, 1, gates, rows});
        std::copy_n(db.data, gates, pointer<T>(gradients[3]));

        if (!needs_dx) return;
        Matrix<T> dx{pointer<T>(results[2 + 4 * directions]), inputs};
        Matrix<const T> w_ih{pointer<T>(words[WEIGHTS + 4 * d]), inputs};
        run({dx, dgates, w_ih, rows, inputs, gates, nullptr, d > 0});
    }
};

Register lstm("lstm", make<Forward>), lstm_grad("lstm_grad", make<Backward>);

}  // namespace
}  // namespace nf
