/* Multiplies panels with a byte dot product. The including file defines TILE_TOKENS and:
 * - vi_dot, which adds the four products of each lane to a sum;
 * - vi_dot_word, which does so with one of four words of inputs in every lane. */
#include "backend/cpu/simd/panel.h"

#define HAS_NARROW_SUMS 0

/* The fastest multiply that the instruction set has, for measuring its limit. */
INLINE vint bare_product(vint sum, vint a, vint b) { return vi_dot(sum, a, b); }

INLINE tr_input_format format_of(form f) {
    return f.by_part ? TR_INPUT_BY_PART : TR_INPUT_BY_BLOCK;
}

/* What the sum of a span starts from. */
INLINE vint start_of(form f, const tr_input_block *in, size_t span) {
    if (needs_mins(f) || (f.bits == 8 && BYTE_ZERO == 0))
        return vi_set(0);
    if (f.scale_span == TR_PART)
        return vi_set((uint32_t)in->byte_offsets[span]);
    vint offset = vi_set((uint32_t)in->offsets[span]);
    return f.bits == 8 ? vi_left(offset, 2) : offset;
}

/* `scale` is a small signed integer, and `factor` is the same for the whole block. */
INLINE void set_scale(panel *p, int index, vint scale, vfloat factor) {
    p->scales[index] = vf_bits(vf_multiply(vf_from_int(scale), factor));
}

/* Fills in the sums of one part, from its codes. */
INLINE void sum_part(tr_input_format format, tr_input_block *block, size_t part, float scale) {
    (void)format;
    int32_t halves[2];
    UNROLLED_FOR (size_t half = 0; half < 2; half++) {
        halves[half] = sum_sixteen_bytes(block->codes + part * TR_PART + half * 16);
        block->offsets[2 * part + half] = -32 * halves[half];
        block->half_totals[2 * part + half] = scale * (float)halves[half];
    }
    block->byte_offsets[part] = -128 * (halves[0] + halves[1]);
    block->totals[part] = scale * (float)(halves[0] + halves[1]);
}

INLINE void add_total(form f, const tr_input_block *in, vfloat total, float *to) {
    vf_store(to, vf_multiply_add(total, vf_set(f.by_part ? 1 : in->scales[0]), vf_load(to)));
}

/* Adds the scaled products of one block to the outputs. */
INLINE void multiply_by_dots(form f, int tokens, const panel p[GROUPS], size_t parts,
                             const tr_input_block *const *in, float *out) {
    const int steps = f.scale_span / 4;
    vfloat totals[TILE_TOKENS][GROUPS];
    UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
        totals[i / GROUPS][i % GROUPS] = vf_set(0);

    ROLLED_FOR (size_t span = 0; span < parts * TR_PART / (size_t)f.scale_span; span++) {
        vint sums[TILE_TOKENS][GROUPS];
        UNROLLED_FOR (int step = 0; step < steps; step++) {
            UNROLLED_FOR (int t = 0; t < tokens; t++) {
                const int8_t *sixteen = in[t]->codes + span * (size_t)f.scale_span + step / 4 * 16;
                UNROLLED_FOR (int g = 0; g < GROUPS; g++)
                    sums[t][g] = vi_dot_word(step ? sums[t][g] : start_of(f, in[t], span),
                                             p[g].codes[span * steps + step], sixteen, step % 4);
            }
        }
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                vfloat scale = vf_from_bits(p[g].scales[span]);
                if (f.by_part)
                    scale = vf_multiply(scale, vf_set(in[t]->scales[span]));
                totals[t][g] = vf_multiply_add(vf_from_int(sums[t][g]), scale, totals[t][g]);
            }
        }
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int g = 0; g < GROUPS; g++)
            add_total(f, in[t], totals[t][g], out + t * TR_JOB_ROWS + g * LANES);
    }
}

/* ---- One token, multiplied as it is unpacked ---- */

/* Gives the sums of a half part, in up to four vectors. */
INLINE void sum_sixteen(form f, const vint codes[4], const tr_input_block *in, size_t half,
                        vint *sums) {
    (void)f;
    vint sum = vi_set(0);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        sum = vi_dot_word(sum, codes[i], in->codes + 16 * half, i);
    sums[0] = sum;
}

/* As multiply_by_dots, for a panel that holds those sums in place of its codes. */
INLINE vfloat finish_block(form f, const panel *p, size_t parts, const tr_input_block *in,
                           vfloat total) {
    const size_t size = (size_t)f.scale_span;
    vfloat block_total = vf_set(0);
    UNROLLED_FOR (size_t span = 0; span < TR_BLOCK / 16; span++) {
        if (span * size >= parts * TR_PART)
            break;
        const vint *sums = p->codes + span * size / 4;
        vint sum = vi_add(start_of(f, in, span), size == 16 ? sums[0] : vi_add(sums[0], sums[4]));
        vfloat scale = vf_from_bits(p->scales[span]);
        if (f.by_part)
            scale = vf_multiply(scale, vf_set(in->scales[span]));
        block_total = vf_multiply_add(vf_from_int(sum), scale, block_total);
    }
    return vf_multiply_add(block_total, vf_set(f.by_part ? 1 : in->scales[0]), total);
}
