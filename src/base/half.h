/* 16-bit floats, in portable C. */
#ifndef TR_BASE_HALF_H
#define TR_BASE_HALF_H

#include <string.h>

#include "base/sizes.h"

#define TR_HALF_MAX 65504.0f

static inline float tr_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t tr_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tr_bfloat_to_float(uint16_t bfloat) {
    return tr_float_from_bits((uint32_t)bfloat << 16);
}

static inline float tr_half_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude < 0x400) /* subnormal */
        return tr_float_from_bits(sign | tr_float_bits((float)magnitude * 0x1p-24f));
    uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return tr_float_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t tr_half_from_float(float value) {
    uint32_t sign = tr_float_bits(value) >> 16 & 0x8000, bits = tr_float_bits(value) & 0x7fffffff;
    if (bits >= (127u + 16) << 23)
        return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (bits < (127u - 14) << 23) /* subnormal: adding 0.5 rounds to a multiple of 2^-24 */
        return (uint16_t)(sign | (tr_float_bits(tr_float_from_bits(bits) + 0.5f) & 0x7ff));
    bits += 0xfff + (bits >> 13 & 1) - ((127u - 15) << 23);
    return (uint16_t)(sign | bits >> 13);
}

#endif
