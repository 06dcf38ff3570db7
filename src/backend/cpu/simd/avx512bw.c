/* Kernels for AVX-512 without VNNI: Intel's Skylake servers. */
#include "backend/cpu/simd/vector_avx512.h"

#include "backend/cpu/simd/tile_madd.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_avx512bw(tr_kernels *kernels) { install(kernels); }
