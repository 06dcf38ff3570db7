/* Stands in for the compiler's header: SIMDe, and the intrinsics that its version 0.7.4 lacks. */
#ifndef TESTS_BACKEND_EMULATED_IMMINTRIN_H
#define TESTS_BACKEND_EMULATED_IMMINTRIN_H

#include <math.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "base/half.h"

typedef union lanes {
    __m512i integers;
    __m512 floats;
    __m256i low;
    __m128i quarter;
    uint8_t u8[64];
    int8_t i8[64];
    uint16_t u16[32];
    int32_t i32[16];
    float f32[16];
} lanes;

/* Defines emulated_NAME, which gives `statement` each lane `i` of `a`, to fill in `r`. */
#define LANEWISE(name, result_type, result, argument_type, argument, statement)                    \
    static inline result_type emulated_##name(argument_type v) {                                   \
        lanes a = {.argument = v}, r = {0};                                                        \
        for (int i = 0; i < 16; i++)                                                               \
            (statement);                                                                           \
        return r.result;                                                                           \
    }

LANEWISE(cvtepi8_epi32, __m512i, integers, __m128i, quarter, r.i32[i] = a.i8[i])
LANEWISE(cvtepu16_epi32, __m512i, integers, __m256i, low, r.i32[i] = a.u16[i])
LANEWISE(cvtepi32_epi16, __m256i, low, __m512i, integers, r.u16[i] = (uint16_t)a.i32[i])
LANEWISE(cvtepi32_ps, __m512, floats, __m512i, integers, r.f32[i] = (float)a.i32[i])
LANEWISE(cvtps_epi32, __m512i, integers, __m512, floats,
         r.i32[i] = fabsf(a.f32[i]) < 0x1p31f ? (int32_t)rintf(a.f32[i]) : INT32_MIN)
LANEWISE(cvtph_ps, __m512, floats, __m256i, low, r.f32[i] = tr_half_to_float(a.u16[i]))
LANEWISE(cvtps_ph, __m256i, low, __m512, floats, r.u16[i] = tr_half_from_float(a.f32[i]))
LANEWISE(reduce_add_ps, float, f32[0], __m512, floats, r.f32[0] += a.f32[i])
LANEWISE(reduce_max_ps, float, f32[0], __m512, floats,
         r.f32[0] = i && r.f32[0] > a.f32[i] ? r.f32[0] : a.f32[i])
LANEWISE(reduce_max_epi32, int, i32[0], __m512i, integers,
         r.i32[0] = i && r.i32[0] > a.i32[i] ? r.i32[0] : a.i32[i])

static inline __m512i emulated_srai_epi32(__m512i v, unsigned bits) {
    lanes a = {.integers = v};
    for (int i = 0; i < 16; i++)
        a.i32[i] >>= bits;
    return a.integers;
}

/* Rounds to the nearest, and on a tie to the even. A NaN stays one, and a denormal becomes zero. */
static inline __m512i emulated_cvtne2ps_pbh(__m512 high, __m512 low) {
    lanes from[2] = {{.floats = low}, {.floats = high}}, r;
    for (int i = 0; i < 32; i++) {
        float value = from[i / 16].f32[i % 16];
        uint32_t bits = (uint32_t)from[i / 16].i32[i % 16];
        bits = isnan(value)               ? bits | 0x400000
               : fabsf(value) < 0x1p-126f ? bits & 0x80000000
                                          : bits + 0x7fff + (bits >> 16 & 1);
        r.u16[i] = (uint16_t)(bits >> 16);
    }
    return r.integers;
}

/* Each lane adds its odd product, and then its even one. */
static inline __m512 emulated_dpbf16_ps(__m512 sum, __m512i first, __m512i second) {
    lanes r = {.floats = sum}, a = {.integers = first}, b = {.integers = second};
    for (int i = 31; i >= 0; i--)
        r.f32[i / 2] += tr_float_from_bits((uint32_t)a.u16[i] << 16) *
                        tr_float_from_bits((uint32_t)b.u16[i] << 16);
    return r.floats;
}

static inline __m512i emulated_madd_epi16(__m512i first, __m512i second) {
    lanes a = {.integers = first}, b = {.integers = second}, r = {0};
    for (int i = 0; i < 32; i++)
        r.i32[i / 2] += (int16_t)a.u16[i] * (int16_t)b.u16[i];
    return r.integers;
}

/* A later SIMDe has some of these. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 emulated_madd_epi16
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
#undef _mm512_reduce_add_ps
#define _mm512_reduce_add_ps emulated_reduce_add_ps
#undef _mm512_reduce_max_ps
#define _mm512_reduce_max_ps emulated_reduce_max_ps
#undef _mm512_reduce_max_epi32
#define _mm512_reduce_max_epi32 emulated_reduce_max_epi32
#undef _mm512_srai_epi32
#define _mm512_srai_epi32 emulated_srai_epi32
#undef _mm512_cvtne2ps_pbh
#define _mm512_cvtne2ps_pbh emulated_cvtne2ps_pbh
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps emulated_dpbf16_ps
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(v, to_nearest) emulated_cvtps_ph(v)
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define __m512bh __m512i

#endif
