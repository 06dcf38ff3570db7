/* Kernels for NEON with the dot product: Cortex-A55 and A75 on, Neoverse, and Apple's M1. */
#include "backend/cpu/kernels.h"

#if defined(__aarch64__) || defined(_M_ARM64)

#include "backend/cpu/simd/vector_neon.h"

#define TILE_TOKENS 6

#include "backend/cpu/simd/tile_dot.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_neon(tr_kernels *kernels) { install(kernels); }

#endif
