/* Hands out consecutive pieces of some memory. With no `start` it only adds up their sizes, so that
 * one function serves the plan and the run. */
#ifndef TR_BACKEND_CARVER_H
#define TR_BACKEND_CARVER_H

#include "base/common.h"

typedef struct tr_carver {
    uint8_t *start;
    size_t used;
} tr_carver;

static inline void *tr_carve(tr_carver *carver, size_t count, size_t size) {
    void *piece = carver->start ? carver->start + carver->used : NULL;
    carver->used += tr_round_up(count * size, 64);
    return piece;
}

#endif
