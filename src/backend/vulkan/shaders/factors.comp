/* Merges the moments of one group, and with TR_PLUS_OTHER those of the earlier bands, into what a
 * tr_grouping describes. */
#version 460
#include "common.glsl"

layout(local_size_x = TR_PICTURE_THREADS) in;

ARGUMENTS {
    uvec3 origin;
    uint flags, row_count, width;
    uint columns; /* of a group */
    float epsilon, share;
    OPERANDS WritableFloats result;
    Pairs moments;
    Floats earlier, gains, bias;
};

#include "team.glsl"

/* The mean of the group's values, or if `squared` of their squared deviations from `centre`. */
float average(float centre, bool squared) {
    float sum = 0;
    for (uint i = THREAD; i < divide_up(row_count, TR_MOMENT_ROWS) * columns;
         i += TR_PICTURE_THREADS) {
        uint run = i / columns;
        vec2 part = uintBitsToFloat(moments.at[run * width + PLACE.x * columns + i % columns]);
        float rows = min(row_count - run * TR_MOMENT_ROWS, TR_MOMENT_ROWS), apart = part.x - centre;
        sum += squared ? part.y + rows * apart * apart : rows * apart;
    }
    return workgroup_sum(sum) / (float(row_count) * columns);
}

void main() {
    float mean = uintBitsToFloat(moments.at[PLACE.x * columns].x);
    mean += average(mean, false);
    float variance = average(mean, true);
    uint at = 2 * (width + PLACE.x);
    if (HAS(TR_PLUS_OTHER)) {
        float apart = mean - earlier.at[at];
        mean = earlier.at[at] + share * apart;
        variance = share * variance + (1 - share) * (earlier.at[at + 1] + share * apart * apart);
    }
    if (THREAD < 2)
        result.at[at + THREAD] = THREAD == 0 ? mean : variance;
    for (uint i = PLACE.x * columns + THREAD; i < (PLACE.x + 1) * columns;
         i += TR_PICTURE_THREADS) {
        float scale = gains.at[i] * inversesqrt(variance + epsilon);
        result.at[i] = scale;
        result.at[width + i] = bias.at[i] - mean * scale;
    }
}
