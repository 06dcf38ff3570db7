/* Kernels for AVX2 with FMA and F16C: Intel since Haswell, and every Zen. */
#include "backend/cpu/simd/vector_avx2.h"

#include "backend/cpu/simd/tile_madd.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_avx2(tr_kernels *kernels) { install(kernels); }
