/* The tile for AVX2, which has no byte dot product.
 *
 * vpmaddubsw multiplies bytes and adds pairs into 16 bits. Widening each result would take a second
 * multiply, so results are summed in 16 bits for as long as they cannot overflow: a whole part of
 * 4-bit codes, or half a part of 5-bit ones. Three devices extend that to the rest:
 * - 6-bit codes start from an offset that centres them. The sum may wrap, but it ends in range.
 * - Coarse 8-bit codes do too, and the input's scale is widened where a sum might not end in range.
 *   That adds little to the error of a 4-bit weight, and nothing where an outlier sets the scale.
 * - For Q8_0 it would add too much, so the input is split into two digits, each summed apart. */
#include "backend/cpu/simd/panel.h"

#define TILE_TOKENS 6
#define HAS_NARROW_SUMS 1

/* The fastest multiply that the instruction set has, for measuring its limit. */
INLINE vint bare_product(vint sum, vint a, vint b) {
    (void)b;
    return _mm256_maddubs_epi16(a, sum);
}

INLINE int digits_of(form f) { return f.bits == 8 && !f.coarse ? 2 : 1; }

INLINE tr_input_format format_of(form f) {
    return (f.by_part ? TR_INPUT_BY_PART : TR_INPUT_BY_BLOCK) |
           (f.coarse            ? TR_INPUT_BOUNDED
            : digits_of(f) == 2 ? TR_INPUT_SPLIT
                                : 0);
}

INLINE bool needs_mins(form f) { return f.min_span && !f.coarse; }
INLINE void arrange_panel(panel *p, size_t parts, size_t tokens) {
    (void)p, (void)parts, (void)tokens;
}

INLINE int tile_tokens(form f) { return TILE_TOKENS / digits_of(f); }

/* `scale` is a small signed integer, and `factor` is the same for the whole block. */
INLINE void set_scale(panel *p, int index, vint scale, vfloat factor) {
    vint twice = _mm256_setr_epi32(0x01000100, 0x05040504, 0x09080908, 0x0d0c0d0c, 0x01000100,
                                   0x05040504, 0x09080908, 0x0d0c0d0c);
    p->scales[index] = _mm256_shuffle_epi8(scale, twice);
    p->factor = factor;
}

/* The bits of the sizes that a bounded input's scale must cover, for sixteen values. */
INLINE vint bounding_sizes(const float *values) {
    vfloat size_bits = vf_from_bits(vi_set(0x7fffffff)), pairs = vf_set(0), eights = vf_set(0);
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        vfloat v = vf_load(values + half * LANES);
        pairs = vf_max(pairs, _mm256_and_ps(vf_add(v, _mm256_permute_ps(v, 0xb1)), size_bits));
        eights = vf_add(eights, _mm256_and_ps(v, size_bits));
    }
    eights = vf_add(eights, _mm256_permute2f128_ps(eights, eights, 1));
    eights = vf_add(eights, _mm256_permute_ps(eights, 0xb1));
    return vi_max(vf_bits(vf_multiply(pairs, vf_set(TR_PAIR_SHARE))),
                  vf_bits(vf_multiply(eights, vf_set(TR_EIGHT_SHARE))));
}

/* Fills in the sums of one part, from its codes. */
INLINE void sum_part(tr_input_format format, tr_input_block *block, size_t part, float scale) {
    vint pairs = _mm256_maddubs_epi16(vi_set(0x01010101), vi_load(block->codes + part * TR_PART));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4e));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xb1));
    vint offsets =
        _mm256_mullo_epi16(pairs, _mm256_set1_epi16(format & TR_INPUT_BOUNDED ? -BYTE_ZERO : -32));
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

/* How many weights are summed in 16 bits. */
INLINE size_t run_of(form f) { return f.bits == 5 || f.coarse ? 16 : (size_t)f.scale_span; }

/* What a narrow sum starts from. */
INLINE vint start_of(form f, const tr_input_block *in, size_t first) {
    return vi_set(needs_mins(f) ? 0 : (uint32_t)in->offsets[first / 16]);
}

INLINE vint four_inputs(const tr_input_block *in, int digit, size_t first) {
    return vi_set(load_word(in->codes + digit * TR_BLOCK + first));
}

/* Adds a narrow sum to a wide one, times the run's scale if that is an integer. */
INLINE vint widen(form f, const panel *p, size_t first, int digit, vint narrow, vint wide) {
    vint scale = f.by_part ? _mm256_set1_epi16(1) : p->scales[first / (size_t)f.scale_span];
    return vi_add(wide, _mm256_madd_epi16(narrow, digit ? _mm256_slli_epi16(scale, 4) : scale));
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
    const int digits = digits_of(f);
    vint narrow[TILE_TOKENS][GROUPS]; /* by token and digit */
    UNROLLED_FOR (size_t at = 0; at < run_of(f); at += 4) {
        UNROLLED_FOR (int s = 0; s < tokens * digits; s++) {
            vint inputs = four_inputs(in[s / digits], s % digits, first + at), products[GROUPS];
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                products[g] = _mm256_maddubs_epi16(p[g].codes[first / 4 + at / 4], inputs);
                IN_ORDER(products[g]);
            }
            UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
                vint sum = at ? narrow[s][g] : start_of(f, in[s / digits], first);
                narrow[s][g] = _mm256_add_epi16(sum, products[g]);
                IN_ORDER(narrow[s][g]);
            }
        }
    }
    UNROLLED_FOR (int g = 0; g < GROUPS; g++) {
        UNROLLED_FOR (int s = 0; s < tokens * digits; s++)
            wide[s / digits][g] =
                widen(f, &p[g], first, s % digits, narrow[s][g], wide[s / digits][g]);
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
    UNROLLED_FOR (int digit = 0; digit < digits_of(f); digit++) {
        vint sum = start_of(f, in, 16 * half);
        UNROLLED_FOR (size_t i = 0; i < 4; i++)
            sum = _mm256_add_epi16(
                sum, _mm256_maddubs_epi16(codes[i], four_inputs(in, digit, 16 * half + 4 * i)));
        sums[digit] = sum;
    }
}

/* As multiply_block, for a panel that holds those sums in place of its codes. */
INLINE vfloat finish_block(form f, const panel *p, size_t parts, const tr_input_block *in,
                           vfloat total) {
    vint wide = vi_set(0);
    UNROLLED_FOR (size_t first = 0; first < TR_BLOCK; first += run_of(f)) {
        if (first >= parts * TR_PART)
            break;
        UNROLLED_FOR (int digit = 0; digit < digits_of(f); digit++) {
            const vint *sums = p->codes + first / 4 + digit;
            vint narrow = run_of(f) == 16 ? sums[0] : _mm256_add_epi16(sums[0], sums[4]);
            wide = widen(f, p, first, digit, narrow, wide);
        }
        if ((first + run_of(f)) % (f.by_part ? TR_PART : TR_BLOCK) == 0) {
            total = add_wide(f, p, in, first / TR_PART, wide, total);
            wide = vi_set(0);
        }
    }
    return total;
}
