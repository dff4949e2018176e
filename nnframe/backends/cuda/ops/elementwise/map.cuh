// The indexing of the generated elementwise kernels; see codegen.py.
//
// One launch applies an expression to up to M sets of tensors, its members (a multi-tensor apply).
// Each member has its own range of blocks, which run a grid-stride loop with V elements a thread.
// The members' descriptions are kernel parameters, so 4 KiB bound M.
#pragma once

#include "common.cuh"

// The sizes and strides of a member's K operands, as R nested loops. FLAT members need no strides.
template <int K, int R, bool FLAT>
struct Layout {
    int64 end_block, count;
    int64 sizes[R];
    int64 strides[FLAT ? 1 : K][R];
};

// The parameters of one launch.
template <int M, int K, int R, bool FLAT>
struct Members {
    uint64 words[M][K];
    Layout<K, R, FLAT> layouts[M];
    const AssertFlag* assert_flag;
};

// A thread's iterator over its member, V elements of the innermost loop at a time.
//
// They are one vector, unless they are STRIPED: 32 apart, which coalesces at any alignment. The
// member's count is then that of rows which are padded to a multiple of 32 * V.
template <int V, bool STRIPED, int M, int K, int R, bool FLAT>
class TensorIterator {
  public:
    NF_INLINE explicit TensorIterator(const Members<M, K, R, FLAT>& members) {
        static_assert(M <= 512);
        int member = 0;
#pragma unroll
        for (int half = 256; half; half /= 2) {  // a binary search
            const int next = member + half;
            if (half < M && next < M && blockIdx.x >= members.layouts[next - 1].end_block)
                member = next;
        }
        int64 first_block = member ? members.layouts[member - 1].end_block : 0;
        words = members.words[member];
        layout = &members.layouts[member];
        step = (layout->end_block - first_block) * THREADS * V;
        position = (thread_index() - first_block * THREADS) * V - step;
    }

    NF_INLINE bool advance() {
        position += step;
        int64 rest = position;
#pragma unroll
        for (int axis = R - 1; axis > 0; axis--) at[axis] = unravel(rest, padded_size(axis));
        at[0] = rest;
        if constexpr (STRIPED) at[R - 1] -= threadIdx.x % 32 * (V - 1);
        return position < layout->count;
    }

    template <class T>
    NF_INLINE T immediate(int k) const { return from_word<T>(words[k]); }

    template <class T>
    NF_INLINE T uniform(int k) const { return *reinterpret_cast<const T*>(words[k]); }

    template <class T>
    NF_INLINE T single(int k) const { return *address<T>(k); }

    template <class T>
    NF_INLINE Pack<T, V> pack(int k) const {
        if (whole()) return *reinterpret_cast<const Pack<T, V>*>(address<T>(k));
        Pack<T, V> tail = {};
        NF_UNROLL(i, V) if (has(i)) tail[i] = address<T>(k)[distance(k, i)];
        return tail;
    }

    template <class T>
    NF_INLINE void store(int k, Pack<T, V> values) const {
        if (whole()) {
            *reinterpret_cast<Pack<T, V>*>(address<T>(k)) = values;
        } else {
            NF_UNROLL(i, V) if (has(i)) address<T>(k)[distance(k, i)] = values[i];
        }
    }

  private:
    NF_INLINE bool whole() const { return !STRIPED && (!FLAT || position + V <= layout->count); }

    NF_INLINE bool has(int i) const {
        return STRIPED ? at[R - 1] + 32 * i < layout->sizes[R - 1] : position + i < layout->count;
    }

    NF_INLINE int64 distance(int k, int i) const {
        return STRIPED ? 32 * i * layout->strides[k][R - 1] : i;
    }

    NF_INLINE int64 padded_size(int axis) const {
        const int64 size = layout->sizes[axis];
        return STRIPED && axis == R - 1 ? (size + 32 * V - 1) & -(32 * V) : size;
    }

    template <class T>
    NF_INLINE T* address(int k) const {
        int64 offset = FLAT ? position : 0;
        if constexpr (!FLAT) NF_UNROLL(axis, R) offset += at[axis] * layout->strides[k][axis];
        return reinterpret_cast<T*>(words[k]) + offset;
    }

    const uint64* words;
    const Layout<K, R, FLAT>* layout;
    int64 position, step, at[R];
};
