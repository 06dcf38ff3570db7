/* A thread gives one column's mean, and its squared deviations, over one run of rows. */
#version 460
#include "common.glsl"

layout(local_size_x = TR_PICTURE_THREADS) in;

ARGUMENTS {
    uvec3 origin;
    uint row_count, width;
    OPERANDS WritablePairs result;
    Floats x;
};

void main() {
    uint column = PLACE.x * TR_PICTURE_THREADS + THREAD, first = PLACE.y * TR_MOMENT_ROWS;
    if (column >= width)
        return;
    uint end = min(first + TR_MOMENT_ROWS, row_count);
    float mean = 0, squares = 0;
    for (uint row = first; row < end; row++)
        mean += x.at[row * width + column];
    mean /= end - first;
    for (uint row = first; row < end; row++) {
        float deviation = x.at[row * width + column] - mean;
        squares += deviation * deviation;
    }
    result.at[PLACE.y * width + column] = floatBitsToUint(vec2(mean, squares));
}
