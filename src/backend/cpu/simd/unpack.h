/* One unpacker for each quantised type: from a block of LANES rows in the file to a panel.
 * weights/decode_*.c describe the layouts. No load leaves its row's block. */
#include "weights/iq_grids.h"

typedef void unpack_fn(const uint8_t *from, size_t stride, size_t parts, panel *restrict p);

#define EVERY_BYTE(value) vi_set(0x01010101u * (uint32_t)(value))

/* In each byte, `count` bits from bit `first`, moved to bit `to`. */
INLINE vint byte_bits(vint v, int first, int count, int to) {
    vint moved = first > to ? vi_right(v, first - to) : first < to ? vi_left(v, to - first) : v;
    return vi_and(moved, EVERY_BYTE(((1u << count) - 1) << to));
}

INLINE vint low_nibbles(vint v) { return byte_bits(v, 0, 4, 0); }
INLINE vint high_nibbles(vint v) { return byte_bits(v, 4, 4, 0); }

/* In each lane, `count` bits from bit `first`. */
INLINE vint lane_bits(vint v, int first, int count) {
    vint moved = first ? vi_right(v, first) : v;
    return first + count == 32 ? moved : vi_and(moved, vi_set((1u << count) - 1));
}

INLINE vint signed_byte(vint v, int index) {
    return vi_right_signed(index == 3 ? v : vi_left(v, 24 - 8 * index), 24);
}

/* Word `index` of the 16 bytes at `from`, of each row. */
INLINE vint word_at(const uint8_t *from, size_t stride, int index) {
    vint words[4];
    vi_load_words(from, stride, words);
    return words[index];
}

/* ---- Blocks of 32 ---- */

INLINE void set_part(panel *p, size_t part, vfloat scale, vfloat min) {
    p->scales[part] = vf_bits(scale);
    p->mins[part] = min;
}

INLINE void set_part_with_zero(panel *p, size_t part, vfloat scale, int zero) {
    set_part(p, part, scale, vf_multiply(scale, vf_set((float)-zero)));
}

/* 16 bytes hold 32 codes: the low nibbles come first. */
INLINE void unpack_nibbles(const uint8_t *from, size_t stride, vint codes[8]) {
    vint words[4];
    vi_load_words(from, stride, words);
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        codes[i] = low_nibbles(words[i]);
        codes[4 + i] = high_nibbles(words[i]);
    }
}

INLINE void unpack_indices(const uint8_t *from, size_t stride, vint table, vint codes[8]) {
    vint indices[8];
    unpack_nibbles(from, stride, indices);
    UNROLLED_FOR (int i = 0; i < 8; i++)
        codes[i] = vi_shuffle_bytes(table, indices[i]);
}

/* Bit i of `fifths` tops code i. The multiply spreads four bits over four bytes. */
INLINE void unpack_five_bits(const uint8_t *from, size_t stride, vint fifths, vint codes[8]) {
    vint nibbles[8];
    unpack_nibbles(from, stride, nibbles);
    UNROLLED_FOR (int i = 0; i < 8; i++) {
        vint spread = vi_multiply(lane_bits(fifths, 4 * i, 4), vi_set(0x02040810));
        codes[i] = vi_or(nibbles[i], vi_and(spread, EVERY_BYTE(0x10)));
    }
}

static void unpack_q4_0(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    for (size_t part = 0; part < parts; part++, from += 18) {
        set_part_with_zero(p, part, vf_from_half(word_at(from, stride, 0), 0), 8);
        unpack_nibbles(from + 2, stride, p->codes + 8 * part);
    }
}

static void unpack_q4_1(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    for (size_t part = 0; part < parts; part++, from += 20) {
        vint head = word_at(from, stride, 0);
        set_part(p, part, vf_from_half(head, 0), vf_from_half(head, 1));
        unpack_nibbles(from + 4, stride, p->codes + 8 * part);
    }
}

static void unpack_q5_0(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    for (size_t part = 0; part < parts; part++, from += 22) {
        vint head[4];
        vi_load_words(from, stride, head);
        set_part_with_zero(p, part, vf_from_half(head[0], 0), 16);
        vint fifths = vi_or(vi_right(head[0], 16), vi_left(head[1], 16));
        unpack_five_bits(from + 6, stride, fifths, p->codes + 8 * part);
    }
}

static void unpack_q5_1(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    for (size_t part = 0; part < parts; part++, from += 24) {
        vint head[4];
        vi_load_words(from, stride, head);
        set_part(p, part, vf_from_half(head[0], 0), vf_from_half(head[0], 1));
        unpack_five_bits(from + 8, stride, head[1], p->codes + 8 * part);
    }
}

/* Signed bytes as the tile wants them. */
INLINE void unpack_bytes(const uint8_t *from, size_t stride, vint codes[4]) {
    vint words[4];
    vi_load_words(from, stride, words);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        codes[i] = vi_xor(words[i], EVERY_BYTE(BYTE_ZERO));
}

static void unpack_q8_0(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    for (size_t part = 0; part < parts; part++, from += 34) {
        set_part_with_zero(p, part, vf_from_half(word_at(from, stride, 0), 0), BYTE_ZERO);
        unpack_bytes(from + 2, stride, p->codes + 8 * part);
        unpack_bytes(from + 18, stride, p->codes + 8 * part + 4);
    }
}

static void unpack_iq4_nl(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    vint table = vi_xor(vi_table(tr_iq4_values), EVERY_BYTE(BYTE_ZERO));
    for (size_t part = 0; part < parts; part++, from += 18) {
        set_part_with_zero(p, part, vf_from_half(word_at(from, stride, 0), 0), BYTE_ZERO);
        unpack_indices(from + 2, stride, table, p->codes + 8 * part);
    }
}

static void unpack_mxfp4(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    vint table = vi_subtract_bytes(vi_table(tr_mxfp4_values), EVERY_BYTE(256 - 12));
    for (size_t part = 0; part < parts; part++, from += 17) {
        /* 2^(e - 128), or zero where that is too small for a normal float. */
        vint exponent = vi_add(lane_bits(word_at(from, stride, 0), 0, 8), vi_set((uint32_t)-1));
        set_part_with_zero(p, part, vf_from_bits(vi_left(vi_max(exponent, vi_set(0)), 23)), 12);
        unpack_indices(from + 1, stride, table, p->codes + 8 * part);
    }
}

/* ---- Blocks of 256 ---- */

/* The first 16 bytes of Q4_K and Q5_K: two factors, then eight scales and mins of 6 bits. */
INLINE void unpack_k_scales(const uint8_t *from, size_t stride, panel *restrict p) {
    vint w[4];
    vi_load_words(from, stride, w);
    vfloat factor = vf_from_half(w[0], 0);
    vfloat min_factor = vf_subtract(vf_set(0), vf_from_half(w[0], 1));
    vint scales[2] = {byte_bits(w[1], 0, 6, 0), vi_or(low_nibbles(w[3]), byte_bits(w[1], 6, 2, 4))};
    vint mins[2] = {byte_bits(w[2], 0, 6, 0), vi_or(high_nibbles(w[3]), byte_bits(w[2], 6, 2, 4))};
    UNROLLED_FOR (int i = 0; i < 8; i++) {
        set_scale(p, i, lane_bits(scales[i / 4], i % 4 * 8, 8), factor);
        p->mins[i] = vf_multiply(vf_from_int(lane_bits(mins[i / 4], i % 4 * 8, 8)), min_factor);
    }
}

static void unpack_q4_k(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    unpack_k_scales(from, stride, p);
    UNROLLED_FOR (int piece = 0; piece < 8; piece++) {
        vint w[4], *codes = p->codes + piece / 2 * 16 + piece % 2 * 4;
        vi_load_words(from + 16 + 16 * piece, stride, w);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            codes[i] = low_nibbles(w[i]);
            codes[8 + i] = high_nibbles(w[i]);
        }
    }
}

static void unpack_q5_k(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    unpack_k_scales(from, stride, p);
    ROLLED_FOR (int half = 0; half < 2; half++) {
        vint fifths[4];
        vi_load_words(from + 16 + 16 * half, stride, fifths);
        UNROLLED_FOR (int pair = 0; pair < 4; pair++) {
            vint w[4], *codes = p->codes + pair * 16 + half * 4;
            vi_load_words(from + 48 + 32 * pair + 16 * half, stride, w);
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                codes[i] = vi_or(low_nibbles(w[i]), byte_bits(fifths[i], 2 * pair, 1, 4));
                codes[8 + i] = vi_or(high_nibbles(w[i]), byte_bits(fifths[i], 2 * pair + 1, 1, 4));
            }
        }
    }
}

static void unpack_q6_k(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    ROLLED_FOR (int piece = 0; piece < 4; piece++) {
        vint tops[4];
        vi_load_words(from + 128 + 16 * piece, stride, tops);
        UNROLLED_FOR (int side = 0; side < 2; side++) {
            vint w[4], *codes = p->codes + piece / 2 * 32 + piece % 2 * 4 + side * 8;
            vi_load_words(from + piece / 2 * 64 + piece % 2 * 16 + side * 32, stride, w);
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                codes[i] = vi_or(low_nibbles(w[i]), byte_bits(tops[i], 2 * side, 2, 4));
                codes[16 + i] = vi_or(high_nibbles(w[i]), byte_bits(tops[i], 4 + 2 * side, 2, 4));
            }
        }
    }
    vint scales[4];
    vi_load_words(from + 192, stride, scales);
    vfloat factor = vf_from_half(word_at(from + 194, stride, 3), 1);
    UNROLLED_FOR (int i = 0; i < 16; i++)
        set_scale(p, i, signed_byte(scales[i / 4], i % 4), factor);
}

static void unpack_q2_k(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    vint s[4], factors = word_at(from + 68, stride, 3);
    vfloat factor = vf_from_half(factors, 0);
    vfloat min_factor = vf_subtract(vf_set(0), vf_from_half(factors, 1));
    vi_load_words(from, stride, s);
    UNROLLED_FOR (int i = 0; i < 16; i++) {
        set_scale(p, i, lane_bits(s[i / 4], i % 4 * 8, 4), factor);
        p->mins[i] = vf_multiply(vf_from_int(lane_bits(s[i / 4], i % 4 * 8 + 4, 4)), min_factor);
    }
    ROLLED_FOR (int piece = 0; piece < 4; piece++) {
        vint w[4], *codes = p->codes + piece / 2 * 32 + piece % 2 * 4;
        vi_load_words(from + 16 + 16 * piece, stride, w);
        UNROLLED_FOR (int i = 0; i < 16; i++)
            codes[i / 4 * 8 + i % 4] = byte_bits(w[i % 4], i / 4 * 2, 2, 0);
    }
}

static void unpack_q3_k(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    vint s[4];
    vi_load_words(from + 92, stride, s);
    vfloat factor = vf_from_half(word_at(from + 94, stride, 3), 1);
    UNROLLED_FOR (int four = 0; four < 4; four++) {
        vint scales =
            vi_or(byte_bits(s[1 + four % 2], four / 2 * 4, 4, 0), byte_bits(s[3], 2 * four, 2, 4));
        scales = vi_subtract_bytes(scales, EVERY_BYTE(32));
        UNROLLED_FOR (int i = 0; i < 4; i++)
            set_scale(p, 4 * four + i, signed_byte(scales, i), factor);
    }
    UNROLLED_FOR (int piece = 0; piece < 4; piece++) {
        vint w[4], thirds[4], *codes = p->codes + piece / 2 * 32 + piece % 2 * 4;
        vi_load_words(from + piece % 2 * 16, stride, thirds);
        vi_load_words(from + 32 + 16 * piece, stride, w);
        UNROLLED_FOR (int i = 0; i < 16; i++) {
            vint code = vi_or(byte_bits(w[i % 4], i / 4 * 2, 2, 0),
                              byte_bits(thirds[i % 4], piece / 2 * 4 + i / 4, 1, 2));
            codes[i / 4 * 8 + i % 4] = vi_add(code, EVERY_BYTE(32 - 4)); /* its zero is 4 */
        }
    }
}

INLINE void set_scale_with_zero(panel *p, int index, vint scale, vfloat factor, int zero) {
    set_scale(p, index, scale, factor);
    p->mins[index] = vf_multiply(vf_from_int(scale), vf_multiply(factor, vf_set((float)-zero)));
}

static void unpack_iq4_xs(const uint8_t *from, size_t stride, size_t parts, panel *restrict p) {
    (void)parts;
    vint head[4], table = vi_xor(vi_table(tr_iq4_values), EVERY_BYTE(BYTE_ZERO));
    vi_load_words(from, stride, head);
    vfloat factor = vf_from_half(head[0], 0);
    UNROLLED_FOR (int i = 0; i < 8; i++) {
        vint top = vi_and(vi_right(head[0], 12 + 2 * i), vi_set(0x30));
        vint scale = vi_add(vi_or(lane_bits(head[1], 4 * i, 4), top), vi_set((uint32_t)-32));
        set_scale_with_zero(p, i, scale, factor, BYTE_ZERO);
        unpack_indices(from + 8 + 16 * i, stride, table, p->codes + 8 * i);
    }
}
