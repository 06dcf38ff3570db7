/* The vector operations that the shared kernels are written in, on AVX2. */
#include "backend/cpu/simd/x86.h"

#define LANES 8
#define REGISTERS 16

typedef __m256i vint;
typedef __m256 vfloat;

/* ---- 32-bit integers, and the four bytes of each ---- */

INLINE vint vi_set(uint32_t value) { return _mm256_set1_epi32((int)value); }
INLINE vint vi_load(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }
INLINE void vi_store(void *to, vint v) { _mm256_storeu_si256((__m256i *)to, v); }
INLINE vint vi_and(vint a, vint b) { return _mm256_and_si256(a, b); }
INLINE vint vi_or(vint a, vint b) { return _mm256_or_si256(a, b); }
INLINE vint vi_xor(vint a, vint b) { return _mm256_xor_si256(a, b); }
INLINE vint vi_add(vint a, vint b) { return _mm256_add_epi32(a, b); }
INLINE vint vi_multiply(vint a, vint b) { return _mm256_mullo_epi32(a, b); }
INLINE vint vi_left(vint v, int bits) { return _mm256_slli_epi32(v, bits); }
INLINE vint vi_right(vint v, int bits) { return _mm256_srli_epi32(v, bits); }
INLINE vint vi_right_signed(vint v, int bits) { return _mm256_srai_epi32(v, bits); }
INLINE vint vi_subtract_bytes(vint a, vint b) { return _mm256_sub_epi8(a, b); }
INLINE vint vi_equal_bytes(vint a, vint b) { return _mm256_cmpeq_epi8(a, b); } /* 0 or -1 */

/* Each multiplies, and adds neighbours into twice the width. `codes` are unsigned. */
INLINE vint vi_dot_bytes(vint codes, vint inputs) { return _mm256_maddubs_epi16(codes, inputs); }
INLINE vint vi_dot_shorts(vint a, vint b) { return _mm256_madd_epi16(a, b); }
INLINE vint vi_add_shorts(vint a, vint b) { return _mm256_add_epi16(a, b); }

/* The same 16 bytes, as often as fit. */
INLINE vint vi_table(const void *from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from));
}

/* Each byte of `indices`, below 16, picks from the same 16 bytes of `table` as it lies in. */
INLINE vint vi_shuffle_bytes(vint table, vint indices) {
    return _mm256_shuffle_epi8(table, indices);
}

/* Lane r of words[i] becomes word i of the 16 bytes at from + r * stride. */
INLINE void vi_load_words(const uint8_t *from, size_t stride, vint words[4]) {
    vint rows[4];
    UNROLLED_FOR (size_t r = 0; r < 4; r++) {
        __m128i low = _mm_loadu_si128((const __m128i *)(from + r * stride));
        vint high = vi_load(from + (r + 4) * stride - 16); /* a blend is cheaper than an insert */
        rows[r] = _mm256_blend_epi32(_mm256_castsi128_si256(low), high, 0xf0);
    }
    vint a = _mm256_unpacklo_epi32(rows[0], rows[1]), b = _mm256_unpacklo_epi32(rows[2], rows[3]);
    vint c = _mm256_unpackhi_epi32(rows[0], rows[1]), d = _mm256_unpackhi_epi32(rows[2], rows[3]);
    words[0] = _mm256_unpacklo_epi64(a, b);
    words[1] = _mm256_unpackhi_epi64(a, b);
    words[2] = _mm256_unpacklo_epi64(c, d);
    words[3] = _mm256_unpackhi_epi64(c, d);
}

/* The same, for one side of 32 bytes. Wider vectors share the loads if both sides are asked for. */
INLINE void vi_load_side(const uint8_t *from, size_t stride, int side, vint words[4]) {
    vi_load_words(from + 16 * side, stride, words);
}

/* A signed byte to each lane. */
INLINE vint vi_load_bytes(const int8_t *from) {
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

/* Stores the lanes of four vectors, in order, as bytes. They must fit. */
INLINE void vi_store_bytes(int8_t *to, const vint v[4]) {
    vint bytes = _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
    vi_store(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

/* ---- Floats ---- */

INLINE vfloat vf_set(float value) { return _mm256_set1_ps(value); }
INLINE vfloat vf_load(const void *from) { return _mm256_loadu_ps((const float *)from); }
INLINE void vf_store(float *to, vfloat v) { _mm256_storeu_ps(to, v); }
INLINE vfloat vf_add(vfloat a, vfloat b) { return _mm256_add_ps(a, b); }
INLINE vfloat vf_subtract(vfloat a, vfloat b) { return _mm256_sub_ps(a, b); }
INLINE vfloat vf_multiply(vfloat a, vfloat b) { return _mm256_mul_ps(a, b); }
INLINE vfloat vf_divide(vfloat a, vfloat b) { return _mm256_div_ps(a, b); }
INLINE vfloat vf_multiply_add(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }

/* A NaN in `b` is kept. */
INLINE vfloat vf_max(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }
INLINE vfloat vf_min(vfloat a, vfloat b) { return _mm256_min_ps(a, b); }

INLINE vfloat vf_from_int(vint v) { return _mm256_cvtepi32_ps(v); }
INLINE vint vf_round(vfloat v) { return _mm256_cvtps_epi32(v); }
INLINE vfloat vf_from_bits(vint v) { return _mm256_castsi256_ps(v); }
INLINE vint vf_bits(vfloat v) { return _mm256_castps_si256(v); }

INLINE vfloat vf_load_half(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

INLINE vfloat vf_load_bfloat(const void *from) {
    return vf_from_bits(vi_left(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)), 16));
}

INLINE void vf_store_half(uint16_t *to, vfloat v) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* The 16-bit float in the low (0) or high (1) half of each lane. */
INLINE vfloat vf_from_half(vint v, int half) {
    vint order = _mm256_set1_epi64x(half ? 0x0f0e0b0a07060302 : 0x0d0c090805040100);
    vint halves = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(v, order), 0x08);
    return _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
}

INLINE float vf_sum(vfloat v) {
    __m128 s = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    s = _mm_add_ps(s, _mm_movehl_ps(s, s));
    return _mm_cvtss_f32(_mm_add_ss(s, _mm_movehdup_ps(s)));
}

INLINE float vf_largest(vfloat v) {
    __m128 m = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    m = _mm_max_ps(m, _mm_movehl_ps(m, m));
    return _mm_cvtss_f32(_mm_max_ss(m, _mm_movehdup_ps(m)));
}

/* For the bits of magnitudes, which order as the magnitudes do, with NaN above all. */
INLINE vint vi_max(vint a, vint b) { return _mm256_max_epi32(a, b); }

INLINE uint32_t vi_largest(vint v) {
    __m128i m = _mm_max_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    m = _mm_max_epi32(m, _mm_shuffle_epi32(m, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(m, _mm_shuffle_epi32(m, 0xb1)));
}
