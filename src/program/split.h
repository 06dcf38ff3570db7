/* Splits a program between the CPU and a GPU.
 *
 * Each side gets a program of its own, with its own cache, in which values and weights keep their
 * numbers. The sides take turns. A leg ends by sending what the other side will need, and the next
 * begins by receiving it. */
#ifndef TR_PROGRAM_SPLIT_H
#define TR_PROGRAM_SPLIT_H

#include "base/arena.h"
#include "program/program.h"

typedef enum tr_side { TR_ON_CPU, TR_ON_GPU, TR_SIDES } tr_side;

/* The GPU has the layers from `first_layer` on, and what follows the last. But before
 * `first_expert_layer`, experts stay on the CPU. */
typedef struct tr_share {
    int32_t first_layer, first_expert_layer;
    bool streams; /* so the table of embeddings, of which a step needs little, stays behind */
} tr_share;

typedef struct tr_leg {
    tr_side side;
    size_t first_op, end_op; /* in that side's program */
} tr_leg;

typedef struct tr_split {
    tr_program sides[TR_SIDES]; /* not planned; a side with no work has no operations */
    tr_leg *legs;
    size_t leg_count;
} tr_split;

bool tr_program_split(const tr_program *whole, tr_share share, tr_arena *arena, tr_split *split,
                      tare_error *err);

#endif
