// CTC's forward recursion and its gradient, in float32 and float64 (see ops/nn/ctc.py).
//
// Tasks take whole rows of the batch. Frames follow each other, and vectors run along the states.
#include "../norm/row_stats.h"
#include "../registry.h"

namespace nf {
namespace {

// The three ways into a state, as probabilities relative to the likeliest.
template <class T>
struct Arrivals {
    Vec<T> top, stay, step, skip;

    template <class Slice>
    NF_INLINE Arrivals(Slice at, const T* alpha, const T* barrier) {
        stay = at.load(alpha + 2), step = at.load(alpha + 1);
        skip = at.load(alpha) + at.load(barrier);
        top = stay > step ? stay : step;
        top = top > skip ? top : skip;
        stay = exp_of_difference(stay - top, T(0));
        step = exp_of_difference(step - top, T(0));
        skip = exp_of_difference(skip - top, T(0));
    }

    NF_INLINE Vec<T> total() const { return stay + step + skip; }
};

class Lattice : public Kernel {
protected:
    i64 frames, batch, states;
    double never;

    explicit Lattice(Descriptor& r)
        : Kernel(r), frames(r.next()), batch(r.next()), states(r.next()), never(r.real()) {
        expect_cycles(frames * batch * (60 + 10.0 * states));
        flush_denormals = true;
    }

    i64 score_at(i64 frame, i64 row) const { return (frame * batch + row) * states; }
    i64 alpha_at(i64 frame, i64 row) const { return (frame * batch + row) * (states + 2); }
};

template <class T>
class Forward : public Lattice {
public:
    explicit Forward(Descriptor& desc) : Lattice(desc) {}

    BadIndex launch(const Word* words) const override {
        const T *scores = pointer<T>(words[0]), *barriers = pointer<T>(words[1]);
        T* alphas = pointer<T>(words[2]);
        parallel(batch, [&](i64 row) {
            T* first = alphas + alpha_at(0, row);
            std::fill_n(first, states + 2, T(never));
            first[2] = 0;
            for (i64 t = 0; t < frames; t++) {
                const T *before = alphas + alpha_at(t, row), *score = scores + score_at(t, row);
                T* after = alphas + alpha_at(t + 1, row);
                after[0] = after[1] = T(never);
                each_vector<T>(states, [&](auto at) NF_LAMBDA {
                    const Arrivals<T> ways(at, before, barriers + row * states);
                    at.store(after + 2, ways.top + log(ways.total()) + at.load(score));
                });
            }
        });
        return {};
    }
};

template <class T>
class Backward : public Lattice {
    const i64 scratch_size = round_up(3 * (states + 2), CACHE_LINE);

public:
    explicit Backward(Descriptor& desc) : Lattice(desc) {}

    BadIndex launch(const Word* words) const override {
        const T *grads = pointer<T>(words[0]), *alphas = pointer<T>(words[1]);
        parallel_with_scratch<T>(batch, scratch_size, [&](i64 row, T* stay) {
            const T* barrier = pointer<T>(words[2]) + row * states;
            // What each state of the next frame passes back along each way into it.
            T *step = stay + states + 2, *skip = step + states + 2;
            std::fill_n(stay, scratch_size, T(0));
            for (i64 t = frames; t--;) {
                const T *g = grads + alpha_at(t + 1, row) + 2, *before = alphas + alpha_at(t, row);
                T* result = pointer<T>(words[3]) + score_at(t, row);
                each_vector<T>(states, [&](auto at) NF_LAMBDA {
                    const Vec<T> sum =
                        at.load(g) + at.load(stay) + at.load(step + 1) + at.load(skip + 2);
                    const Arrivals<T> ways(at, before, barrier);
                    const Vec<T> share = sum / ways.total();
                    at.store(result, sum);
                    at.store(stay, share * ways.stay);
                    at.store(step, share * ways.step);
                    at.store(skip, share * ways.skip);
                });
            }
        });
        return {};
    }
};

Register ctc("ctc", make_floating<Forward>);
Register ctc_grad("ctc_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
