// Scaled dot-product attention. Scores exist for one block of queries at a time, and the gradient
// computes them again. They have a row for each key and a column for each query: so the softmax has
// a query in each lane, and the products read the keys and the values where they lie.
#include <limits>

#include "../registry.h"
#include "../gemm/microkernel.h"
#include "../common/vector_math.h"

namespace nf {
namespace {

// A matrix for each head.
struct Stack {
    std::vector<i64> steps;
    i64 row_step, column_step;

    Stack(Descriptor& r, i64 axes) : steps(r.list(axes)), row_step(r.next()), column_step(r.next()) {}
};

template <class T>
class Attention : public Kernel {
protected:
    static constexpr i64 BLOCK = 64;  // queries
    using View = Matrix<const T>;

    std::vector<i64> batch;
    i64 heads, queries, keys, depth, width;  // the last two are the sizes of a key and of a value
    T scale;
    bool causal, biased;
    std::vector<Stack> stacks;  // of the inputs
    i64 blocks, tall, small;    // the last two are sizes of scratch matrices

    explicit Attention(Descriptor& r)
        : Kernel(r), batch(r.list(r.next())), heads(product_of(batch)), queries(r.next()),
          keys(r.next()), depth(r.next()), width(r.next()), scale(r.real()), causal(r.next()),
          biased(r.next()), blocks(ceil_div(queries, BLOCK)), tall(keys * BLOCK),
          small(packed_width<T>(std::max(depth, width)) * BLOCK) {
        for (i64 count = r.next(); count--;) stacks.emplace_back(r, batch.size());
        expect_cycles(double(heads) * queries * keys * (depth + width + 40) /
                      MULTIPLIES_PER_CYCLE<T>);
        flush_denormals = interruptible = true;
    }

    View input(const Word* words, int index, i64 head) const {
        const Stack& s = stacks[index];
        return {pointer<T>(words[index]) + offset_of(head, batch, s.steps), s.row_step,
                s.column_step};
    }

    Range block_at(i64 index) const {
        return {index * BLOCK, std::min(queries, (index + 1) * BLOCK)};
    }
    i64 visible(Range block) const { return causal ? std::min(keys, block.end) : keys; }

    // c = (c +) a b, where b's rows are readable up to a whole number of vectors.
    static void multiply(Matrix<T> c, View a, View b, i64 rows, i64 columns, i64 depth, bool add) {
        Tile<T> tile;
        tile.b_step = b.row_step;
        for (i64 k = 0; k < depth; k += DEPTH)
            for (i64 j = 0; j < columns; j += PANEL<T>) {
                tile.b = b.from(k, j).data, tile.columns = int(std::min(PANEL<T>, columns - j));
                tile.depth = std::min(DEPTH, depth - k), tile.accumulate = add || k > 0;
                tile.multiply(c.from(0, j), a.from(0, k), rows);
            }
    }

    // A copy that `multiply` can take as b.
    static View packed(T* to, View b, i64 rows, i64 columns, T factor = 1) {
        const i64 step = packed_width<T>(columns);
        pack_panel(to, b, rows, columns);
        for (i64 i = 0; i < rows * step && factor != 1; i++) to[i] *= factor;
        return {to, step};
    }

    // The weights of a block of queries. The words start with q, k, v and any bias.
    Matrix<T> weigh(const Word* words, i64 head, Range block, T* scores, T* spare) const {
        const i64 count = block.size(), seen = visible(block);
        const View q = input(words, 0, head).from(block.begin, 0).transposed();
        const Matrix<T> p{scores, packed_width<T>(count)};
        if (biased)
            packed(scores, input(words, 3, head).from(block.begin, 0).transposed(), seen, count);
        multiply(p, input(words, 1, head), packed(spare, q, depth, count, scale), seen, p.row_step,
                 depth, biased);
        for (i64 key = block.begin + 1; causal && key < seen; key++)
            std::fill_n(p.row(key), key - block.begin, -T(INFINITY));
        for (i64 j = 0; j < count; j += LANES<T>) softmax(p.from(0, j), seen);
        return p;
    }

    // The sum of `term(row)`, in parts for accuracy.
    template <class Term>
    static NF_INLINE Vec<T> sum_down(i64 rows, const Term& term) {
        Vec<T> total{};
        for (i64 first = 0; first < rows; first += 64) {
            Vec<T> part{};
            for (i64 i = first; i < std::min(rows, first + 64); i++) part += term(i);
            total += part;
        }
        return total;
    }

private:
    // Of one vector's columns. A query that sees no key gets zeros.
    static void softmax(Matrix<T> p, i64 rows) {
        Vec<T> largest = splat(std::numeric_limits<T>::lowest());
        for (i64 i = 0; i < rows; i++)
            largest = load(p.row(i)) > largest ? load(p.row(i)) : largest;
        const Vec<T> total = sum_down(rows, [&](i64 i) NF_LAMBDA {
            const Vec<T> power = exp(load(p.row(i)) - largest);
            store(p.row(i), power);
            return power;
        });
        const Vec<T> factor = total == 0 ? total : 1 / total;
        for (i64 i = 0; i < rows; i++) store(p.row(i), load(p.row(i)) * factor);
    }
};

template <class T>
class Forward : public Attention<T> {
    using Base = Attention<T>;
    using Base::blocks, Base::small, Base::tall, Base::width;

public:
    explicit Forward(Descriptor& desc) : Base(desc) {
        this->template add_workspace<T>(this->threads * (tall + small));
    }

    BadIndex launch(const Word* words) const override {
        const Word* outputs = words + this->stacks.size();
        this->parallel(this->heads * blocks, [&](i64 task, int thread) {
            T *scores = pointer<T>(outputs[1]) + thread * (tall + small), *spare = scores + tall;
            const i64 head = task / blocks;
            const Range block = this->block_at(task % blocks);
            const Matrix<T> p = this->weigh(words, head, block, scores, spare),
                            sums{spare, p.row_step};
            this->multiply(sums, this->input(words, 2, head).transposed(), p, width, p.row_step,
                           this->visible(block), false);
            T* y = pointer<T>(outputs[0]) + (head * this->queries + block.begin) * width;
            copy<T>({y, width}, sums.transposed(), block.size(), width);
        });
        return {};
    }
};

// The result's gradient is the last input.
template <class T>
class Backward : public Attention<T> {
    using Base = Attention<T>;
    using Base::depth, Base::keys, Base::small, Base::tall, Base::width;
    using Base::input, Base::multiply, Base::packed;

public:
    explicit Backward(Descriptor& desc) : Base(desc) {
        this->template add_workspace<T>(this->threads * (2 * tall + small));
    }

    BadIndex launch(const Word* words) const override {
        const Word* outputs = words + this->stacks.size();
        this->parallel(this->heads, [&](i64 head, int thread) {
            const Matrix<T> dq{pointer<T>(outputs[0]) + head * this->queries * depth, depth};
            const Matrix<T> dk{pointer<T>(outputs[1]) + head * keys * depth, depth};
            const Matrix<T> dv{pointer<T>(outputs[2]) + head * keys * width, width};
            std::fill_n(dk.data, keys * depth, T(0)), std::fill_n(dv.data, keys * width, T(0));
            T* scratch = pointer<T>(outputs[3]) + thread * (2 * tall + small);
            for (i64 i = 0; i < this->blocks && !this->interrupted(); i++)
                retreat(words, head, this->block_at(i), dq, dk, dv, scratch);
        });
        return {};
    }

private:
    void retreat(const Word* words, i64 head, Range block, Matrix<T> dq, Matrix<T> dk, Matrix<T> dv,
                 T* scratch) const {
        const i64 count = block.size(), seen = this->visible(block);
        const auto q = input(words, 0, head).from(block.begin, 0);
        const auto g = input(words, 3 + this->biased, head).from(block.begin, 0);
        T* spare = scratch + 2 * tall;
        const Matrix<T> p = this->weigh(words, head, block, scratch, spare);
        const Matrix<T> ds{scratch + tall, p.row_step}, sums{spare, p.row_step};

        multiply(dv, p, packed(spare, g, count, width), seen, width, count, true);
        multiply(ds, input(words, 2, head),
                 packed(spare, g.transposed(), width, count, this->scale), seen, p.row_step, width,
                 false);
        for (i64 j = 0; j < count; j += LANES<T>) {
            const Vec<T> mean = this->sum_down(
                seen, [&](i64 i) NF_LAMBDA { return load(p.row(i) + j) * load(ds.row(i) + j); });
            for (i64 i = 0; i < seen; i++)
                store(ds.row(i) + j, (load(ds.row(i) + j) - mean) * load(p.row(i) + j));
        }
        multiply(dk, ds, packed(spare, q, count, depth), seen, depth, count, true);
        multiply(sums, input(words, 1, head).transposed(), ds, depth, p.row_step, seen, false);
        copy<T>(dq.from(block.begin, 0), sums.transposed(), count, depth);
    }
};

Register attention("attention", make_floating<Forward>);
Register attention_grad("attention_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
