/* The platform on NVIDIA's cards. The others supply the same names. */
#pragma once

#define TR_ARCH __CUDA_ARCH__
#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* A kernel's body follows. It calls its one parameter `a`. */
#define KERNEL(name, threads, Arguments)                                                           \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const Arguments a)

DEVICE uint thread_index() {
    return threadIdx.x;
}

DEVICE uint block_index(int axis) {
    return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z;
}

DEVICE void sync_block() {
    __syncthreads();
}

/* All 32 lanes call it together. */
DEVICE float shuffle_xor(float value, uint lanes) {
    return __shfl_xor_sync(~0u, value, (int)lanes);
}

/* On shared memory. */
DEVICE uint atomic_add(uint *to, uint value) {
    return atomicAdd(to, value);
}

DEVICE uint count_bits(uint word) {
    return (uint)__popc(word);
}

DEVICE uint bits_of(float value) {
    return __float_as_uint(value);
}

DEVICE float float_of(uint bits) {
    return __uint_as_float(bits);
}

/* Of the low 16 bits. */
DEVICE float from_half(uint bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((ushort)bits));
    return value;
}

/* To nearest, ties to even. */
DEVICE uint to_half(float value) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

/* Ties to even; 0 for NaN. */
DEVICE int nearest(float value) {
    return __float2int_rn(value);
}

DEVICE float exponential(float value) {
    return __expf(value);
}

DEVICE float inverse_root(float value) {
    return rsqrtf(value);
}

/* `sum`, plus the products of four signed bytes. */
DEVICE int dot_bytes(uint a, uint b, int sum) {
    return __dp4a((int)a, (int)b, sum);
}

/* ---- mma.sync.aligned, row by column. Each adds to `c`. ---- */

DEVICE void mma_m8n8k16_s8(int &c0, int &c1, uint a, uint b) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c0), "+r"(c1)
        : "r"(a), "r"(b));
}

DEVICE void mma_m16n8k8_f16(float c[4], uint a0, uint a1, uint b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
}

#if TR_ARCH >= 800
DEVICE void mma_m16n8k16_s8(int c[4], uint a0, uint a1, uint b) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
}

DEVICE void mma_m16n8k32_s8(int c[4], const uint a[4], const uint b[2]) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

DEVICE void mma_m16n8k16_f16(float c[4], const uint a[4], const uint b[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif
