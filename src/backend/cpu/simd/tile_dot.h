/* The tile for instruction sets with a byte dot product. The including file defines vi_dot, which
 * adds the four products of each lane to a sum, and TILE_TOKENS. */
#include "backend/cpu/simd/panel.h"

#define HAS_SPLIT_INPUTS 0

/* The fastest multiply that the instruction set has, for measuring its limit. */
INLINE vint bare_product(vint sum, vint a, vint b) { return vi_dot(sum, a, b); }

INLINE tr_input_format format_of(form f) {
    return f.by_part ? TR_INPUT_BY_PART : TR_INPUT_BY_BLOCK;
}

INLINE int tile_tokens(form f) {
    (void)f;
    return TILE_TOKENS;
}

/* `scale` is a small signed integer, and `factor` is the same for the whole block. */
INLINE void set_scale(panel *p, int index, vint scale, vfloat factor) {
    p->scales[index] = vf_bits(vf_multiply(vf_from_int(scale), factor));
}

/* Fills in the sums of one part, from its codes. */
INLINE void sum_part(tr_input_block *block, size_t part, float scale) {
    int32_t halves[2];
    UNROLLED_FOR (size_t half = 0; half < 2; half++) {
        halves[half] = sum_sixteen_bytes(block->codes + part * TR_PART + half * 16);
        block->offsets[2 * part + half] = -32 * halves[half];
        block->half_totals[2 * part + half] = scale * (float)halves[half];
    }
    block->totals[part] = scale * (float)(halves[0] + halves[1]);
}

/* Adds the scaled products of one block to the outputs. */
INLINE void multiply_block(form f, int tokens, const panel p[GROUPS], size_t parts,
                           const tr_input_block *const *in, float *out) {
    vfloat totals[TILE_TOKENS][GROUPS];
    UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
        totals[i / GROUPS][i % GROUPS] = vf_set(0);

    ROLLED_FOR (size_t first = 0; first < parts * TR_PART; first += (size_t)f.scale_span) {
        vint sums[TILE_TOKENS][GROUPS];
        UNROLLED_FOR (int step = 0; step < f.scale_span / 4; step++) {
            UNROLLED_FOR (int t = 0; t < tokens; t++) {
                vint x = vi_set(load_word(in[t]->codes + first + step * 4));
                vint start = vi_set(f.min_span ? 0 : (uint32_t)in[t]->offsets[first / 16]);
                UNROLLED_FOR (int g = 0; g < GROUPS; g++)
                    sums[t][g] = vi_dot(step ? sums[t][g] : start, p[g].codes[first / 4 + step], x);
            }
        }
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                vfloat scale = vf_from_bits(p[g].scales[first / (size_t)f.scale_span]);
                if (f.by_part)
                    scale = vf_multiply(scale, vf_set(in[t]->scales[first / TR_PART]));
                totals[t][g] = vf_multiply_add(vf_from_int(sums[t][g]), scale, totals[t][g]);
            }
        }
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        vfloat scale = vf_set(f.by_part ? 1 : in[t]->scales[0]);
        UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
            float *to = out + t * TR_JOB_ROWS + g * LANES;
            vf_store(to, vf_multiply_add(totals[t][g], scale, vf_load(to)));
        }
    }
}
