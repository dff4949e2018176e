// The two floating-point formats of 16 bits, as storage. They round to nearest even.
#pragma once

#include "simd.h"

namespace nf {

struct BFloat16 {
    std::uint16_t bits;

    template <class T>
    explicit BFloat16(T value) {
        auto wide = bit_cast<std::uint32_t>(float(value));
        bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    float value() const { return bit_cast<float>(std::uint32_t(bits) << 16); }
};

// Without branches, so that loops over it vectorise, and without denormal floats on the way.
struct Float16 {
    std::uint16_t bits;
    static constexpr std::uint32_t REBIAS = (127 - 15) << 23;

    template <class T>
    explicit Float16(T value) {
        auto wide = bit_cast<std::uint32_t>(float(value)), size = wide & 0x7fffffff;
        float magnitude = bit_cast<float>(size);
        std::uint32_t normal = (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
        // Floats near 0.5 are as far apart as float16's denormals.
        std::uint32_t small =
            bit_cast<std::uint32_t>(magnitude + 0.5f) - bit_cast<std::uint32_t>(0.5f);
        std::uint32_t result = magnitude < 0x1p-14f ? small : std::min(normal, 0x7c00u);
        bits = (magnitude != magnitude ? 0x7e00 : result) | (wide >> 16 & 0x8000);
    }

    float value() const {
        std::uint32_t size = bits & 0x7fff, normal = (size << 13) + REBIAS;
        auto small = bit_cast<std::uint32_t>(float(int(size)) * 0x1p-24f);
        std::uint32_t result = size < 0x400 ? small : size < 0x7c00 ? normal : normal + REBIAS;
        return bit_cast<float>(result | std::uint32_t(bits & 0x8000) << 16);
    }
};

// Loads a vector's worth of halves as floats.
NF_INLINE Vec<float> load_wide(const BFloat16* from) {
    const auto bits = load<std::uint16_t, LANES<float>>(&from->bits);
#if defined(__AVX512F__) && NF_VECTOR_BYTES == 64  // GCC would widen it in two halves
    return Vec<float>(Vec<unsigned>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(bits))) << 16);
#elif defined(__AVX2__) && NF_VECTOR_BYTES == 32
    return Vec<float>(Vec<unsigned>(_mm256_cvtepu16_epi32(__m128i(bits))) << 16);
#else
    return Vec<float>(__builtin_convertvector(bits, Vec<unsigned>) << 16);
#endif
}

NF_INLINE Vec<float> load_wide(const Float16* from) {
    [[maybe_unused]] const auto bits = load<std::uint16_t, LANES<float>>(&from->bits);
    Vec<float> wide;
#if defined(__AVX512F__) && NF_VECTOR_BYTES == 64
    wide = _mm512_maskz_cvtph_ps(0xffff, __m256i(bits));
#elif defined(__AVX2__) && NF_VECTOR_BYTES == 32  // every such processor has F16C too
    asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(bits));
#else
    for (int i = 0; i < LANES<float>; i++) wide[i] = from[i].value();
#endif
    return wide;
}

}  // namespace nf
