/* Small mistakes, planted in a back end to show that the suite notices them. */
#ifndef TESTS_BACKEND_SUITE_MISTAKES_H
#define TESTS_BACKEND_SUITE_MISTAKES_H

#include "backend/backend.h"

typedef struct mistake {
    const char *name;
    const char *pattern; /* every case that it matches must fail */

    /* One of these changes what the back end is given. */
    void (*in_op)(tr_op *op);
    void (*in_weights)(const tr_weight_info *weight, uint8_t *data);
    void (*in_row)(tr_row *row);
} mistake;

/* The list ends with a mistake that has no name. */
const mistake *all_mistakes(void);

/* A back end that makes the mistake, and is otherwise `honest`. There is one at a time, and it
 * takes one program at a time. */
const tr_backend *mistaken_backend(const tr_backend *honest, const mistake *made);

#endif
