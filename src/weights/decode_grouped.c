/* Decodes the blocks of 256 weights whose groups of 16 or 32 each have a small integer scale. */
#include "weights/bytes.h"
#include "weights/decode.h"
#include "weights/iq_grids.h"

/* scales[16], q[64], d, m. A group's byte holds its scale, then its offset. */
void tr_decode_q2_k(const uint8_t *block, float *out) {
    float d = tr_half_at(block + 80), m = tr_half_at(block + 82);
    for (size_t group = 0; group < 16; group++) {
        float scale = d * (float)(block[group] & 15), offset = m * (float)(block[group] >> 4);
        for (size_t i = group * 16; i < group * 16 + 16; i++)
            out[i] = scale * (float)tr_striped_field(block + 16, 2, 32, i) - offset;
    }
}

/* high[32], low[64], low scales[8], high scales[4], d */
void tr_decode_q3_k(const uint8_t *block, float *out) {
    float d = tr_half_at(block + 108);
    for (size_t group = 0; group < 16; group++) {
        int s = tr_striped_field(block + 104, 2, 4, group) << 4 |
                tr_striped_field(block + 96, 4, 8, group);
        for (size_t i = group * 16; i < group * 16 + 16; i++) {
            int q = tr_striped_field(block, 1, 32, i) << 2 | tr_striped_field(block + 32, 2, 32, i);
            out[i] = d * (float)(s - 32) * (float)(q - 4);
        }
    }
}

/* Q4_K and Q5_K pack eight scales (which = 0) and eight offsets (1) of six bits into 12 bytes. The
 * first four of each have a byte, whose spare bits top up a nibble for one of the other four. */
static float six_bits(const uint8_t *packed, size_t which, size_t group) {
    int shared = packed[which * 4 + group % 4];
    if (group < 4)
        return (float)(shared & 63);
    return (float)(shared >> 6 << 4 | tr_packed_field(packed + 4 + group, 4, which));
}

/* d, m, scales[12], q[128] */
void tr_decode_q4_k(const uint8_t *block, float *out) {
    for (size_t group = 0; group < 8; group++) {
        float scale = tr_half_at(block) * six_bits(block + 4, 0, group);
        float offset = tr_half_at(block + 2) * six_bits(block + 4, 1, group);
        for (size_t i = group * 32; i < group * 32 + 32; i++)
            out[i] = scale * (float)tr_striped_field(block + 16, 4, 32, i) - offset;
    }
}

/* d, m, scales[12], high[32], low[128] */
void tr_decode_q5_k(const uint8_t *block, float *out) {
    for (size_t group = 0; group < 8; group++) {
        float scale = tr_half_at(block) * six_bits(block + 4, 0, group);
        float offset = tr_half_at(block + 2) * six_bits(block + 4, 1, group);
        for (size_t i = group * 32; i < group * 32 + 32; i++) {
            int q = tr_striped_field(block + 16, 1, 32, i) << 4 |
                    tr_striped_field(block + 48, 4, 32, i);
            out[i] = scale * (float)q - offset;
        }
    }
}

/* low[128], high[64], signed scales[16], d */
void tr_decode_q6_k(const uint8_t *block, float *out) {
    for (size_t group = 0; group < 16; group++) {
        float scale = tr_half_at(block + 208) * (float)(int8_t)block[192 + group];
        for (size_t i = group * 16; i < group * 16 + 16; i++) {
            int q =
                tr_striped_field(block + 128, 2, 32, i) << 4 | tr_striped_field(block, 4, 64, i);
            out[i] = scale * (float)(q - 32);
        }
    }
}

/* d, high scales[2], low scales[4], q[128] */
void tr_decode_iq4_xs(const uint8_t *block, float *out) {
    for (size_t group = 0; group < 8; group++) {
        int s = tr_packed_field(block + 2, 2, group) << 4 | tr_packed_field(block + 4, 4, group);
        float scale = tr_half_at(block) * (float)(s - 32);
        for (size_t i = group * 32; i < group * 32 + 32; i++)
            out[i] = scale * (float)tr_iq4_values[tr_striped_field(block + 8, 4, 16, i)];
    }
}
