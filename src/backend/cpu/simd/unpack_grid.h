/* Unpackers for the types whose codes name points of a grid. The points are fetched a row at a
 * time, as they would lie in a Q8_0 block; signs and scales are then applied with a row to a lane.
 */
#include "weights/bytes.h"

typedef struct points {
    uint8_t rows[LANES][TR_BLOCK];
} points;

INLINE void load_eight_words(const uint8_t *from, size_t stride, vint words[8]) {
    vi_load_side(from, stride, 0, words);
    vi_load_side(from, stride, 1, words + 4);
}

INLINE void load_points(const points *from, int part, vint codes[8]) {
    load_eight_words(from->rows[0] + part * TR_PART, TR_BLOCK, codes);
}

/* Bit i of a lane of `signs` negates weight i of the part. */
INLINE void put_signed_codes(target to, int part, const vint sizes[8], vint signs, int zero) {
    static const uint8_t first_bytes[16] = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
    vint codes[8];
    UNROLLED_FOR (int i = 0; i < 8; i++) {
        vint byte = vi_shuffle_bytes(signs, vi_add(vi_table(first_bytes), EVERY_BYTE(i / 2)));
        vint bits = vi_set(i % 2 ? 0x80402010 : 0x08040201);
        vint negative = vi_equal_bytes(vi_and(byte, bits), bits);
        vint value = vi_subtract_bytes(vi_xor(sizes[i], negative), negative);
        codes[i] = vi_subtract_bytes(value, EVERY_BYTE((256 - zero) % 256));
    }
    put_part(to, part, codes);
}

INLINE void put_signed_part(target to, const points *from, int part, vint signs, int zero) {
    vint sizes[8];
    load_points(from, part, sizes);
    put_signed_codes(to, part, sizes, signs, zero);
}

/* Each byte has seven signs. The eighth makes the number of negatives even. */
INLINE vint complete_signs(vint sevens) {
    static const uint8_t parity[16] = {0,   128, 128, 0,   128, 0,   0,   128,
                                       128, 0,   0,   128, 0,   128, 128, 0};
    vint folded = low_nibbles(vi_xor(sevens, vi_right(sevens, 4)));
    return vi_or(sevens, vi_shuffle_bytes(vi_table(parity), folded));
}

/* From the low 28 bits of each lane. */
INLINE vint spread_signs(vint packed) {
    vint sevens = vi_and(packed, vi_set(0x7f));
    UNROLLED_FOR (int i = 1; i < 4; i++)
        sevens = vi_or(sevens, vi_and(vi_left(packed, i), vi_set(0x7fu << 8 * i)));
    return complete_signs(sevens);
}

/* Every type here scales by an odd multiple of its unit. */
INLINE void set_odd_scale(panel *p, int index, vint stored, vfloat unit, int zero) {
    set_scale_with_zero(p, index, vi_add(vi_add(stored, stored), vi_set(1)), unit, zero);
}

INLINE vfloat unit_of(const uint8_t *from, size_t stride, float share) {
    return vf_multiply(vf_from_half(word_at(from, stride, 0), 0), vf_set(share));
}

/* Sixteen scales of 4 bits, in the 8 bytes that end at `end`. */
INLINE void set_fine_scales(panel *p, const uint8_t *end, size_t stride, vfloat unit) {
    vint w[4];
    vi_load_words(end - 16, stride, w);
    UNROLLED_FOR (int i = 0; i < 16; i++)
        set_odd_scale(p, i, lane_bits(w[2 + i / 8], i % 8 * 4, 4), unit, BYTE_ZERO);
}

/* Declares `staged`, and fills it from `grid`. `index` may use `row`, the block, and `i`. */
#define STAGE_POINTS(grid, index)                                                                  \
    points staged;                                                                                 \
    for (size_t lane = 0; lane < LANES; lane++) {                                                  \
        const uint8_t *row = from + lane * stride;                                                 \
        UNROLLED_FOR (size_t i = 0; i < TR_BLOCK / sizeof(grid)[0]; i++)                           \
            memcpy(staged.rows[lane] + i * sizeof(grid)[0], (grid)[index], sizeof(grid)[0]);       \
    }

/* For grids of more than 256 points of 8 bytes. `lows` has a byte of each index. The rest is `bits`
 * bits of `highs`, and each half of a word holds `fields` of those, `pitch` bits apart. Indices are
 * put together with a row to a lane, which is several times cheaper than a row at a time. */
INLINE void stage_wide_points(points *staged, const void *grid, const uint8_t *lows, size_t stride,
                              const vint highs[4], int bits, int pitch, int fields) {
    union {
        vint vectors[TR_BLOCK / 8];
        uint32_t lanes[TR_BLOCK / 8][LANES];
    } indices;
    vint low[8];
    load_eight_words(lows, stride, low);
    UNROLLED_FOR (int i = 0; i < TR_BLOCK / 8; i++) {
        vint high =
            lane_bits(highs[i / fields / 2], i / fields % 2 * 16 + i % fields * pitch, bits);
        indices.vectors[i] = vi_or(lane_bits(low[i / 4], i % 4 * 8, 8), vi_left(high, 8));
    }
    ROLLED_FOR (size_t lane = 0; lane < LANES; lane++) {
        UNROLLED_FOR (size_t i = 0; i < TR_BLOCK / 8; i++)
            memcpy(staged->rows[lane] + 8 * i,
                   (const uint8_t *)grid + (size_t)8 * indices.lanes[i][lane], 8);
    }
}

INLINE void unpack_iq2_xxs(const uint8_t *from, size_t stride, target to) {
    STAGE_POINTS(tr_iq2_xxs_grid, row[2 + i / 4 * 8 + i % 4])
    vfloat unit = unit_of(from, stride, 0.125f);
    vint w[16];
    load_eight_words(from + 2, stride, w);
    load_eight_words(from + 34, stride, w + 8);
    ROLLED_FOR (int part = 0; part < TR_PARTS; part++) {
        put_signed_part(to, &staged, part, spread_signs(w[2 * part + 1]), BYTE_ZERO);
        set_odd_scale(to.panel, part, lane_bits(w[2 * part + 1], 28, 4), unit, BYTE_ZERO);
    }
}

INLINE void unpack_iq2_xs(const uint8_t *from, size_t stride, target to) {
    STAGE_POINTS(tr_iq2_xs_grid, tr_u16_at(row + 2 + 2 * i) & 511)
    set_fine_scales(to.panel, from + 74, stride, unit_of(from, stride, 0.125f));
    vint w[16];
    load_eight_words(from + 2, stride, w);
    load_eight_words(from + 34, stride, w + 8);
    ROLLED_FOR (int part = 0; part < TR_PARTS; part++) {
        vint first = w[2 * part], second = w[2 * part + 1];
        vint low = vi_or(lane_bits(first, 9, 7), vi_left(lane_bits(first, 25, 7), 8));
        vint high = vi_or(lane_bits(second, 9, 7), vi_left(lane_bits(second, 25, 7), 8));
        put_signed_part(to, &staged, part, complete_signs(vi_or(low, vi_left(high, 16))),
                        BYTE_ZERO);
    }
}

INLINE void unpack_iq2_s(const uint8_t *from, size_t stride, target to) {
    points staged;
    vint highs[4];
    vi_load_words(from + 66, stride, highs);
    stage_wide_points(&staged, tr_iq2_s_grid, from + 2, stride, highs, 2, 2, 8);
    set_fine_scales(to.panel, from + 82, stride, unit_of(from, stride, 0.125f));
    vint signs[8];
    load_eight_words(from + 34, stride, signs);
    ROLLED_FOR (int part = 0; part < TR_PARTS; part++)
        put_signed_part(to, &staged, part, signs[part], BYTE_ZERO);
}

INLINE void unpack_iq3_xxs(const uint8_t *from, size_t stride, target to) {
    STAGE_POINTS(tr_iq3_xxs_grid, row[2 + i])
    vfloat unit = unit_of(from, stride, 0.25f);
    vint w[8];
    load_eight_words(from + 66, stride, w);
    ROLLED_FOR (int part = 0; part < TR_PARTS; part++) {
        put_signed_part(to, &staged, part, spread_signs(w[part]), BYTE_ZERO);
        set_odd_scale(to.panel, part, lane_bits(w[part], 28, 4), unit, BYTE_ZERO);
    }
}

/* Its values lie within 15 of zero, so five bits hold them. A point fills a lane, so the indices
 * are put together with a row to a lane too, and then replaced by their points. */
INLINE void unpack_iq3_s(const uint8_t *from, size_t stride, target to) {
    union {
        vint vectors[TR_BLOCK / 4];
        uint32_t lanes[TR_BLOCK / 4 * LANES];
    } found;
    vint ninths[4];
    vi_load_words(from + 66, stride, ninths);
    ROLLED_FOR (size_t piece = 0; piece < 4; piece++) {
        vint low[4], high = piece % 2 ? vi_right(ninths[piece / 2], 16) : ninths[piece / 2];
        vi_load_words(from + 2 + 16 * piece, stride, low);
        UNROLLED_FOR (int i = 0; i < 16; i++)
            found.vectors[16 * piece + i] =
                vi_or(lane_bits(low[i / 4], i % 4 * 8, 8), vi_left(lane_bits(high, i, 1), 8));
    }
    ROLLED_FOR (size_t first = 0; first < TR_COUNT(found.lanes); first += 32) {
        UNROLLED_FOR (size_t i = 0; i < 32; i++)
            found.lanes[first + i] = load_word(tr_iq3_s_grid[found.lanes[first + i]]);
    }
    vfloat unit = unit_of(from, stride, 1);
    vint signs[8], scales = word_at(from + 94, stride, 3);
    load_eight_words(from + 74, stride, signs);
    ROLLED_FOR (int part = 0; part < TR_PARTS; part++, scales = vi_right(scales, 4)) {
        put_signed_codes(to, part, found.vectors + 8 * part, signs[part], 16);
        set_odd_scale(to.panel, part, lane_bits(scales, 0, 4), unit, 16);
    }
}

/* IQ1's values are -1, 0 and 1, moved an eighth up or down. In eighths from 16, they fit in five
 * bits. The top bit of a lane of `down` says which way. */
INLINE vint shifted_codes(vint values, vint down) {
    vint eighths = vi_left(vi_subtract_bytes(values, EVERY_BYTE(256 - 2)), 3);
    vint lower = vi_and(vi_right_signed(down, 31), EVERY_BYTE(2));
    return vi_subtract_bytes(vi_or(eighths, EVERY_BYTE(1)), lower);
}

INLINE void unpack_iq1_s(const uint8_t *from, size_t stride, target to) {
    points staged;
    vfloat unit = unit_of(from, stride, 0.125f);
    vint w[4], values[8];
    vi_load_words(from + 34, stride, w);
    stage_wide_points(&staged, tr_iq1_grid, from + 2, stride, w, 3, 3, 4);
    UNROLLED_FOR (int part = 0; part < TR_PARTS; part++) {
        vint word = part % 2 ? w[part / 2] : vi_left(w[part / 2], 16);
        set_odd_scale(to.panel, part, lane_bits(word, 28, 3), unit, 16);
        load_points(&staged, part, values);
        UNROLLED_FOR (int i = 0; i < 8; i++)
            values[i] = shifted_codes(values[i], word);
        put_part(to, part, values);
    }
}

INLINE void unpack_iq1_m(const uint8_t *from, size_t stride, target to) {
    points staged;
    vint nibbles[4], w[4], values[8], half = vi_set(0);
    vi_load_words(from + 32, stride, nibbles);
    stage_wide_points(&staged, tr_iq1_grid, from, stride, nibbles, 3, 4, 4);
    vi_load_words(from + 40, stride, w);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        half = vi_or(half, vi_left(lane_bits(w[2 + i / 2], i % 2 * 16 + 12, 4), 4 * i));
    vfloat unit = vf_multiply(vf_from_half(half, 0), vf_set(0.125f));
    UNROLLED_FOR (int i = 0; i < 16; i++)
        set_odd_scale(to.panel, i, lane_bits(w[2 + i / 8], i / 4 % 2 * 16 + i % 4 * 3, 3), unit,
                      16);
    UNROLLED_FOR (int part = 0; part < TR_PARTS; part++) {
        load_points(&staged, part, values);
        UNROLLED_FOR (int i = 0; i < 8; i++) {
            vint down = vi_left(nibbles[part / 2], 28 - part % 2 * 16 - i / 2 * 4);
            values[i] = shifted_codes(values[i], down);
        }
        put_part(to, part, values);
    }
}
