// The transforms of Winograd's minimal filtering (Lavin and Gray, 2016), for 6x6 input tiles.
//
// A tile and a filter are treated as polynomials, and multiplied at six interpolation points on
// each axis. F(4x4, 3x3) takes 36 multiplications instead of 144, and F(2x2, 5x5) 36 instead of
// 100.
#pragma once

#include <array>

#include "../common/simd.h"

namespace nf::winograd {

constexpr int TILE_SIZE = 6, POINTS = TILE_SIZE * TILE_SIZE;

// The points are 0, +-A, +-B and infinity. These keep the constants, and so the errors, small.
constexpr float A = 0.625f, B = 1.5f, A2 = A * A, B2 = B * B;
constexpr float A_TO[] = {1, A, A2, A2 * A, A2 * A2}, B_TO[] = {1, B, B2, B2 * B, B2 * B2};

// One over the product of a point's distances to the others, which `InputTransform` leaves out.
constexpr double SCALE_A = 1 / (2.0 * A2 * (A2 - B2)), SCALE_B = 1 / (2.0 * B2 * (B2 - A2));
constexpr double SCALES[TILE_SIZE] = {1.0 / (A2 * B2), SCALE_A, SCALE_A, SCALE_B, SCALE_B, 1};

constexpr float scale(int y, int x) { return float(SCALES[y] * SCALES[x]); }

template <int N>
using Line = std::array<Vec<float>, N>;

// The input transform, B^T: the transpose of Lagrange interpolation.
struct InputTransform {
    static constexpr int IN = TILE_SIZE, OUT = TILE_SIZE;

    static NF_INLINE Line<OUT> apply(const Line<IN>& d) {
        Vec<float> even_a = d[4] - B2 * d[2], odd_a = d[3] - B2 * d[1];
        Vec<float> even_b = d[4] - A2 * d[2], odd_b = d[3] - A2 * d[1];
        return {even_a - A2 * (d[2] - B2 * d[0]),
                even_a + A * odd_a,
                even_a - A * odd_a,
                even_b + B * odd_b,
                even_b - B * odd_b,
                d[5] - B2 * d[3] - A2 * odd_a};
    }
};

// The filter transform, G without its scales: it evaluates a polynomial of N coefficients at the
// points.
template <int N>
struct FilterTransform {
    static constexpr int IN = N, OUT = TILE_SIZE;

    static NF_INLINE Line<OUT> apply(const Line<IN>& c) {
        Vec<float> a[2] = {c[0], A * c[1]}, b[2] = {c[0], B * c[1]};  // even and odd terms
        NF_UNROLL
        for (int i = 2; i < N; i++) a[i % 2] += A_TO[i] * c[i], b[i % 2] += B_TO[i] * c[i];
        return {c[0], a[0] + a[1], a[0] - a[1], b[0] + b[1], b[0] - b[1], c[N - 1]};
    }
};

// The output transform, A^T, from the points to N results: the transpose of FilterTransform.
template <int N>
struct OutputTransform {
    static constexpr int IN = TILE_SIZE, OUT = N;

    static NF_INLINE Line<OUT> apply(const Line<IN>& m) {
        Vec<float> a[2] = {m[1] + m[2], m[1] - m[2]}, b[2] = {m[3] + m[4], m[3] - m[4]};
        Line<OUT> y;
        NF_UNROLL
        for (int i = 0; i < N; i++) y[i] = A_TO[i] * a[i % 2] + B_TO[i] * b[i % 2];
        y[0] += m[0], y[N - 1] += m[5];
        return y;
    }
};

// Applies one of the above along both axes, from `read(y, x)` to `write(y, x, value)`.
// The outer loops stay rolled, as there are too few registers for 36 addresses.
template <class Transform, class Read, class Write>
NF_INLINE void transform(const Read& read, const Write& write) {
    constexpr int IN = Transform::IN, OUT = Transform::OUT;
    Line<IN> rows[OUT];
#pragma GCC unroll 1
    for (int x = 0; x < IN; x++) {
        Line<IN> column;
        NF_UNROLL
        for (int y = 0; y < IN; y++) column[y] = read(y, x);
        Line<OUT> result = Transform::apply(column);
        NF_UNROLL
        for (int y = 0; y < OUT; y++) rows[y][x] = result[y];
    }
#pragma GCC unroll 1
    for (int y = 0; y < OUT; y++) {
        Line<OUT> result = Transform::apply(rows[y]);
        NF_UNROLL
        for (int x = 0; x < OUT; x++) write(y, x, result[x]);
    }
}

}  // namespace nf::winograd
