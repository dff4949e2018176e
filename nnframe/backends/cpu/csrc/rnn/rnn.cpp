// All time steps of one direction of an LSTM, GRU or Elman layer, and their gradients.
//
// The input's projection is computed beforehand. Each step is a GEMM of the hidden state with the
// recurrent weights, which are packed once, followed by the cell of cells.h. With a large batch or
// small weights, each thread takes some sequences through all steps. Otherwise a thread owns some
// hidden units, so that its weights stay in its cache, and there is a barrier after each step. It
// takes dense, time-major float32 and float64 operands, and optional lengths of the sequences.
#include <array>

#include "../../../common/cells.h"
#include "../common/vector_math.h"
#include "../gemm/gemm.h"
#include "../registry.h"

namespace nf {
namespace {

template <class T, class Cell>
class Recurrence : public Kernel {
protected:
    static constexpr int GATES = Cell::GATES, STATES = Cell::STATES, SLOPES = Cell::SLOPES;

    i64 steps, batch, hidden;
    bool reverse, ragged, training;
    i64 width;  // hidden units in a block, which is a panel of weights
    i64 blocks, batch_parts;
    i64 packed;  // the weights' offset in the workspace

    explicit Recurrence(Descriptor& r)
        : Kernel(r), steps(r.next()), batch(r.next()), hidden(r.next()), reverse(r.next()),
          ragged(r.next()), training(r.next()) {
        // The threads stay awake between steps, so they pay off at a fraction of the usual work.
        expect_cycles(std::min<i64>(steps, 4) * gemm_cycles<T>(batch, GATES * hidden, hidden));
        tiny &= steps <= 4, flush_denormals = interruptible = true;
        width = PANEL<T>;
        while (width > 2 * LANES<T> && ceil_div(hidden, width) < threads) width /= 2;
        blocks = ceil_div(hidden, width);
        batch_parts = std::min(ceil_div(threads, blocks), ceil_div(batch, MAX_ROWS));
        packed = add_workspace<T>(steps > 1 ? blocks * GATES * hidden * width : 0);
    }

    // The next of a launch's words, if the operand is there.
    template <class U = T>
    static U* next(const Word*& words, bool present = true) {
        return present ? pointer<U>(*words++) : nullptr;
    }

    i64 time_of(i64 step) const { return reverse ? steps - 1 - step : step; }

    Range units_of(i64 block) const {
        return {block * width, std::min(hidden, (block + 1) * width)};
    }

    // Whether each thread takes its own sequences. That needs no barrier, but each reads all the
    // weights: from its L2 cache, or from the shared one if it has enough rows to hide that.
    bool splits_batch() const {
        constexpr i64 ENOUGH_ROWS = VECTOR_BYTES == 64 ? 12 : 6;
        const i64 bytes = GATES * hidden * hidden * sizeof(T), rows = batch / threads;
        return bytes <= 512 << 10 ? rows >= 2 : bytes <= 4 << 20 && rows >= ENOUGH_ROWS;
    }

    // Calls `body(step, some blocks, their units, some of the batch)`, for `count` steps. Tasks are
    // few and wide, so that they meet the sequence's arrays in long runs.
    template <class Body>
    void each_step(i64 count, const Body& body) const {
        if (splits_batch())
            return parallel(threads, [&](i64 task) {
                for (i64 step = 0; step < count && !interrupted(); step++)
                    body(step, {0, blocks}, {0, hidden}, partition_range(batch, threads, task));
            });
        i64 unit_parts = std::min<i64>(blocks, threads);
        for (i64 step = 0; step < count && !interrupted(); step++)
            parallel(unit_parts * batch_parts, [&](i64 task) {
                Range own = partition_range(blocks, unit_parts, task / batch_parts);
                Range units{own.begin * width, std::min(hidden, own.end * width)};
                body(step, own, units, partition_range(batch, batch_parts, task % batch_parts));
            });
    }

    // c = (c +) a times a packed panel.
    static void multiply(Matrix<T> c, Matrix<const T> a, const T* panel, i64 rows, i64 columns,
                         i64 depth, bool accumulate) {
        Microkernel<T> micro;
        micro.columns = int(columns), micro.b_stride = packed_width<T>(columns);
        i64 slices = ceil_div(depth, KC);
        for (i64 slice = 0; slice < slices; slice++) {
            Range k = partition_range(depth, slices, slice);
            micro.b = panel + k.begin * micro.b_stride, micro.depth = k.size();
            micro.accumulate = accumulate || slice > 0;
            micro.multiply(c, a.from(0, k.begin), rows);
        }
    }
};

#define NF_EACH(i, count) \
    NF_UNROLL             \
    for (int i = 0; i < count; i++)

template <class T, class Cell>
class Forward : public Recurrence<T, Cell> {
    using Base = Recurrence<T, Cell>;
    using Base::batch, Base::hidden, Base::steps, Base::width, Base::training, Base::next;
    using Base::GATES, Base::SLOPES, Base::STATES;

    struct Operands {
        const T *projected, *weight, *first[STATES], *bias;
        const i64* lengths;
        T *y, *last[STATES], *previous, *slopes;
    };

    i64 product_stride = padded_stride<T>(GATES * hidden);
    i64 products = this->template add_workspace<T>(batch * product_stride);
    i64 spare = this->template add_workspace<T>(batch * hidden);

public:
    explicit Forward(Descriptor& desc) : Base(desc) {}

    BadIndex launch(const Word* words) const override {
        Operands o;
        o.projected = next(words), o.weight = next(words);
        for (auto& state : o.first) state = next(words);
        o.bias = next(words, Cell::APART),
        o.lengths = Base::template next<i64>(words, this->ragged);
        o.y = next(words);
        for (auto& state : o.last) state = next(words);
        o.previous = next(words, training), o.slopes = next(words, training);

        Matrix<const T> weight{o.weight, 1, hidden};
        Matrix<T> r{pointer<T>(*words, products), product_stride};
        T* panels = pointer<T>(*words, this->packed);
        if (steps == 1)
            Gemm<T>{r, {o.first[0], hidden}, weight, batch, GATES * hidden, hidden}.run(
                *this, this->threads);
        else if (batch > FEW_ROWS) pack(panels, weight);
        // Other tasks still read h while one writes it, so it is double-buffered.
        auto after = [&](i64 step) {
            return (steps - step) % 2 ? o.last[0] : pointer<T>(*words, spare);
        };
        this->each_step(steps, [&](i64 step, Range own, Range units, Range part) {
            const T* h = step ? after(step - 1) : o.first[0];
            const T* c = step ? o.last[STATES - 1] : o.first[STATES - 1];
            if (steps > 1 && batch > FEW_ROWS) recur_packed(r, {h, hidden}, panels, own, part);
            else if (steps > 1) recur_by_dots(r, {h, hidden}, weight, units, part);
            for (i64 n = part.begin; n < part.end; n++)
                forward_step(o, this->time_of(step), n, units, r.row(n), {h, c},
                             {after(step), o.last[STATES - 1]});
        });
        return {};
    }

private:
    void pack(T* panels, Matrix<const T> weight) const {
        this->parallel(this->blocks * GATES, [&](i64 i) {
            Range units = this->units_of(i / GATES);
            pack_panel(panels + i * hidden * width,
                       weight.from(0, i % GATES * hidden + units.begin), hidden, units.size());
        });
    }

    void recur_packed(Matrix<T> r, Matrix<const T> h, const T* panels, Range own,
                      Range part) const {
        for (i64 i = own.begin * GATES; i < own.end * GATES; i++) {
            Range units = this->units_of(i / GATES);
            this->multiply(r.from(part.begin, i % GATES * hidden + units.begin),
                           h.from(part.begin, 0), panels + i * hidden * width, part.size(),
                           units.size(), hidden, false);
        }
    }

    // With few rows, dot products over the unpacked weights are faster.
    void recur_by_dots(Matrix<T> r, Matrix<const T> h, Matrix<const T> weight, Range units,
                       Range part) const {
        Gemm<T> product{r, h, weight, batch, GATES * hidden, hidden};
        for (i64 first = 0; first < GATES * hidden; first += hidden)
            product.run_by_dots(part, {first + units.begin, first + units.end});
    }

    // Applies the cell to some units of sequence n, at time t.
    void forward_step(const Operands& o, i64 t, i64 n, Range units, const T* product,
                      std::array<const T*, 2> before, std::array<T*, 2> after) const {
        const i64 H = hidden, j = units.begin, row = (t * batch + n) * H, own = n * H + j;
        const bool running = !o.lengths || t < o.lengths[n];
        each_vector<T>(units.size(), [&, o](auto at) NF_LAMBDA {
            Vec<T> state[STATES], x[GATES], r[GATES], slopes[SLOPES];
            NF_EACH(i, STATES) state[i] = at.load(before[i] + own);
            if (o.previous) at.store(o.previous + row + j, state[0]);
            if (running) {
                NF_EACH(i, GATES) {
                    x[i] = at.load(o.projected + row * GATES + i * H + j);
                    r[i] = at.load(product + i * H + j);
                    if (Cell::APART) r[i] += at.load(o.bias + i * H + j);
                }
                Cell::forward(x, r, state, slopes);
                if (o.slopes) {
                    NF_EACH(i, SLOPES) at.store(o.slopes + row * SLOPES + i * H + j, slopes[i]);
                }
            }
            at.store(o.y + row + j, running ? state[0] : Vec<T>{});
            NF_EACH(i, STATES) at.store(after[i] + own, state[i]);
        });
    }
};

template <class T, class Cell>
class Backward : public Recurrence<T, Cell> {
    using Base = Recurrence<T, Cell>;
    using Base::batch, Base::hidden, Base::steps, Base::width, Base::next;
    using Base::GATES, Base::SLOPES, Base::STATES;

    // `first` carries the states' gradients from step to step.
    struct Operands {
        const T *slopes, *weight, *gy, *last[STATES];
        const i64* lengths;
        T *dx, *first[STATES], *dr;
    };

public:
    explicit Backward(Descriptor& desc) : Base(desc) {}

    BadIndex launch(const Word* words) const override {
        Operands o;
        o.slopes = next(words), o.weight = next(words), o.gy = next(words);
        for (auto& state : o.last) state = next(words);
        o.lengths = Base::template next<i64>(words, this->ragged), o.dx = next(words);
        for (auto& state : o.first) state = next(words);
        o.dr = Cell::APART ? next(words) : o.dx;

        const i64 depth = GATES * hidden;
        NF_EACH(i, STATES) std::copy_n(o.last[i], batch * hidden, o.first[i]);
        Matrix<T> dh{o.first[0], hidden}, dr{o.dr, depth};
        if (steps == 1) {
            this->parallel_ranges(batch, [&](Range part) {
                for (i64 n = part.begin; n < part.end; n++) backward_step(o, 0, n, {0, hidden});
            });
            Gemm<T>{dh, dr, {o.weight, hidden}, batch, hidden, depth, nullptr, true}.run(
                *this, this->threads);
            return {};
        }
        T* panels = pointer<T>(*words, this->packed);
        this->parallel(this->blocks, [&](i64 block) {
            pack_panel<T>(panels + block * depth * width, {o.weight + block * width, hidden}, depth,
                          this->units_of(block).size());
        });
        this->each_step(steps + 1, [&](i64 done, Range own, Range units, Range part) {
            const i64 left = steps - done;
            for (i64 block = own.begin; block < own.end && done; block++)
                this->multiply(dh.from(part.begin, block * width),
                               dr.from(this->time_of(left) * batch + part.begin, 0),
                               panels + block * depth * width, part.size(),
                               this->units_of(block).size(), depth, true);
            for (i64 n = part.begin; n < part.end && left; n++)
                backward_step(o, this->time_of(left - 1), n, units);
        });
        return {};
    }

private:
    void backward_step(const Operands& o, i64 t, i64 n, Range units) const {
        const i64 H = hidden, j = units.begin, row = (t * batch + n) * H, own = n * H + j;
        const bool running = !o.lengths || t < o.lengths[n];
        each_vector<T>(units.size(), [&, o](auto at) NF_LAMBDA {
            Vec<T> state[STATES], x[GATES] = {}, r[GATES] = {}, slopes[SLOPES];
            if (running) {
                NF_EACH(i, SLOPES) slopes[i] = at.load(o.slopes + row * SLOPES + i * H + j);
                NF_EACH(i, STATES) state[i] = at.load(o.first[i] + own);
                state[0] += at.load(o.gy + row + j);
                Cell::backward(slopes, state, x, r);
                NF_EACH(i, STATES) at.store(o.first[i] + own, state[i]);
            }
            NF_EACH(i, GATES) {
                at.store(o.dx + row * GATES + i * H + j, x[i]);
                if (Cell::APART) at.store(o.dr + row * GATES + i * H + j, r[i]);
            }
        });
    }
};

template <template <class, class> class K, class T>
Kernel* make_for_cell(Descriptor& desc) {
    const std::string cell = desc.text();
    if (cell == "LSTM") return make<K<T, LSTM>>(desc);
    if (cell == "GRU") return make<K<T, GRU>>(desc);
    return cell == "RNN_TANH" ? make<K<T, RNN_TANH>>(desc) : make<K<T, RNN_RELU>>(desc);
}

template <template <class, class> class K>
Kernel* make_recurrence(Descriptor& desc) {
    return desc.next() == sizeof(float) ? make_for_cell<K, float>(desc)
                                        : make_for_cell<K, double>(desc);
}

Register recur("recur", make_recurrence<Forward>),
    recur_grad("recur_grad", make_recurrence<Backward>);

}  // namespace
}  // namespace nf
