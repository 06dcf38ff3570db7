/* Group norms, and unfolding for a convolution. */
#pragma once

#include "common.cuh"

using Moment = Vector<float, 2>; /* a mean, and the sum of the squared deviations from it */

struct Moments {
    uint origin[3], row_count, width, spare[11];
    Moment *result;
    const float *x;
};

NAMED_KERNEL(moments, moments, Moments) {
    uint column = PLACE(0) * TR_PICTURE_THREADS + thread_index(), first = PLACE(1) * TR_MOMENT_ROWS;
    if (column >= a.width)
        return;
    uint end = least(first + TR_MOMENT_ROWS, a.row_count);
    float mean = 0, squares = 0;
    for (uint row = first; row < end; row++)
        mean += a.x[row * a.width + column];
    mean /= (float)(end - first);
    for (uint row = first; row < end; row++) {
        float deviation = a.x[row * a.width + column] - mean;
        squares += deviation * deviation;
    }
    a.result[PLACE(1) * a.width + column] = {{mean, squares}};
}

struct Factors {
    uint origin[3], flags, row_count, width, columns;
    float epsilon, share;
    uint spare[7];
    float *result;
    const Moment *moments;
    const float *earlier, *gains, *bias;
};

/* The mean of the group's values, or if `squared` of their squared deviations from `centre`. */
DEVICE float average(const Factors &a, float centre, bool squared) {
    uint parts = divide_up(a.row_count, TR_MOMENT_ROWS) * a.columns;
    float sum = 0;
    for (uint i = thread_index(); i < parts; i += TR_PICTURE_THREADS) {
        uint run = i / a.columns;
        Moment part = a.moments[run * a.width + PLACE(0) * a.columns + i % a.columns];
        float rows = (float)least<uint>(a.row_count - run * TR_MOMENT_ROWS, TR_MOMENT_ROWS);
        float apart = part[0] - centre;
        sum += squared ? part[1] + rows * apart * apart : rows * apart;
    }
    return across_block<Sum, TR_PICTURE_THREADS>(sum) / ((float)a.row_count * (float)a.columns);
}

NAMED_KERNEL(factors, factors, Factors) {
    uint first = PLACE(0) * a.columns, at = 2 * (a.width + PLACE(0));
    float mean = a.moments[first][0];
    mean += average(a, mean, false);
    float variance = average(a, mean, true);
    if (HAS(TR_PLUS_OTHER)) {
        float apart = mean - a.earlier[at];
        mean = a.earlier[at] + a.share * apart;
        variance =
            a.share * variance + (1 - a.share) * (a.earlier[at + 1] + a.share * apart * apart);
    }
    if (thread_index() < 2)
        a.result[at + thread_index()] = thread_index() == 0 ? mean : variance;
    for (uint i = first + thread_index(); i < first + a.columns; i += TR_PICTURE_THREADS) {
        float scale = a.gains[i] * inverse_root(variance + a.epsilon);
        a.result[i] = scale;
        a.result[a.width + i] = a.bias[i] - mean * scale;
    }
}

struct Unfold {
    uint origin[3], flags, channels, first, count, result_width, source_width, top, doubles, halves;
    uint ends[3], spare;
    float *result;
    const float *first_band, *second_band, *third_band, *factors;
};

DEVICE float tap(const Unfold &a, uint y, uint x, uint channel) {
    uint pixel = y * a.source_width + x;
    if (x >= a.source_width || y >= a.ends[2] / a.source_width)
        return 0;
    float value = pixel < a.ends[0]   ? a.first_band[pixel * a.channels + channel]
                  : pixel < a.ends[1] ? a.second_band[(pixel - a.ends[0]) * a.channels + channel]
                                      : a.third_band[(pixel - a.ends[1]) * a.channels + channel];
    if (!HAS(TR_WITH_NORM))
        return value;
    value = value * a.factors[channel] + a.factors[a.channels + channel];
    return gate(value, value);
}

NAMED_KERNEL(unfold, unfold, Unfold) {
    uint at = PLACE(0) * TR_PICTURE_THREADS + thread_index(), pixel = a.first + at / a.channels;
    if (at >= a.count * a.channels)
        return;
    uint y = a.top + (pixel / a.result_width << a.halves);
    uint x = (pixel % a.result_width << a.halves) + a.halves - 1;
    for (uint i = 0; i < 9; i++)
        a.result[9 * at + i] =
            tap(a, (y + i / 3) >> a.doubles, (x + i % 3) >> a.doubles, at % a.channels);
}
