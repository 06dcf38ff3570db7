/* The vector operations that the shared kernels are written in, on NEON with the dot product.
 * vector_avx2.h says what each does. Loads go through bytes, which may have any alignment. */
#include <arm_neon.h>

#include "backend/cpu/simd/inline.h"

#define LANES 4
#define REGISTERS 32
#define BYTE_ZERO 0 /* byte products are signed on both sides */

typedef int32x4_t vint;
typedef float32x4_t vfloat;

#ifdef _MSC_VER
#include <intrin.h>
INLINE void prefetch(const void *address) { __prefetch(address); }
#else
INLINE void prefetch(const void *address) { __builtin_prefetch(address); }
#endif

INLINE void prefetch_far(const void *address) { prefetch(address); }

INLINE int8x16_t as_bytes(vint v) { return vreinterpretq_s8_s32(v); }
INLINE vint from_bytes(int8x16_t v) { return vreinterpretq_s32_s8(v); }
INLINE uint32x4_t as_unsigned(vint v) { return vreinterpretq_u32_s32(v); }

INLINE vint vi_set(uint32_t value) { return vdupq_n_s32((int32_t)value); }
INLINE vint vi_load(const void *from) { return from_bytes(vld1q_s8(from)); }
INLINE vint vi_and(vint a, vint b) { return vandq_s32(a, b); }
INLINE vint vi_or(vint a, vint b) { return vorrq_s32(a, b); }
INLINE vint vi_xor(vint a, vint b) { return veorq_s32(a, b); }
INLINE vint vi_max(vint a, vint b) { return vmaxq_s32(a, b); }
INLINE uint32_t vi_largest(vint v) { return (uint32_t)vmaxvq_s32(v); }

/* These may wrap, which C allows only of unsigned lanes. */
INLINE vint vi_add(vint a, vint b) {
    return vreinterpretq_s32_u32(vaddq_u32(as_unsigned(a), as_unsigned(b)));
}
INLINE vint vi_multiply(vint a, vint b) {
    return vreinterpretq_s32_u32(vmulq_u32(as_unsigned(a), as_unsigned(b)));
}
INLINE vint vi_subtract_bytes(vint a, vint b) {
    return vreinterpretq_s32_u8(vsubq_u8(vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(b)));
}

/* The intrinsics that shift by a constant take only literals. Given the others, GCC spends a
 * register on each count. */
#ifdef _MSC_VER
INLINE vint vi_left(vint v, int bits) { return vshlq_s32(v, vdupq_n_s32(bits)); }
INLINE vint vi_right(vint v, int bits) { return vshlq_u32(v, vdupq_n_s32(-bits)); }
INLINE vint vi_right_signed(vint v, int bits) { return vshlq_s32(v, vdupq_n_s32(-bits)); }
#else
INLINE vint vi_left(vint v, int bits) { return vreinterpretq_s32_u32(as_unsigned(v) << bits); }
INLINE vint vi_right(vint v, int bits) { return vreinterpretq_s32_u32(as_unsigned(v) >> bits); }
INLINE vint vi_right_signed(vint v, int bits) { return v >> bits; }
#endif

INLINE vint vi_equal_bytes(vint a, vint b) {
    return vreinterpretq_s32_u8(vceqq_s8(as_bytes(a), as_bytes(b)));
}

INLINE vint vi_table(const void *from) { return vi_load(from); }
INLINE vint vi_shuffle_bytes(vint table, vint indices) {
    return from_bytes(vqtbl1q_s8(as_bytes(table), vreinterpretq_u8_s32(indices)));
}

INLINE void vi_load_words(const uint8_t *from, size_t stride, vint words[4]) {
    vint rows[4];
    UNROLLED_FOR (size_t r = 0; r < 4; r++)
        rows[r] = vi_load(from + r * stride);
    vint a = vzip1q_s32(rows[0], rows[2]), b = vzip1q_s32(rows[1], rows[3]);
    vint c = vzip2q_s32(rows[0], rows[2]), d = vzip2q_s32(rows[1], rows[3]);
    words[0] = vzip1q_s32(a, b);
    words[1] = vzip2q_s32(a, b);
    words[2] = vzip1q_s32(c, d);
    words[3] = vzip2q_s32(c, d);
}

INLINE void vi_load_side(const uint8_t *from, size_t stride, int side, vint words[4]) {
    vi_load_words(from + 16 * side, stride, words);
}

INLINE vint vi_load_bytes(const int8_t *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load_word(from))))));
}

INLINE void vi_store_bytes(int8_t *to, const vint v[4]) {
    int8x16_t low = vuzp1q_s8(as_bytes(v[0]), as_bytes(v[1]));
    vst1q_s8(to, vuzp1q_s8(low, vuzp1q_s8(as_bytes(v[2]), as_bytes(v[3]))));
}

INLINE int32_t sum_sixteen_bytes(const int8_t *bytes) { return vaddlvq_s8(vld1q_s8(bytes)); }

INLINE vint vi_dot(vint sum, vint weights, vint inputs) {
    return vdotq_s32(sum, as_bytes(weights), as_bytes(inputs));
}

INLINE vint vi_dot_word(vint sum, vint weights, const int8_t *sixteen, int word) {
    int8x16_t inputs = vld1q_s8(sixteen);
    switch (word) {
    case 0: return vdotq_laneq_s32(sum, as_bytes(weights), inputs, 0);
    case 1: return vdotq_laneq_s32(sum, as_bytes(weights), inputs, 1);
    case 2: return vdotq_laneq_s32(sum, as_bytes(weights), inputs, 2);
    default: return vdotq_laneq_s32(sum, as_bytes(weights), inputs, 3);
    }
}

INLINE vfloat vf_from_bits(vint v) { return vreinterpretq_f32_s32(v); }
INLINE vint vf_bits(vfloat v) { return vreinterpretq_s32_f32(v); }
INLINE vfloat vf_set(float value) { return vdupq_n_f32(value); }
INLINE vfloat vf_load(const void *from) { return vf_from_bits(vi_load(from)); }
INLINE void vf_store(float *to, vfloat v) { vst1q_f32(to, v); }
INLINE vfloat vf_add(vfloat a, vfloat b) { return vaddq_f32(a, b); }
INLINE vfloat vf_subtract(vfloat a, vfloat b) { return vsubq_f32(a, b); }
INLINE vfloat vf_multiply(vfloat a, vfloat b) { return vmulq_f32(a, b); }
INLINE vfloat vf_divide(vfloat a, vfloat b) { return vdivq_f32(a, b); }
INLINE vfloat vf_multiply_add(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vfloat vf_max(vfloat a, vfloat b) { return vmaxq_f32(a, b); }
INLINE vfloat vf_min(vfloat a, vfloat b) { return vminq_f32(a, b); }
INLINE vfloat vf_from_int(vint v) { return vcvtq_f32_s32(v); }
INLINE vint vf_round(vfloat v) { return vcvtnq_s32_f32(v); }
INLINE float vf_sum(vfloat v) { return vaddvq_f32(v); }
INLINE float vf_largest(vfloat v) { return vmaxvq_f32(v); }

INLINE uint16x4_t load_halves(const void *from) { return vreinterpret_u16_u8(vld1_u8(from)); }
INLINE vfloat widen_halves(uint16x4_t halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }
INLINE vfloat vf_load_half(const void *from) { return widen_halves(load_halves(from)); }

INLINE vfloat vf_load_bfloat(const void *from) {
    return vreinterpretq_f32_u32(vshll_n_u16(load_halves(from), 16));
}

INLINE void vf_store_half(uint16_t *to, vfloat v) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

INLINE vfloat vf_from_half(vint v, int half) {
    return widen_halves(half ? vshrn_n_u32(as_unsigned(v), 16) : vmovn_u32(as_unsigned(v)));
}
