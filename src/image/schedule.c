#include "image/schedule.h"

#include <math.h>

#define TRAINING_STEPS 1000

/* Either is even before it is shifted. One ends on the lowest level of training, and the other a
 * whole step above zero. */
float tr_schedule_level(tr_schedule s, int32_t step) {
    if (step == 0 || step >= s.steps)
        return step < s.steps ? 1 : 0;
    double even = s.kind == TARE_SCHEDULE_DISCRETE
                      ? 1 - (1 - 1.0 / TRAINING_STEPS) * step / (s.steps - 1)
                      : 1 - (double)step / s.steps;
    return (float)(s.shift * even / (1 + (s.shift - 1.0) * even));
}

/* Both round the steps up, and the discrete one also where they are whole. The reference works in
 * doubles, so it needs the decimal that the float stands for: 0.6f of 50 steps is more than 30. */
int32_t tr_schedule_first_step(tr_schedule s, float strength) {
    double decimal = round(strength * 1e6) / 1e6, taken = s.steps * decimal;
    int32_t first = s.kind == TARE_SCHEDULE_DISCRETE
                        ? s.steps - 1 - (int32_t)((float)s.steps * strength)
                        : (int32_t)(s.steps - taken);
    return TR_MAX(TR_MIN(first, s.steps - 1), 0);
}
