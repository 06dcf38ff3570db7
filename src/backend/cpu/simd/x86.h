/* What all the x86 instruction sets share. */
#ifndef TR_BACKEND_CPU_SIMD_X86_H
#define TR_BACKEND_CPU_SIMD_X86_H

#include <immintrin.h>

#include "backend/cpu/simd/inline.h"

/* Byte products take an unsigned weight, so a signed one is stored with this added. */
#define BYTE_ZERO 128

INLINE void prefetch(const void *address) { _mm_prefetch((const char *)address, _MM_HINT_T0); }

/* For data that is not wanted soon, and may stay out of L1. */
INLINE void prefetch_far(const void *address) { _mm_prefetch((const char *)address, _MM_HINT_T1); }

INLINE int32_t sum_sixteen_bytes(const int8_t *bytes) {
    __m128i raised = _mm_xor_si128(_mm_loadu_si128((const __m128i *)bytes), _mm_set1_epi8(-128));
    __m128i halves = _mm_sad_epu8(raised, _mm_setzero_si128());
    return _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves))) - 16 * 128;
}

#endif
