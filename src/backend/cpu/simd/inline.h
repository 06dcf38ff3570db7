/* The shared kernels are templates: constant arguments and unrolled loops turn their arrays into
 * registers. */
#ifndef TR_BACKEND_CPU_SIMD_INLINE_H
#define TR_BACKEND_CPU_SIMD_INLINE_H

#include <string.h>

#include "backend/cpu/kernels.h"

#if defined(_MSC_VER)
#define INLINE static __forceinline
#define UNROLLED_FOR for
#define ROLLED_FOR for
#elif !defined(__OPTIMIZE__) ||                                                                    \
    defined(TARE_SANITIZED) /* instrumented, they take minutes to compile */
#define INLINE static inline __attribute__((unused))
#define UNROLLED_FOR for
#define ROLLED_FOR for
#elif defined(__clang__) /* given a count, it would unroll before the constants are known */
#pragma clang diagnostic ignored "-Wpass-failed"
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#define ROLLED_FOR _Pragma("clang loop unroll(disable)") for
#else
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED_FOR _Pragma("GCC unroll 64") for
#define ROLLED_FOR _Pragma("GCC unroll 1") for
#endif

/* Makes the compiler compute a vector here and now. Left alone, GCC and Clang both reorder a tile's
 * sums so that all its products are alive at once, and spill them. It emits no instruction. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && defined(__AVX2__)
#define IN_ORDER(vector) __asm__ volatile("" : "+v"(vector))
#else
#define IN_ORDER(vector) ((void)0)
#endif

/* Hides where a value came from, so that the compiler derives others from it. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define OPAQUE(value) __asm__("" : "+r"(value))
#else
#define OPAQUE(value) ((void)0)
#endif

#define CACHE_LINE 64

INLINE uint32_t load_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

/* A hint may point past its object, so it is computed as an integer. */
INLINE const void *beyond(const void *start, size_t bytes) {
    return (const void *)((uintptr_t)start + bytes); /* NOLINT(performance-no-int-to-ptr) */
}

#endif
