/* The tensor cores' products. Where each element lies is from NVIDIA's "Parallel Thread Execution
 * ISA", in the sections "Matrix Fragments for mma.m8n8k16", "m16n8k8", "m16n8k16" and "m16n8k32".
 *
 * The manual numbers a lane's elements from the low end of its first register, and gives each one's
 * row and column from that number `i`, the lane's group `g`, and its place in the group `t`. */
#include "base/half.h"
#include "emulator.h"

#define COLUMNS 8
#define MAX_ROWS 16
#define MAX_DEPTH 32

typedef struct place {
    unsigned row, column;
} place;

static const struct {
    unsigned rows, depth;
} sizes[] = {[M8N8K16_S8] = {8, 16},
             [M16N8K16_S8] = {16, 16},
             [M16N8K32_S8] = {16, 32},
             [M16N8K8_F16] = {16, 8},
             [M16N8K16_F16] = {16, 16}};

static inline place place_in_a(mma_shape shape, unsigned g, unsigned t, unsigned i) {
    switch (shape) {
    case M8N8K16_S8: return (place){g, t * 4 + i};
    case M16N8K16_S8: return (place){i < 4 ? g : g + 8, t * 4 + (i & 3)};
    case M16N8K32_S8:
        return (place){i < 4 || (i >= 8 && i < 12) ? g : g + 8, t * 4 + (i & 3) + (i < 8 ? 0 : 16)};
    case M16N8K8_F16: return (place){i < 2 ? g : g + 8, t * 2 + (i & 1)};
    default:
        return (place){i < 2 || (i >= 4 && i < 6) ? g : g + 8, t * 2 + (i & 1) + (i < 4 ? 0 : 8)};
    }
}

static inline place place_in_b(mma_shape shape, unsigned g, unsigned t, unsigned i) {
    switch (shape) {
    case M8N8K16_S8:
    case M16N8K16_S8: return (place){t * 4 + i, g};
    case M16N8K32_S8: return (place){t * 4 + (i & 3) + (i < 4 ? 0 : 16), g};
    case M16N8K8_F16: return (place){t * 2 + i, g};
    default: return (place){t * 2 + (i & 1) + (i < 2 ? 0 : 8), g};
    }
}

static inline place place_in_c(unsigned g, unsigned t, unsigned i) {
    return (place){i < 2 ? g : g + 8, t * 2 + (i & 1)};
}

static inline bool is_whole(mma_shape shape) {
    return shape <= M16N8K32_S8;
}

static inline float element(mma_shape shape, const uint32_t *registers, unsigned i) {
    return is_whole(shape) ? (float)(int8_t)(registers[i / 4] >> i % 4 * 8)
                           : tr_half_to_float((uint16_t)(registers[i / 2] >> i % 2 * 16));
}

/* Floats hold a sum of 32 products of bytes exactly. A card rounds the sums of halves otherwise. */
__attribute__((always_inline)) static inline void multiply(mma_shape shape,
                                                           mma_fragments *const lanes[]) {
    unsigned rows = sizes[shape].rows, depth = sizes[shape].depth;
    float a[MAX_ROWS][MAX_DEPTH] = {0}, b[MAX_DEPTH][COLUMNS] = {0}, sums[MAX_ROWS][COLUMNS] = {0};
    for (unsigned lane = 0; lane < WARP_LANES; lane++) {
#pragma GCC unroll 16
        for (unsigned i = 0; i < rows * depth / WARP_LANES; i++) {
            place at = place_in_a(shape, lane / 4, lane % 4, i);
            a[at.row][at.column] = element(shape, lanes[lane]->a, i);
        }
#pragma GCC unroll 8
        for (unsigned i = 0; i < depth * COLUMNS / WARP_LANES; i++) {
            place at = place_in_b(shape, lane / 4, lane % 4, i);
            b[at.row][at.column] = element(shape, lanes[lane]->b, i);
        }
    }
    for (unsigned k = 0; k < depth; k++)
        for (unsigned row = 0; row < rows; row++)
            for (unsigned column = 0; column < COLUMNS; column++)
                sums[row][column] += a[row][k] * b[k][column];
    for (unsigned lane = 0; lane < WARP_LANES; lane++) {
        for (unsigned i = 0; i < rows * COLUMNS / WARP_LANES; i++) {
            place at = place_in_c(lane / 4, lane % 4, i);
            if (is_whole(shape))
                lanes[lane]->c.whole[i] += (int32_t)sums[at.row][at.column];
            else
                lanes[lane]->c.real[i] += sums[at.row][at.column];
        }
    }
}

/* Most of a tiled product's time is spent here, so each shape has its own loops. */
void mma_of_warp(mma_shape shape, mma_fragments *const lanes[WARP_LANES]) {
    switch (shape) {
    case M8N8K16_S8: multiply(M8N8K16_S8, lanes); break;
    case M16N8K16_S8: multiply(M16N8K16_S8, lanes); break;
    case M16N8K32_S8: multiply(M16N8K32_S8, lanes); break;
    case M16N8K8_F16: multiply(M16N8K8_F16, lanes); break;
    case M16N8K16_F16: multiply(M16N8K16_F16, lanes); break;
    }
}
