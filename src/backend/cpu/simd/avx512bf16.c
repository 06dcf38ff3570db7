/* The AVX-512 kernels, with a BF16 dot product for BF16 weights: Intel since Sapphire Rapids, and
 * AMD since Zen 4. It rounds the inputs to 8 significant bits, so it is never the default. */
#include "backend/cpu/simd/vector_avx512.h"

#define TILE_ROWS 4
#define TILE_TOKENS 5
#define STEP ((size_t)2 * LANES)
#define SLAB 1024 /* columns between horizontal sums; a tile's inputs then stay in L1 */

typedef __m512bh vbfloat;

/* Both load `count` values, and zeros after them. */
INLINE vbfloat load_weights(const uint8_t *from, size_t count) {
    vbfloat weights = {0};
    memcpy(&weights, from, count * sizeof(uint16_t));
    return weights;
}

INLINE vbfloat load_inputs(const float *from, size_t count) {
    float padded[STEP];
    if (count < STEP)
        from = memcpy(memset(padded, 0, sizeof padded), from, count * sizeof *from);
    return _mm512_cvtne2ps_pbh(vf_load(from + LANES), vf_load(from));
}

INLINE void add_step(int tokens, const uint8_t *const *rows, const void *const *in, size_t at,
                     size_t count, vfloat (*sums)[TILE_ROWS]) {
    vbfloat weights[TILE_ROWS];
    UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++)
        weights[r] = load_weights(rows[r] + at * sizeof(uint16_t), count);
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        vbfloat x = load_inputs((const float *)in[t] + at, count);
        UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++)
            sums[t][r] = _mm512_dpbf16_ps(sums[t][r], weights[r], x);
    }
}

/* Adds the products of the columns from `first` to `end`: whole steps, or else less than one. */
INLINE void multiply_tile(int tokens, const tr_matmul_job *job, size_t row, size_t token,
                          size_t first, size_t end, bool whole) {
    const uint8_t *rows[TILE_ROWS];
    vfloat sums[TILE_TOKENS][TILE_ROWS];
    UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++) {
        rows[r] = job->weights + TR_MIN(row + (size_t)r, job->rows - 1) * job->row_bytes;
        UNROLLED_FOR (int t = 0; t < tokens; t++)
            sums[t][r] = vf_set(0);
    }
    const void *next =
        row + TILE_ROWS < job->rows ? rows[0] + TILE_ROWS * job->row_bytes : job->next;
    for (size_t at = first; at < end; at += STEP) {
        UNROLLED_FOR (size_t line = 0; line < TILE_ROWS; line++)
            prefetch(beyond(next, (TILE_ROWS * at / STEP + line) * CACHE_LINE));
        add_step(tokens, rows, job->inputs + token, at, whole ? STEP : end - at, sums);
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++)
            job->out[token + (size_t)t][row + (size_t)r] += vf_sum(sums[t][r]);
    }
}

static void matmul_bf16(const tr_matmul_job *job) {
    /* A few tokens stream whole rows. Many keep a slab of the weights in L2. */
    size_t band = job->tokens <= TILE_TOKENS ? TILE_ROWS : job->rows;
    size_t whole = job->columns / STEP * STEP;
    memset(job->out, 0, job->tokens * sizeof *job->out);
    for (size_t top = 0; top < job->rows; top += band) {
        for (size_t first = 0; first < whole; first += SLAB) {
            size_t end = TR_MIN(first + SLAB, whole);
            for (size_t token = 0; token < job->tokens;) {
                bool full = job->tokens - token >= TILE_TOKENS;
                for (size_t row = top; row < top + band; row += TILE_ROWS) {
                    if (full)
                        multiply_tile(TILE_TOKENS, job, row, token, first, end, true);
                    else
                        multiply_tile(1, job, row, token, first, end, true);
                }
                token += full ? TILE_TOKENS : 1;
            }
        }
    }
    for (size_t token = 0; whole < job->columns && token < job->tokens; token++)
        for (size_t row = 0; row < job->rows; row += TILE_ROWS)
            multiply_tile(1, job, row, token, whole, job->columns, false);
}

void tr_kernels_add_avx512bf16(tr_kernels *kernels) {
    tr_kernels_add_avx512(kernels);
    kernels->matmul[TR_BF16] = matmul_bf16;
}
