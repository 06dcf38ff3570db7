/* Kernels for NEON with i8mm: Cortex-A510 and A710 on, Neoverse V1 and N2 on, and Apple's M2. */
#include "backend/cpu/kernels.h"

#if defined(__aarch64__) || defined(_M_ARM64)

#include "backend/cpu/simd/vector_neon.h"

#define TILE_TOKENS 6

#include "backend/cpu/simd/tile_i8mm.h"

#include "backend/cpu/simd/install.h"

void tr_kernels_add_i8mm(tr_kernels *kernels) { install(kernels); }

#endif
