/* Kernels for AVX-512 with VNNI: Intel since Cascade Lake and Ice Lake, and AMD since Zen 4. */
#include "backend/cpu/simd/vector_avx512.h"

#define TILE_TOKENS 6

INLINE vint vi_dot(vint sum, vint weights, vint inputs) {
    return _mm512_dpbusd_epi32(sum, weights, inputs);
}

INLINE vint vi_dot_word(vint sum, vint weights, const int8_t *sixteen, int word) {
    return vi_dot(sum, weights, vi_set(load_word(sixteen + 4 * word)));
}

#include "backend/cpu/simd/tile_dot.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_avx512(tr_kernels *kernels) { install(kernels); }
