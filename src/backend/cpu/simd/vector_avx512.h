/* The vector operations that the shared kernels are written in, on AVX-512 F and BW.
 * vector_avx2.h says what each does. */
#include "backend/cpu/simd/x86.h"

#define LANES 16
#define REGISTERS 32

typedef __m512i vint;
typedef __m512 vfloat;

INLINE vint vi_set(uint32_t value) { return _mm512_set1_epi32((int)value); }
INLINE vint vi_load(const void *from) { return _mm512_loadu_si512(from); }
INLINE vint vi_and(vint a, vint b) { return _mm512_and_si512(a, b); }
INLINE vint vi_or(vint a, vint b) { return _mm512_or_si512(a, b); }
INLINE vint vi_xor(vint a, vint b) { return _mm512_xor_si512(a, b); }
INLINE vint vi_add(vint a, vint b) { return _mm512_add_epi32(a, b); }
INLINE vint vi_multiply(vint a, vint b) { return _mm512_mullo_epi32(a, b); }
INLINE vint vi_max(vint a, vint b) { return _mm512_max_epi32(a, b); }
INLINE vint vi_left(vint v, int bits) { return _mm512_slli_epi32(v, (unsigned)bits); }
INLINE vint vi_right(vint v, int bits) { return _mm512_srli_epi32(v, (unsigned)bits); }
INLINE vint vi_right_signed(vint v, int bits) { return _mm512_srai_epi32(v, (unsigned)bits); }
INLINE vint vi_subtract_bytes(vint a, vint b) { return _mm512_sub_epi8(a, b); }
INLINE vint vi_equal_bytes(vint a, vint b) {
    return _mm512_movm_epi8(_mm512_cmpeq_epi8_mask(a, b));
}
INLINE vint vi_dot_bytes(vint codes, vint inputs) { return _mm512_maddubs_epi16(codes, inputs); }
INLINE vint vi_dot_shorts(vint a, vint b) { return _mm512_madd_epi16(a, b); }
INLINE vint vi_add_shorts(vint a, vint b) { return _mm512_add_epi16(a, b); }
INLINE uint32_t vi_largest(vint v) { return (uint32_t)_mm512_reduce_max_epi32(v); }

INLINE __m128i load_quarter(const void *from) { return _mm_loadu_si128((const __m128i *)from); }
INLINE __m256i load_halves(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }
INLINE vint vi_table(const void *from) { return _mm512_broadcast_i32x4(load_quarter(from)); }
INLINE vint vi_shuffle_bytes(vint table, vint indices) {
    return _mm512_shuffle_epi8(table, indices);
}

/* Every fourth row. Left alone, the compiler keeps all sixteen addresses, and spills them. */
INLINE void find_rows(const uint8_t *from, size_t stride, const uint8_t *fourths[4]) {
    UNROLLED_FOR (size_t i = 0; i < 4; i++) {
        fourths[i] = i ? fourths[i - 1] + 4 * stride : from;
        OPAQUE(fourths[i]);
    }
}

INLINE void transpose_quarters(const vint rows[4], vint words[4]) {
    vint a = _mm512_unpacklo_epi32(rows[0], rows[1]), b = _mm512_unpacklo_epi32(rows[2], rows[3]);
    vint c = _mm512_unpackhi_epi32(rows[0], rows[1]), d = _mm512_unpackhi_epi32(rows[2], rows[3]);
    words[0] = _mm512_unpacklo_epi64(a, b);
    words[1] = _mm512_unpackhi_epi64(a, b);
    words[2] = _mm512_unpacklo_epi64(c, d);
    words[3] = _mm512_unpackhi_epi64(c, d);
}

INLINE void vi_load_words(const uint8_t *from, size_t stride, vint words[4]) {
    const uint8_t *fourths[4];
    vint rows[4];
    find_rows(from, stride, fourths);
    UNROLLED_FOR (size_t r = 0; r < 4; r++) {
        rows[r] = _mm512_castsi128_si512(load_quarter(fourths[0] + r * stride));
        rows[r] = _mm512_inserti32x4(rows[r], load_quarter(fourths[1] + r * stride), 1);
        rows[r] = _mm512_inserti32x4(rows[r], load_quarter(fourths[2] + r * stride), 2);
        rows[r] = _mm512_inserti32x4(rows[r], load_quarter(fourths[3] + r * stride), 3);
    }
    transpose_quarters(rows, words);
}

INLINE vint load_two(const uint8_t *low, const uint8_t *high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(load_halves(low)), load_halves(high), 1);
}

INLINE void vi_load_side(const uint8_t *from, size_t stride, int side, vint words[4]) {
    const uint8_t *fourths[4];
    vint rows[4];
    find_rows(from, stride, fourths);
    UNROLLED_FOR (size_t r = 0; r < 4; r++) {
        vint low = load_two(fourths[0] + r * stride, fourths[1] + r * stride);
        vint high = load_two(fourths[2] + r * stride, fourths[3] + r * stride);
        rows[r] =
            side ? _mm512_shuffle_i32x4(low, high, 0xdd) : _mm512_shuffle_i32x4(low, high, 0x88);
    }
    transpose_quarters(rows, words);
}

INLINE vint vi_load_bytes(const int8_t *from) { return _mm512_cvtepi8_epi32(load_quarter(from)); }

INLINE void vi_store_bytes(int8_t *to, const vint v[4]) {
    UNROLLED_FOR (size_t i = 0; i < 4; i++)
        _mm_storeu_si128((__m128i *)(to + i * LANES), _mm512_cvtsepi32_epi8(v[i]));
}

INLINE vfloat vf_set(float value) { return _mm512_set1_ps(value); }
INLINE vfloat vf_load(const void *from) { return _mm512_loadu_ps(from); }
INLINE void vf_store(float *to, vfloat v) { _mm512_storeu_ps(to, v); }
INLINE vfloat vf_add(vfloat a, vfloat b) { return _mm512_add_ps(a, b); }
INLINE vfloat vf_subtract(vfloat a, vfloat b) { return _mm512_sub_ps(a, b); }
INLINE vfloat vf_multiply(vfloat a, vfloat b) { return _mm512_mul_ps(a, b); }
INLINE vfloat vf_divide(vfloat a, vfloat b) { return _mm512_div_ps(a, b); }
INLINE vfloat vf_multiply_add(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vfloat vf_max(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }
INLINE vfloat vf_min(vfloat a, vfloat b) { return _mm512_min_ps(a, b); }
INLINE vfloat vf_from_int(vint v) { return _mm512_cvtepi32_ps(v); }
INLINE vint vf_round(vfloat v) { return _mm512_cvtps_epi32(v); }
INLINE vfloat vf_from_bits(vint v) { return _mm512_castsi512_ps(v); }
INLINE vint vf_bits(vfloat v) { return _mm512_castps_si512(v); }
INLINE float vf_sum(vfloat v) { return _mm512_reduce_add_ps(v); }
INLINE float vf_largest(vfloat v) { return _mm512_reduce_max_ps(v); }

INLINE vfloat vf_load_half(const void *from) { return _mm512_cvtph_ps(load_halves(from)); }

INLINE vfloat vf_load_bfloat(const void *from) {
    return vf_from_bits(vi_left(_mm512_cvtepu16_epi32(load_halves(from)), 16));
}

INLINE void vf_store_half(uint16_t *to, vfloat v) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vfloat vf_from_half(vint v, int half) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(half ? vi_right(v, 16) : v));
}
