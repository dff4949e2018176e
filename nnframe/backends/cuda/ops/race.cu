// The exponential race behind `multinomial`: dense weights are divided by Exp(1) noise, in float64.
//
// The noise takes its 48 bits from the next two draws of `uniform`, so a thread has the four
// weights of one Philox block at a time. A weight that is negative or not finite gives NaN. Where
// only a row's winner is wanted, no ratio is stored, and those that cannot win are not computed.
#include "philox.cuh"
#include "reduction.cuh"

using Winner = Argmax<double>;

NF_INLINE Winner block_winner(Winner own) {
    return group_reduce(own, THREADS, 1, [](Winner a, Winner b) { return Winner::merge(a, b); });
}

template <class T>
NF_INLINE Pack<T, 4> load_block(const T* weights, int64 block, int64 count) {
    if (4 * block + 4 <= count) return reinterpret_cast<const Pack<T, 4>*>(weights)[block];
    Pack<T, 4> tail = {};
    NF_UNROLL(i, 4) if (4 * block + i < count) tail[i] = weights[4 * block + i];
    return tail;
}

NF_INLINE double over_exponential(double weight, double high, double low) {
    const double noise = 0x1p-60 - nf::log(1 - (high + low * 0x1p-24));
    const double ratio = (weight == 0 ? 1 : weight) / noise;  // dividing 0 takes a slow path
    if (weight > 0 && weight < infinity<double>()) return ratio;
    return weight == 0 ? 0 : __longlong_as_double(-1);
}

template <class T>
NF_KERNEL race(const T* weights, const uint64* state, double* y, int64 count) {
    grid_dependency_sync();
    const uint64 seed = state[0], draw = state[1];
    NF_GRID_STRIDE(block, (count + 3) / 4) {
        const Pack<T, 4> own = load_block(weights, block, count);
        const Pack<float, 4> high = philox(block, seed, draw), low = philox(block, seed, draw + 1);
        Pack<double, 4> ratios;
        NF_UNROLL(i, 4) ratios[i] = over_exponential(widen(own[i]), high[i], low[i]);
        if (4 * block + 4 <= count) {
            reinterpret_cast<Pack<double, 4>*>(y)[block] = ratios;
        } else {
            NF_UNROLL(i, 4) if (4 * block + i < count) y[4 * block + i] = ratios[i];
        }
    }
}

NF_KERNEL count_draws(uint64* state) {
    grid_dependency_sync();
    if (threadIdx.x == 0) state[1] += 2;
}

// A block finds the winner of a chunk of a row. The noise is at least the first draw, so a weight
// below that draw times the best ratio in its warp has lost.
template <class T>
NF_KERNEL race_chunks(const T* weights, const uint64* state, Winner* winners, int64 count,
                      int64 length, int64 chunks, int64 chunk_length) {
    int64 row = blockIdx.x;
    const int64 start = unravel(row, chunks) * chunk_length, begin = row * length + start;
    const int64 size = min(chunk_length, length - start);
    grid_dependency_sync();
    const uint64 seed = state[0], draw = state[1];
    Winner winner = {0, 0};
    double best = 0;
    for (int64 first = begin / 4; 4 * first < begin + size; first += THREADS) {
        const int64 block = first + threadIdx.x, at = 4 * block - begin;
        const Pack<T, 4> own = load_block(weights, block, count);
        const Pack<float, 4> high = philox(block, seed, draw);
        Pack<bool, 4> may_win;
        NF_UNROLL(i, 4) {
            const Compute<T> weight = widen(own[i]);
            const bool has_lost = weight == 0 || (weight > 0 && weight < best * high[i]);
            may_win[i] = uint64(at + i) < uint64(size) && !has_lost;
        }
        if (!__any_sync(~0u, may_win[0] | may_win[1] | may_win[2] | may_win[3])) continue;
        const Pack<float, 4> low = philox(block, seed, draw + 1);
        NF_UNROLL(i, 4) if (may_win[i]) {
            const double ratio = over_exponential(widen(own[i]), high[i], low[i]);
            winner = Winner::merge(winner, {ratio, start + at + i});
            best = ratio > best ? ratio : best;
        }
        NF_UNROLL(level, 5) best = max(best, shuffle_xor(best, 1 << level));
    }
    winner = block_winner(winner);
    if (threadIdx.x == 0) winners[blockIdx.x] = winner;
}

// A block merges the winners of a row's chunks. The first also counts the draws in the state.
NF_KERNEL merge_winners(const Winner* winners, uint64* state, double* ratios, int64* indices,
                        int64 chunks) {
    grid_dependency_sync();
    Winner winner = {0, 0};
    for (int i = threadIdx.x; i < chunks; i += THREADS)
        winner = Winner::merge(winner, winners[blockIdx.x * chunks + i]);
    winner = block_winner(winner);
    if (threadIdx.x) return;
    ratios[blockIdx.x] = winner.value, indices[blockIdx.x] = winner.index;
    if (blockIdx.x == 0) state[1] += 2;
}
