/* The tile for x86 without a byte dot product.
 *
 * vpmaddubsw multiplies bytes and adds pairs into 16 bits. Widening each result would take a second
 * multiply, so results are summed in 16 bits for as long as they cannot overflow: a whole part of
 * 4-bit codes, or half a part of 5-bit ones. Three devices extend that to the rest:
 * - 6-bit codes start from an offset that centres them. The sum may wrap, but it ends in range.
 * - 8-bit codes do too, and the input's scale is widened where a sum might not end in range. In
 *   blocks of 256 such codes stand for 4 bits or fewer, and that adds little to their error.
 * - Blocks of 32 include Q8_0, to which it would add too much. But their scales are floats, which
 *   leaves the widening multiply free to give each eight inputs a scale of their own. */
#include "backend/cpu/simd/narrow_inputs.h"
#include "backend/cpu/simd/panel.h"

#define TILE_TOKENS 6
#define HAS_NARROW_SUMS 1

/* The fastest multiply that the instruction set has, for measuring its limit. */
INLINE vint bare_product(vint sum, vint a, vint b) {
    (void)b;
    return vi_dot_bytes(a, sum);
}

INLINE tr_input_format format_of(form f) {
    return (f.by_part ? TR_INPUT_BY_PART : TR_INPUT_BY_BLOCK) |
           (f.bits == 8 ? TR_INPUT_BOUNDED : 0);
}

INLINE void arrange_panel(panel *p, size_t parts, size_t tokens) {
    (void)p, (void)parts, (void)tokens;
}

/* `scale` is a small signed integer, and `factor` is the same for the whole block. */
INLINE void set_scale(panel *p, int index, vint scale, vfloat factor) {
    static const uint8_t twice[16] = {0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13};
    p->scales[index] = vi_shuffle_bytes(scale, vi_table(twice));
    p->factor = factor;
}

/* How many weights are summed in 16 bits. */
INLINE size_t run_of(form f) { return f.bits == 4 ? (size_t)f.scale_span : 16; }

/* What a narrow sum starts from. */
INLINE vint start_of(form f, const tr_input_block *in, size_t first) {
    return vi_set(needs_mins(f) ? 0 : (uint32_t)in->offsets[first / 16]);
}

INLINE vint four_inputs(const tr_input_block *in, size_t first) {
    return vi_set(load_word(in->codes + first));
}

/* Adds a narrow sum to a wide one, times whichever integers scale the run. */
INLINE vint widen(form f, const panel *p, const tr_input_block *in, size_t first, vint narrow,
                  vint wide) {
    vint scale = !f.by_part    ? p->scales[first / (size_t)f.scale_span]
                 : f.bits == 8 ? vi_set(load_word(in->grades[first / 16]))
                               : vi_set(0x00010001);
    return vi_add(wide, vi_dot_shorts(narrow, scale));
}

/* Adds the wide sum of a part, or of a block, to a total. */
INLINE vfloat add_wide(form f, const panel *p, const tr_input_block *in, size_t part, vint wide,
                       vfloat total) {
    vfloat factor = f.by_part ? vf_from_bits(p->scales[part]) : p->factor;
    return vf_multiply_add(vf_from_int(wide), vf_multiply(factor, vf_set(in->scales[part])), total);
}

/* ---- Several tokens ---- */

INLINE void add_run(form f, int tokens, const panel p[GROUPS], const tr_input_block *const *in,
                    size_t first, vint (*wide)[GROUPS]) {
    vint narrow[TILE_TOKENS][GROUPS];
    UNROLLED_FOR (size_t at = 0; at < run_of(f); at += 4) {
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            vint inputs = four_inputs(in[t], first + at), products[GROUPS];
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                products[g] = vi_dot_bytes(p[g].codes[first / 4 + at / 4], inputs);
                IN_ORDER(products[g]);
            }
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                vint sum = at ? narrow[t][g] : start_of(f, in[t], first);
                narrow[t][g] = vi_add_shorts(sum, products[g]);
                IN_ORDER(narrow[t][g]);
            }
        }
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int g = 0; g < GROUPS; g++)
            wide[t][g] = widen(f, &p[g], in[t], first, narrow[t][g], wide[t][g]);
    }
}

/* Adds the scaled products of one block to the outputs. */
INLINE void multiply_block(form f, int tokens, const panel p[GROUPS], size_t parts,
                           const tr_input_block *const *in, float *out) {
    const size_t span = f.by_part ? TR_PART : TR_BLOCK;
    ROLLED_FOR (size_t start = 0; start < parts * TR_PART; start += span) {
        vint wide[TILE_TOKENS][GROUPS];
        UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
            wide[i / GROUPS][i % GROUPS] = vi_set(0);
        ROLLED_FOR (size_t at = 0; at < span; at += run_of(f))
            add_run(f, tokens, p, in, start + at, wide);
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                float *to = out + t * TR_JOB_ROWS + g * LANES;
                vf_store(to, add_wide(f, &p[g], in[t], start / TR_PART, wide[t][g], vf_load(to)));
            }
        }
    }
}

/* ---- One token, multiplied as it is unpacked ---- */

/* Gives the sums of a half part, in up to four vectors. */
INLINE void sum_sixteen(form f, const vint codes[4], const tr_input_block *in, size_t half,
                        vint *sums) {
    vint sum = start_of(f, in, 16 * half);
    UNROLLED_FOR (size_t i = 0; i < 4; i++)
        sum = vi_add_shorts(sum, vi_dot_bytes(codes[i], four_inputs(in, 16 * half + 4 * i)));
    sums[0] = sum;
}

/* As multiply_block, for a panel that holds those sums in place of its codes. */
INLINE vfloat finish_block(form f, const panel *p, size_t parts, const tr_input_block *in,
                           vfloat total) {
    vint wide = vi_set(0);
    UNROLLED_FOR (size_t first = 0; first < TR_BLOCK; first += run_of(f)) {
        if (first >= parts * TR_PART)
            break;
        const vint *sums = p->codes + first / 4;
        vint narrow = run_of(f) == 16 ? sums[0] : vi_add_shorts(sums[0], sums[4]);
        wide = widen(f, p, in, first, narrow, wide);
        if ((first + run_of(f)) % (f.by_part ? TR_PART : TR_BLOCK) == 0) {
            total = add_wide(f, p, in, first / TR_PART, wide, total);
            wide = vi_set(0);
        }
    }
    return total;
}
