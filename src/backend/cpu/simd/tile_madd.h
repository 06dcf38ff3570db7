/* The tile for AVX2, which has no byte dot product.
 *
 * vpmaddubsw multiplies bytes and adds pairs into 16 bits. Widening each result would take a second
 * multiply, so results are summed in 16 bits for as long as they cannot overflow: a whole part of
 * 4-bit codes, or half a part of 5-bit ones. Two devices extend that to the rest:
 * - 6-bit codes start from an offset that centres them. The sum may wrap, but it ends in range.
 * - For 8-bit codes the input is split into two digits of 4 bits, each summed apart. */
#include "backend/cpu/simd/panel.h"

#ifndef TILE_TOKENS
#define TILE_TOKENS 4
#endif
#define HAS_SPLIT_INPUTS 1

/* The fastest multiply that the instruction set has, for measuring its limit. */
INLINE vint bare_product(vint sum, vint a, vint b) {
    return _mm256_add_epi16(b, _mm256_maddubs_epi16(a, sum));
}

INLINE tr_input_format format_of(form f) {
    return (f.by_part ? TR_INPUT_BY_PART : TR_INPUT_BY_BLOCK) | (f.bits == 8 ? TR_INPUT_SPLIT : 0);
}

INLINE bool needs_mins(form f) { return f.min_span != 0; }
INLINE void arrange_panel(panel *p, size_t parts, size_t tokens) {
    (void)p, (void)parts, (void)tokens;
}

INLINE int tile_tokens(form f) { return f.bits == 8 ? TILE_TOKENS / 2 : TILE_TOKENS; }

/* `scale` is a small signed integer, and `factor` is the same for the whole block. */
INLINE void set_scale(panel *p, int index, vint scale, vfloat factor) {
    vint twice = _mm256_setr_epi32(0x01000100, 0x05040504, 0x09080908, 0x0d0c0d0c, 0x01000100,
                                   0x05040504, 0x09080908, 0x0d0c0d0c);
    p->scales[index] = _mm256_shuffle_epi8(scale, twice);
    p->factor = factor;
}

/* Fills in the sums of one part, from its codes. */
INLINE void sum_part(tr_input_block *block, size_t part, float scale) {
    vint pairs = _mm256_maddubs_epi16(vi_set(0x01010101), vi_load(block->codes + part * TR_PART));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4e));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xb1));
    vint offsets = _mm256_mullo_epi16(pairs, _mm256_set1_epi16(-32));
    vint sums = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    int32_t first = _mm256_extract_epi32(sums, 0), second = _mm256_extract_epi32(sums, 4);
    block->offsets[2 * part] = _mm256_extract_epi32(offsets, 0);
    block->offsets[2 * part + 1] = _mm256_extract_epi32(offsets, 4);
    block->half_totals[2 * part] = scale * (float)first;
    block->half_totals[2 * part + 1] = scale * (float)second;
    block->totals[part] = scale * (float)(first + second);
}

/* code = low + 16 * high, with both from -8 to 8. */
INLINE void split_part(tr_input_block *block, size_t part) {
    int8_t *codes = block->codes + part * TR_PART;
    vint whole = vi_load(codes), nibble = vi_set(0x0f0f0f0f), eight = vi_set(0x08080808);
    vint low = vi_subtract_bytes(vi_xor(vi_and(whole, nibble), eight), eight);
    vint high = vi_subtract_bytes(vi_xor(vi_and(vi_right(whole, 4), nibble), eight), eight);
    vi_store(codes, low);
    vi_store(codes + TR_BLOCK, vi_subtract_bytes(high, _mm256_cmpgt_epi8(vi_set(0), low)));
}

/* Sums one run of weights, from `first`, for each token and group, and widens it by `widen`. */
INLINE void sum_run(form f, int tokens, const panel p[GROUPS], const tr_input_block *const *in,
                    size_t first, int run, const vint widen[GROUPS], vint (*sums)[GROUPS]) {
    const int digits = f.bits == 8 ? 2 : 1;
    vint narrow[TILE_TOKENS][GROUPS];
    UNROLLED_FOR (int step = 0; step < run / 4; step++) {
        UNROLLED_FOR (int s = 0; s < tokens * digits; s++) {
            const tr_input_block *block = in[s / digits];
            vint x = vi_set(load_word(block->codes + s % digits * TR_BLOCK + first + step * 4));
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                vint product = _mm256_maddubs_epi16(p[g].codes[first / 4 + step], x);
                if (step > 0)
                    product = _mm256_add_epi16(narrow[s][g], product);
                else if (!f.min_span)
                    product = _mm256_add_epi16(vi_set(block->offsets[first / 16]), product);
                narrow[s][g] = product;
            }
        }
    }
    UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
        vint sixteens = _mm256_slli_epi16(widen[g], 4);
        UNROLLED_FOR (int s = 0; s < tokens * digits; s++) {
            vint wide = _mm256_madd_epi16(narrow[s][g], s % digits ? sixteens : widen[g]);
            sums[s / digits][g] = vi_add(sums[s / digits][g], wide);
        }
    }
}

INLINE void clear_sums(int tokens, vint (*sums)[GROUPS]) {
    UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
        sums[i / GROUPS][i % GROUPS] = vi_set(0);
}

/* Adds the scaled products of one block to the outputs. */
INLINE void multiply_block(form f, int tokens, const panel p[GROUPS], size_t parts,
                           const tr_input_block *const *in, float *out) {
    const int run = f.bits == 5 ? 16 : f.scale_span;
    const size_t span = f.by_part ? TR_PART : TR_BLOCK;
    vint sums[TILE_TOKENS][GROUPS];
    ROLLED_FOR (size_t start = 0; start < parts * TR_PART; start += span) {
        clear_sums(tokens, sums);
        ROLLED_FOR (size_t first = start; first < start + span; first += (size_t)run) {
            vint widen[GROUPS];
            UNROLLED_FOR (int g = 0; g < GROUPS; g++)
                widen[g] =
                    f.by_part ? _mm256_set1_epi16(1) : p[g].scales[first / (size_t)f.scale_span];
            sum_run(f, tokens, p, in, first, run, widen, sums);
        }
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                float *to = out + t * TR_JOB_ROWS + g * LANES;
                vfloat factor =
                    f.by_part ? vf_from_bits(p[g].scales[start / TR_PART]) : p[g].factor;
                vfloat scale = vf_multiply(factor, vf_set(in[t]->scales[start / TR_PART]));
                vf_store(to, vf_multiply_add(vf_from_int(sums[t][g]), scale, vf_load(to)));
            }
        }
    }
}
