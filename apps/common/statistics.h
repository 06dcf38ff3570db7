/* The running mean and spread of a series, by Welford's method. */
#ifndef TARE_APPS_COMMON_STATISTICS_H
#define TARE_APPS_COMMON_STATISTICS_H

#include <math.h>

#include "base/common.h"

/* Starts zeroed. */
typedef struct series {
    size_t count;
    double mean;
    double squares; /* of the distances from the mean, summed */
    double most;
} series;

static inline void series_add(series *s, double value) {
    double step = value - s->mean;
    s->most = s->count ? fmax(s->most, value) : value;
    s->mean += step / (double)++s->count;
    s->squares += step * (value - s->mean);
}

static inline double series_deviation(const series *s) {
    return s->count > 1 ? sqrt(s->squares / (double)(s->count - 1)) : 0;
}

/* The standard error of the mean. */
static inline double series_error(const series *s) {
    return s->count > 1 ? series_deviation(s) / sqrt((double)s->count) : 0;
}

#endif
