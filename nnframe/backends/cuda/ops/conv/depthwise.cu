// Depthwise convolution and its gradients, on channels-last tensors. A thread keeps the K x K taps
// of V channels in registers, and takes one tile of H x W pixels after another.
#include "common.cuh"

constexpr int K = 3;

using Bits = Pack<uint32, 2>;  // of a thread's channels in one pixel

struct Plane {
    int64 height, width;
};

struct Pixel {
    int offset;
    bool is_inside;
};

// A block covers `lanes` packs of channels, and `slabs` blocks cover them all.
struct Depthwise {
    int64 batch, channels, lanes, slabs;
    Plane tiled, other;  // `tiled` is the result's, or for the weight's gradient the output's
};

// Along one axis, which pixels of the other tensor a tile of N reads, and at which taps.
template <int N, int S, int P, bool Transposed>
struct ReceptiveField {
    static constexpr int first = Transposed ? (P - K + 1 + K * S) / S - K : -P;
    static constexpr int count = Transposed ? (N - 1 + P) / S - first + 1 : (N - 1) * S + K;

    static NF_INLINE int origin(int start) { return (Transposed ? start / S : start * S) + first; }
    static NF_INLINE int tap(int own, int other) {
        const int k = Transposed ? own + P - (other + first) * S : other - own * S;
        return k < K ? k : -1;
    }
};

template <class T, int V, int H, int W, int S, int P, bool Transposed>
struct Tiles {
    using Sums = Pack<float, V>;
    using Rows = ReceptiveField<H, S, P, Transposed>;
    using Columns = ReceptiveField<W, S, P, Transposed>;

    const Depthwise conv;
    const int lanes = conv.lanes, slabs = conv.slabs, depth = THREADS / lanes;
    const int channel = (blockIdx.x % slabs * lanes + threadIdx.x % lanes) * V;
    const bool is_used = threadIdx.x / lanes < depth && channel < conv.channels;

    // Calls `visit(image, top, left)` for each of this thread's tiles.
    template <class Visit>
    NF_INLINE void each(Visit visit) const {
        const uint32 across = (conv.tiled.width + W - 1) / W,
                     down = (conv.tiled.height + H - 1) / H;
        const uint32 count = is_used ? conv.batch * down * across : 0;
        for (uint32 i = blockIdx.x / slabs * depth + threadIdx.x / lanes; i < count;
             i += gridDim.x / slabs * depth)
            visit(i / across / down, i / across % down * H, i % across * W);
    }

    // Returns the pixel that lies i rows and j columns from a corner.
    NF_INLINE Pixel at(Plane plane, int image, int top, int left, int i, int j) const {
        const int height = plane.height, width = plane.width, channels = conv.channels;
        const int corner = ((image * height + top) * width + left) * channels + channel;
        const bool is_inside = uint32(top + i) < height && uint32(left + j) < width;
        return {corner + (i * width + j) * channels, is_inside};
    }

    static NF_INLINE Bits load(const T* x, Pixel pixel) {
        return pixel.is_inside ? *reinterpret_cast<const Bits*>(x + pixel.offset) : Bits{};
    }

    static NF_INLINE Sums widened(Bits bits) {
        Sums wide;
        NF_UNROLL(v, V) {
            const uint32 word = bits[v * 2 / V];
            if constexpr (same<T, float16>) {
                T half;
                half.bits = word >> v % 2 * 16;
                wide[v] = widen(half);
            } else {
                wide[v] = __uint_as_float(V == 2 ? word : v % 2 ? word & 0xffff0000 : word << 16);
            }
        }
        return wide;
    }

    // Loads all pixels of x that a tile reads at once, and calls `accumulate(h, w, tap, pixel)`.
    template <class Accumulate>
    NF_INLINE void sweep(const T* x, int image, int top, int left, Accumulate accumulate) const {
        Bits patch[Rows::count][Columns::count];
        NF_UNROLL(i, Rows::count)
            NF_UNROLL(j, Columns::count) {
                patch[i][j] =
                    load(x, at(conv.other, image, Rows::origin(top), Columns::origin(left), i, j));
            }
        NF_UNROLL(i, Rows::count)
            NF_UNROLL(j, Columns::count) {
                const Sums pixel = widened(patch[i][j]);
                NF_UNROLL(h, H)
                    NF_UNROLL(w, W) {
                        const int r = Rows::tap(h, i), s = Columns::tap(w, j);
                        if (r >= 0 && s >= 0) accumulate(h, w, r * K + s, pixel);
                    }
            }
    }
};

// The forward pass, or if Transposed the input's gradient, for which H and W are multiples of S.
template <class T, int V, int H, int W, int S, int P, bool Transposed>
__global__ __launch_bounds__(THREADS, 2) void depthwise(const T* x, const T* weight, T* y,
                                                        Depthwise conv) {
    grid_dependency_sync();
    const Tiles<T, V, H, W, S, P, Transposed> tiles{conv};
    if (!tiles.is_used) return;
    Pack<float, V> taps[K * K];
    NF_UNROLL(v, V)
        NF_UNROLL(k, K * K) taps[k][v] = widen(weight[(tiles.channel + v) * K * K + k]);
    tiles.each([&](int image, int top, int left) {
        Pack<float, V> sums[H][W] = {};
        tiles.sweep(x, image, top, left, [&](int h, int w, int k, Pack<float, V> pixel) {
            NF_UNROLL(v, V) sums[h][w][v] = fmaf(pixel[v], taps[k][v], sums[h][w][v]);
        });
        NF_UNROLL(h, H)
            NF_UNROLL(w, W) {
                Pack<T, V> result;
                NF_UNROLL(v, V) result[v] = convert<T>(sums[h][w][v]);
                const Pixel pixel = tiles.at(conv.tiled, image, top, left, h, w);
                if (pixel.is_inside) *reinterpret_cast<Pack<T, V>*>(y + pixel.offset) = result;
            }
    });
}

// Writes (gridDim.x / slabs, channels, K, K) partial sums of the weight's gradient.
template <class T, int V, int H, int W, int S, int P>
__global__ __launch_bounds__(THREADS, 2) void depthwise_partials(const T* g, const T* x,
                                                                 float* partials, Depthwise conv) {
    grid_dependency_sync();
    const Tiles<T, V, H, W, S, P, false> tiles{conv};
    Pack<float, V> taps[K * K] = {};
    tiles.each([&](int image, int top, int left) {
        Bits grads[H][W];
        NF_UNROLL(h, H)
            NF_UNROLL(w, W) {
                grads[h][w] = tiles.load(g, tiles.at(conv.tiled, image, top, left, h, w));
            }
        tiles.sweep(x, image, top, left, [&](int h, int w, int k, Pack<float, V> pixel) {
            const auto grad = tiles.widened(grads[h][w]);
            NF_UNROLL(v, V) taps[k][v] = fmaf(pixel[v], grad[v], taps[k][v]);
        });
    });

    __shared__ Pack<float, V> table[K][THREADS];  // a row of taps at a time
    const int lane = threadIdx.x % tiles.lanes;
    partials += (blockIdx.x / tiles.slabs * conv.channels + tiles.channel) * K * K;
    NF_UNROLL(r, K) {
        __syncthreads();
        NF_UNROLL(s, K) table[s][threadIdx.x] = taps[r * K + s];
        __syncthreads();
        for (int s = threadIdx.x / tiles.lanes; tiles.is_used && s < K; s += tiles.depth) {
            Pack<float, V> sum{};
            for (int i = 0; i < tiles.depth; i++) sum = sum + table[s][i * tiles.lanes + lane];
            NF_UNROLL(v, V) partials[(v * K + r) * K + s] = sum[v];
        }
    }
}

// Sums the columns of a (rows, columns) matrix. A block takes 16 of them.
template <class T>
NF_KERNEL depthwise_total(const float* partials, T* dweight, int64 rows, int64 columns) {
    grid_dependency_sync();
    const int64 column = blockIdx.x * 16 + threadIdx.x % 16;
    float sum = 0;
    for (int row = threadIdx.x / 16; row < rows && column < columns; row += THREADS / 16)
        sum += partials[row * columns + column];
    sum = group_sum(sum, THREADS / 16, 16);
    if (threadIdx.x < 16 && column < columns) dweight[column] = convert<T>(sum);
}
