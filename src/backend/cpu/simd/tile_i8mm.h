/* The tile for Arm's smmla, which multiplies eight bytes of two tokens by eight bytes of two rows.
 * Its four sums are the first token's two rows, and then the second's.
 *
 * A job of one token has no pair, and takes dot products. Integer sums are exact and both ways
 * scale them in the same order, so they agree to the bit. */
#include "backend/cpu/simd/dots.h"

#define TOKEN_PAIRS (TILE_TOKENS / 2)
#define ROW_PAIRS (2 * GROUPS)

/* Turns each two vectors of codes into eight bytes of rows 0 and 1, and eight of rows 2 and 3.
 * Tiles share out a job's tokens evenly, so only a job of one token has a tile of one. */
INLINE void arrange_panel(panel *p, size_t parts, size_t tokens) {
    for (size_t part = 0; tokens > 1 && part < parts; part++) {
        UNROLLED_FOR (size_t i = 0; i < TR_PART / 4; i += 2) {
            vint *codes = p->codes + part * TR_PART / 4 + i, first = codes[0], second = codes[1];
            codes[0] = vzip1q_s32(first, second);
            codes[1] = vzip2q_s32(first, second);
        }
    }
}

/* The low (0) or high (1) half of `a`, and then that of `b`. */
INLINE vint join_halves(vint a, vint b, int half) {
    int64x2_t x = vreinterpretq_s64_s32(a), y = vreinterpretq_s64_s32(b);
    return vreinterpretq_s32_s64(half ? vzip2q_s64(x, y) : vzip1q_s64(x, y));
}

/* Adds the scaled products of one span, for two tokens and every pair of rows. */
INLINE void add_span(form f, const panel p[GROUPS], const tr_input_block *a,
                     const tr_input_block *b, size_t span, vfloat totals[ROW_PAIRS]) {
    const size_t first = span * (size_t)f.scale_span;
    vint sums[ROW_PAIRS], start = join_halves(start_of(f, a, span), start_of(f, b, span), 0);
    UNROLLED_FOR (int step = 0; step < f.scale_span / 8; step++) {
        size_t at = first + step / 2 * 16;
        vint x = join_halves(vi_load(a->codes + at), vi_load(b->codes + at), step % 2);
        UNROLLED_FOR (int r = 0; r < ROW_PAIRS; r++) {
            vint weights = p[r / 2].codes[first / 4 + 2 * step + r % 2];
            sums[r] = vmmlaq_s32(step ? sums[r] : start, as_bytes(x), as_bytes(weights));
        }
    }
    UNROLLED_FOR (int r = 0; r < ROW_PAIRS; r++) {
        vint of_rows = p[r / 2].scales[span];
        vfloat scale = vf_from_bits(join_halves(of_rows, of_rows, r % 2));
        if (f.by_part)
            scale = vf_multiply(
                scale, vcombine_f32(vdup_n_f32(a->scales[span]), vdup_n_f32(b->scales[span])));
        totals[r] = vf_multiply_add(vf_from_int(sums[r]), scale, totals[r]);
    }
}

INLINE void multiply_block(form f, int tokens, const panel p[GROUPS], size_t parts,
                           const tr_input_block *const *in, float *out) {
    if (tokens == 1) {
        multiply_by_dots(f, 1, p, parts, in, out);
        return;
    }
    vfloat totals[TOKEN_PAIRS][ROW_PAIRS];
    UNROLLED_FOR (int i = 0; i < TOKEN_PAIRS * ROW_PAIRS; i++)
        totals[i / ROW_PAIRS][i % ROW_PAIRS] = vf_set(0);

    ROLLED_FOR (size_t span = 0; span < parts * TR_PART / (size_t)f.scale_span; span++) {
        UNROLLED_FOR (int t = 0; t < tokens; t += 2) /* an odd token pairs with itself */
            add_span(f, p, in[t], in[t + 1 < tokens ? t + 1 : t], span, totals[t / 2]);
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
            const vfloat *pairs = totals[t / 2] + 2 * g;
            vint total = join_halves(vf_bits(pairs[0]), vf_bits(pairs[1]), t % 2);
            add_total(f, in[t], vf_from_bits(total), out + t * TR_JOB_ROWS + g * LANES);
        }
    }
}
