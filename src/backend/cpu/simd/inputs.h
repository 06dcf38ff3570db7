/* Rounds a token's values to 8 bits, for quantised weights. */
#include "base/half.h"

/* The size that code 127 stands for. */
INLINE float full_size(tr_input_format format, const float *values, size_t count) {
#if HAS_NARROW_SUMS
    if (format & TR_INPUT_BOUNDED)
        return bounding_size(values);
#endif
    (void)format;
    vint magnitudes = vi_set(0);
    for (size_t at = 0; at < count; at += LANES)
        magnitudes = vi_max(magnitudes, vi_and(vi_load(values + at), vi_set(0x7fffffff)));
    return tr_float_from_bits(vi_largest(magnitudes));
}

INLINE void round_block(tr_input_format format, const float *values, size_t size,
                        tr_input_block *block) {
#if HAS_NARROW_SUMS
    if (format == TR_INPUT_GRADED) {
        for (size_t part = 0; part < size / TR_PART; part++)
            grade_part(values + part * TR_PART, block, part);
        return;
    }
#endif
    enum { STORE = 4 * LANES }; /* vi_store_bytes takes this many values */
    size_t span = format & TR_INPUT_BY_PART ? TR_PART : TR_BLOCK;
    float inverses[TR_PARTS];
    for (size_t start = 0; start < size; start += span) {
        float largest = full_size(format, values + start, span);
        float scale = largest / 127, inverse = largest > 0x1p-100f ? 127 / largest : 0;
        for (size_t part = start / TR_PART; part < (start + span) / TR_PART; part++) {
            block->scales[part] = scale;
            inverses[part] = inverse;
        }
    }
    for (size_t start = 0; start < size; start += STORE) {
        vint codes[4];
        UNROLLED_FOR (size_t i = 0; i < 4; i++) {
            size_t at =
                STORE > TR_PART ? TR_MIN(start + i * LANES, size - LANES) : start + i * LANES;
            codes[i] = vf_round(vf_multiply(vf_load(values + at), vf_set(inverses[at / TR_PART])));
        }
        vi_store_bytes(block->codes + start, codes);
    }
}

static void quantise(tr_input_format format, const float *values, size_t count, void *out) {
    tr_input_block *block = out;
    for (size_t first = 0; first < count; first += TR_BLOCK, block++) {
        size_t size = TR_MIN(count - first, TR_BLOCK);
        round_block(format, values + first, size, block);
        for (size_t part = 0; part < size / TR_PART; part++)
            sum_part(format, block, part, block->scales[part]);
    }
}
