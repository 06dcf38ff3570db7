/* The compiled kernels. The build writes the file that holds them. */
#ifndef TR_BACKEND_VULKAN_SPIRV_H
#define TR_BACKEND_VULKAN_SPIRV_H

#include "backend/gpu/gpu.h"

typedef struct tr_spirv {
    const uint32_t *words;
    size_t bytes; /* 0 for a kernel that the compiler at hand could not build */
} tr_spirv;

tr_spirv tr_spirv_of(tr_kernel kernel);

#endif
