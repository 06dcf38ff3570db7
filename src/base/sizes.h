/* Arithmetic on sizes. The CPU's kernels take minutes to compile, so they include this and not
 * common.h, which would rebuild them at every change to tare.h. */
#ifndef TR_BASE_SIZES_H
#define TR_BASE_SIZES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TR_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TR_KIB ((size_t)1 << 10)
#define TR_MIB ((size_t)1 << 20)

/* These evaluate an argument twice. */
#define TR_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TR_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline size_t tr_divide_up(size_t value, size_t unit) {
    return value / unit + (value % unit != 0);
}

static inline size_t tr_round_up(size_t value, size_t unit) {
    return tr_divide_up(value, unit) * unit;
}

/* Stops at zero. */
static inline uint64_t tr_less(uint64_t from, uint64_t amount) {
    return from > amount ? from - amount : 0;
}

/* Saturates, so that an overflow fails the limit check or the allocation that follows. */
static inline uint64_t tr_multiply(uint64_t a, uint64_t b) {
    return b && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

#endif
