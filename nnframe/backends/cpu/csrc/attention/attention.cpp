// Scaled dot-product attention and its gradient, in float32 and float64.
//
// Scores exist for one block of up to 64 queries at a time, and the gradient recomputes them. They
// are stored transposed, as keys by queries, so that the softmax has one query in each lane and the
// GEMMs read K and V in place. A forward task is one block of one head, and a backward task one
// head. It takes any strides, an additive bias, a causal mask, and dropout's seeds.
#include <limits>

#include "../common/vector_math.h"
#include "../gemm/microkernel.h"
#include "../registry.h"

namespace nf {
namespace {

// The strides of an input, which has a matrix for each head.
struct HeadStrides {
    std::vector<i64> batch_strides;
    i64 row_stride, column_stride;

    HeadStrides(Descriptor& r, i64 axes)
        : batch_strides(r.list(axes)), row_stride(r.next()), column_stride(r.next()) {}
};

template <class T>
class Attention : public Kernel {
protected:
    static constexpr i64 MAX_BLOCK = 64;  // queries
    using View = Matrix<const T>;

    std::vector<i64> batch;
    i64 heads, queries, keys, depth, width;  // the last two are the sizes of a key and of a value
    T scale;
    bool causal, biased, drops;
    T rescale;                                        // of the weights that dropout keeps
    unsigned threshold;                               // of the hash from which it keeps them
    std::vector<HeadStrides> strides;                 // of the inputs
    i64 block_size, blocks, scores_size, spare_size;  // the last two are sizes of scratch matrices

    explicit Attention(Descriptor& r)
        : Kernel(r), batch(r.list(r.next())), heads(product_of(batch)), queries(r.next()),
          keys(r.next()), depth(r.next()), width(r.next()), scale(r.real()), causal(r.next()),
          biased(r.next()), drops(r.next()), rescale(r.real()), threshold(r.next()),
          block_size(choose_block_size()), blocks(ceil_div(queries, block_size)),
          scores_size(keys * block_size),
          spare_size(packed_width<T>(std::max(depth, width)) * block_size) {
        for (i64 count = r.next(); count--;) strides.emplace_back(r, batch.size());
        expect_cycles(double(heads) * queries * keys * (depth + width + 40) /
                      MULTIPLIES_PER_CYCLE<T>);
        flush_denormals = interruptible = true;
    }

    template <class Element = T>
    Matrix<const Element> input(const Word* words, int index, i64 head) const {
        const HeadStrides& s = strides[index];
        return {pointer<Element>(words[index]) + offset_of(head, batch, s.batch_strides),
                s.row_stride, s.column_stride};
    }

    // A block on the diagonal computes scores that a causal mask drops, so those are kept few.
    i64 choose_block_size() const {
        return causal ? std::clamp(round_up(queries / 8, PANEL<T>), PANEL<T>, MAX_BLOCK)
                      : MAX_BLOCK;
    }

    Range block_at(i64 index) const {
        return {index * block_size, std::min(queries, (index + 1) * block_size)};
    }
    i64 visible(Range block) const { return causal ? std::min(keys, block.end) : keys; }

    // c = (c +) a b, where b's rows are readable up to a whole number of vectors.
    static void multiply(Matrix<T> c, View a, View b, i64 rows, i64 columns, i64 depth, bool add) {
        Microkernel<T> micro;
        micro.b_stride = b.row_stride;
        for (i64 k = 0; k < depth; k += KC)
            for (i64 j = 0; j < columns; j += PANEL<T>) {
                micro.b = b.from(k, j).data, micro.columns = int(std::min(PANEL<T>, columns - j));
                micro.depth = std::min(KC, depth - k), micro.accumulate = add || k > 0;
                micro.multiply(c.from(0, j), a.from(0, k), rows);
            }
    }

    // A copy that `multiply` can take as b.
    static View packed(T* to, View b, i64 rows, i64 columns, T factor = 1) {
        const i64 step = packed_width<T>(columns);
        pack_panel(to, b, rows, columns);
        for (i64 i = 0; i < rows * step && factor != 1; i++) to[i] *= factor;
        return {to, step};
    }

    // Computes softmax(scores) for a block of queries. The words start with q, k, v and any bias.
    Matrix<T> probabilities(const Word* words, i64 head, Range block, T* scores, T* spare) const {
        const i64 count = block.size(), seen = visible(block);
        const View q = input(words, 0, head).from(block.begin, 0).transposed();
        const Matrix<T> p{scores, packed_width<T>(count)};
        if (biased)
            packed(scores, input(words, 3, head).from(block.begin, 0).transposed(), seen, count);
        multiply(p, input(words, 1, head), packed(spare, q, depth, count, scale), seen,
                 p.row_stride, depth, biased);
        for (i64 key = block.begin + 1; causal && key < seen; key++)
            std::fill_n(p.row(key), key - block.begin, -T(INFINITY));
        for (i64 j = 0; j < count; j += LANES<T>) softmax(p.from(0, j), seen);
        return p;
    }

    // Writes dropout's factor for each of a block's weights, in their layout.
    Matrix<T> survival(const Word* words, i64 head, Range block, T* to) const {
        const auto seeds = input<float>(words, 3 + biased, head);
        const auto seed = [&](i64 at) { return unsigned(*seeds.from(0, at).data * 0x1p24f); };
        unsigned of_queries[MAX_BLOCK] = {};
        for (i64 i = 0; i < block.size(); i++) of_queries[i] = seed(block.begin + i);
        const Matrix<T> factors{to, packed_width<T>(block.size())};
        for (i64 key = 0; key < visible(block); key++) {
            const auto of_key = splat<unsigned, LANES<T>>(seed(queries + key));
            for (i64 i = 0; i < factors.row_stride; i += LANES<T>) {
                const auto hash = dropout_hash(load<unsigned, LANES<T>>(of_queries + i), of_key);
                const Vec<T> kept = __builtin_convertvector(-(hash >= threshold), Vec<T>);
                store(factors.row(key) + i, kept * rescale);
            }
        }
        return factors;
    }

    static void scale_by(Matrix<T> x, Matrix<T> factors, i64 rows) {
        for (i64 i = 0; i < rows * x.row_stride; i += LANES<T>)
            store(x.data + i, load(x.data + i) * load(factors.data + i));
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
    // Takes the softmax down the columns of one vector. A query that sees no key gets zeros.
    static void softmax(Matrix<T> p, i64 rows) {
        Vec<T> largest = splat(std::numeric_limits<T>::lowest());
        for (i64 i = 0; i < rows; i++)
            largest = load(p.row(i)) > largest ? load(p.row(i)) : largest;
        const Vec<T> total = sum_down(rows, [&](i64 i) NF_LAMBDA {
            const Vec<T> power = exp_of_negative(load(p.row(i)) - largest);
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
    using Base::blocks, Base::drops, Base::spare_size, Base::scores_size, Base::width;
    const i64 scratch_size = (1 + drops) * scores_size + spare_size;

public:
    explicit Forward(Descriptor& desc) : Base(desc) {}

    BadIndex launch(const Word* words) const override {
        const Word* outputs = words + this->strides.size();
        const i64 tasks = this->heads * blocks;
        this->template parallel_with_scratch<T>(tasks, scratch_size, [&](i64 task, T* scores) {
            T* spare = scores + scores_size;
            const i64 head = task / blocks;
            const Range block = this->block_at(task % blocks);
            const Matrix<T> p = this->probabilities(words, head, block, scores, spare),
                            sums{spare, p.row_stride};
            if (drops)
                this->scale_by(p, this->survival(words, head, block, spare + spare_size),
                               this->visible(block));
            this->multiply(sums, this->input(words, 2, head).transposed(), p, width, p.row_stride,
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
    using Base::depth, Base::keys, Base::spare_size, Base::scores_size, Base::width;
    using Base::drops, Base::input, Base::multiply, Base::packed, Base::scale_by;
    const i64 scratch_size = (2 + drops) * scores_size + spare_size;

public:
    explicit Backward(Descriptor& desc) : Base(desc) {}

    BadIndex launch(const Word* words) const override {
        const Word* outputs = words + this->strides.size();
        const i64 heads = this->heads;
        this->template parallel_with_scratch<T>(heads, scratch_size, [&](i64 head, T* scratch) {
            const Matrix<T> dq{pointer<T>(outputs[0]) + head * this->queries * depth, depth};
            const Matrix<T> dk{pointer<T>(outputs[1]) + head * keys * depth, depth};
            const Matrix<T> dv{pointer<T>(outputs[2]) + head * keys * width, width};
            std::fill_n(dk.data, keys * depth, T(0)), std::fill_n(dv.data, keys * width, T(0));
            for (i64 i = 0; i < this->blocks && !this->interrupted(); i++)
                backward_block(words, head, this->block_at(i), dq, dk, dv, scratch);
        });
        return {};
    }

private:
    void backward_block(const Word* words, i64 head, Range block, Matrix<T> dq, Matrix<T> dk,
                        Matrix<T> dv, T* scratch) const {
        const i64 count = block.size(), seen = this->visible(block);
        const auto q = input(words, 0, head).from(block.begin, 0);
        const auto g = input(words, 3 + this->biased + drops, head).from(block.begin, 0);
        T* spare = scratch + 2 * scores_size;
        const Matrix<T> p = this->probabilities(words, head, block, scratch, spare);
        const Matrix<T> ds{scratch + scores_size, p.row_stride}, sums{spare, p.row_stride};

        multiply(ds, input(words, 2, head),
                 packed(spare, g.transposed(), width, count, this->scale), seen, p.row_stride,
                 width, false);
        const Matrix<T> weights =
            drops ? this->survival(words, head, block, spare + spare_size) : p;
        if (drops) scale_by(ds, weights, seen), scale_by(weights, p, seen);
        multiply(dv, weights, packed(spare, g, count, width), seen, width, count, true);
        for (i64 j = 0; j < count; j += LANES<T>) {
            const Vec<T> mean = this->sum_down(
                seen, [&](i64 i) NF_LAMBDA { return load(p.row(i) + j) * load(ds.row(i) + j); });
            for (i64 i = 0; i < seen; i++)
                store(ds.row(i) + j, (load(ds.row(i) + j) - mean) * load(p.row(i) + j));
        }
        multiply(dk, ds, packed(spare, q, count, depth), seen, depth, count, true);
        multiply(sums, input(words, 1, head).transposed(), ds, depth, p.row_stride, seen, false);
        copy<T>(dq.from(block.begin, 0), sums.transposed(), count, depth);
    }
};

Register attention("attention", make_floating<Forward>);
Register attention_grad("attention_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
