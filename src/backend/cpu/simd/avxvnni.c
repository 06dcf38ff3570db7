/* Kernels for AVX2 with AVX-VNNI: Intel's desktop processors since Alder Lake. */
#include "backend/cpu/simd/vector_avx2.h"

/* The integer sums fill the registers, and the float totals live in L1: a load and a store for
 * every eight dot products. A smaller tile would have too few sums to hide their latency. */
#define TILE_TOKENS 6

INLINE vint vi_dot(vint sum, vint weights, vint inputs) {
    return _mm256_dpbusd_avx_epi32(sum, weights, inputs);
}

INLINE vint vi_dot_word(vint sum, vint weights, const int8_t *sixteen, int word) {
    return vi_dot(sum, weights, vi_set(load_word(sixteen + 4 * word)));
}

#include "backend/cpu/simd/tile_dot.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_avxvnni(tr_kernels *kernels) { install(kernels); }
