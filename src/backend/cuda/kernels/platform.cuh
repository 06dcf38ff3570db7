/* All that the kernels need of their compiler and their card. They include no other header, so that
 * nvcc, clang for AMD and a test's emulator can each build them.
 *
 * A warp is 32 lanes here, also where the hardware's wave holds two of them. TR_ARCH is NVIDIA's
 * number, such as 750; 0 means that there are no matrix instructions. */
#pragma once

typedef unsigned int uint;
typedef unsigned char byte;
typedef unsigned short ushort;

#if defined(TR_PLATFORM_HEADER)
#include TR_PLATFORM_HEADER
#elif defined(__HIP__)
#include "platform_amd.cuh"
#else
#include "platform_nvidia.cuh"
#endif
