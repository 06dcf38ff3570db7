/* Decodes the blocks of 256 weights that name points of a grid. Each is 32 runs of 8 weights; a run
 * is one point of 8 values, or two points of 4. */
#include "weights/bytes.h"
#include "weights/decode.h"
#include "weights/iq_grids.h"

/* Only seven signs of a run are stored. The eighth makes the number of negatives even. */
static unsigned complete_signs(uint32_t bits) {
    unsigned signs = bits & 127, parity = 0;
    for (unsigned rest = signs; rest; rest >>= 1)
        parity ^= rest & 1;
    return signs | parity << 7;
}

static void put_signed(float *out, const int8_t *point, size_t count, unsigned signs, float scale) {
    for (size_t i = 0; i < count; i++)
        out[i] = (signs >> i & 1 ? -scale : scale) * (float)point[i];
}

/* The values of IQ1 are -1, 0 and 1, all moved an eighth up or down. */
static void put_shifted(float *out, int point, bool down, float scale) {
    for (size_t i = 0; i < 8; i++)
        out[i] = scale * ((float)tr_iq1_grid[point][i] + (down ? -0.125f : 0.125f));
}

/* Every type here scales by an odd multiple of its unit. */
static float odd_scale(float unit, int stored) {
    return unit * (float)(2 * stored + 1);
}

/* d, low[32], then 16 bits for each four runs: their high bits (3 each), a scale (3), the shift. */
void tr_decode_iq1_s(const uint8_t *block, float *out) {
    for (size_t run = 0; run < 32; run++) {
        int word = tr_u16_at(block + 34 + run / 4 * 2);
        int point = (word >> run % 4 * 3 & 7) << 8 | block[2 + run];
        put_shifted(out + run * 8, point, word >> 15, odd_scale(tr_half_at(block), word >> 12 & 7));
    }
}

/* low[32], a nibble for each run (3 high bits, the shift), then 16 bits for each eight runs: four
 * scales (3 each) and a quarter of d. */
void tr_decode_iq1_m(const uint8_t *block, float *out) {
    uint16_t half = 0;
    for (size_t quarter = 0; quarter < 4; quarter++)
        half |= (uint16_t)(tr_u16_at(block + 48 + quarter * 2) >> 12 << quarter * 4);
    for (size_t run = 0; run < 32; run++) {
        int nibble = tr_packed_field(block + 32, 4, run);
        int stored = tr_u16_at(block + 48 + run / 8 * 2) >> run / 2 % 4 * 3 & 7;
        put_shifted(out + run * 8, (nibble & 7) << 8 | block[run], nibble >> 3,
                    odd_scale(tr_half_to_float(half), stored));
    }
}

/* d, then for each four runs points[4] and 32 bits: their signs (7 each) and a scale (4). */
void tr_decode_iq2_xxs(const uint8_t *block, float *out) {
    for (size_t run = 0; run < 32; run++) {
        const uint8_t *points = block + 2 + run / 4 * 8;
        uint32_t word = tr_u32_at(points + 4);
        put_signed(out + run * 8, tr_iq2_xxs_grid[points[run % 4]], 8,
                   complete_signs(word >> run % 4 * 7),
                   odd_scale(tr_half_at(block) / 8, (int)(word >> 28)));
    }
}

/* d, 16 bits for each run (a point of 9, signs of 7), scales[8] */
void tr_decode_iq2_xs(const uint8_t *block, float *out) {
    for (size_t run = 0; run < 32; run++) {
        uint32_t word = tr_u16_at(block + 2 + run * 2);
        put_signed(out + run * 8, tr_iq2_xs_grid[word & 511], 8, complete_signs(word >> 9),
                   odd_scale(tr_half_at(block) / 8, tr_packed_field(block + 66, 4, run / 2)));
    }
}

/* d, low[32], signs[32], high[8], scales[8] */
void tr_decode_iq2_s(const uint8_t *block, float *out) {
    for (size_t run = 0; run < 32; run++) {
        int point = tr_packed_field(block + 66, 2, run) << 8 | block[2 + run];
        put_signed(out + run * 8, tr_iq2_s_grid[point], 8, block[34 + run],
                   odd_scale(tr_half_at(block) / 8, tr_packed_field(block + 74, 4, run / 2)));
    }
}

/* d, points[64], then 32 bits for each four runs: their signs (7 each) and a scale (4). */
void tr_decode_iq3_xxs(const uint8_t *block, float *out) {
    for (size_t run = 0; run < 32; run++) {
        uint32_t word = tr_u32_at(block + 66 + run / 4 * 4);
        unsigned signs = complete_signs(word >> run % 4 * 7);
        float scale = odd_scale(tr_half_at(block) / 4, (int)(word >> 28));
        put_signed(out + run * 8, tr_iq3_xxs_grid[block[2 + run * 2]], 4, signs, scale);
        put_signed(out + run * 8 + 4, tr_iq3_xxs_grid[block[3 + run * 2]], 4, signs >> 4, scale);
    }
}

/* d, low[64], high[8], signs[32], scales[4] */
void tr_decode_iq3_s(const uint8_t *block, float *out) {
    for (size_t i = 0; i < 64; i++) {
        int point = tr_packed_field(block + 66, 1, i) << 8 | block[2 + i];
        put_signed(out + i * 4, tr_iq3_s_grid[point], 4,
                   (unsigned)tr_packed_field(block + 74, 4, i),
                   odd_scale(tr_half_at(block), tr_packed_field(block + 106, 4, i / 8)));
    }
}
