/* The noise levels of flow matching. A latent at level s is (1 - s) * picture + s * noise. */
#ifndef TR_IMAGE_SCHEDULE_H
#define TR_IMAGE_SCHEDULE_H

#include "base/common.h"

typedef struct tr_schedule {
    tare_schedule kind;
    int32_t steps;
    float shift; /* above 1, it spends more of the steps at high levels */
} tr_schedule;

/* Before a step, counted from 0. It is 1 before the first and 0 after the last. */
float tr_schedule_level(tr_schedule schedule, int32_t step);

/* Where a picture that is given joins, for a strength above 0. At least one step is left. */
int32_t tr_schedule_first_step(tr_schedule schedule, float strength);

#endif
