/* Decodes the blocks of 32 weights, which share one scale. */
#include <math.h>

#include "weights/bytes.h"
#include "weights/decode.h"
#include "weights/iq_grids.h"

static int four_bits(const uint8_t *low, size_t i) {
    return tr_striped_field(low, 4, 16, i);
}

static int five_bits(const uint8_t *high, const uint8_t *low, size_t i) {
    return tr_packed_field(high, 1, i) << 4 | four_bits(low, i);
}

/* d, q[16] */
void tr_decode_q4_0(const uint8_t *block, float *out) {
    float d = tr_half_at(block);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)(four_bits(block + 2, i) - 8);
}

/* d, m, q[16] */
void tr_decode_q4_1(const uint8_t *block, float *out) {
    float d = tr_half_at(block), m = tr_half_at(block + 2);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)four_bits(block + 4, i) + m;
}

/* d, high[4], low[16] */
void tr_decode_q5_0(const uint8_t *block, float *out) {
    float d = tr_half_at(block);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)(five_bits(block + 2, block + 6, i) - 16);
}

/* d, m, high[4], low[16] */
void tr_decode_q5_1(const uint8_t *block, float *out) {
    float d = tr_half_at(block), m = tr_half_at(block + 2);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)five_bits(block + 4, block + 8, i) + m;
}

/* d, signed q[32] */
void tr_decode_q8_0(const uint8_t *block, float *out) {
    float d = tr_half_at(block);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)(int8_t)block[2 + i];
}

/* d, q[16] */
void tr_decode_iq4_nl(const uint8_t *block, float *out) {
    float d = tr_half_at(block);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)tr_iq4_values[four_bits(block + 2, i)];
}

/* exponent[1], q[16]. The bias is 127, and one more because the table is doubled. */
void tr_decode_mxfp4(const uint8_t *block, float *out) {
    float scale = ldexpf(1, block[0] - 128);
    for (size_t i = 0; i < 32; i++)
        out[i] = scale * (float)tr_mxfp4_values[four_bits(block + 1, i)];
}
