/* Merges the shares that attention left for one head of one row. */
#version 460
#include "common.glsl"

layout(local_size_x = 128) in; /* the most fours that a head has */

ARGUMENTS {
    uvec3 origin;
    uint flags, row_count, heads, size, splits;
    OPERANDS WritableFloats result;
    Vectors shares;
    WritableQuads bytes;
};

#include "bytes.glsl"

shared vec4 merged[gl_WorkGroupSize.x];
shared vec2 softmaxes[gl_WorkGroupSize.x]; /* by split: its largest score, and its weight */

void main() {
    uint fours = divide_up(size, 4), head = PLACE.y * heads + PLACE.x;
    uint start = head * (fours + 1), stride = row_count * heads * (fours + 1);
    if (THREAD < splits)
        softmaxes[THREAD] = shares.at[start + THREAD * stride + fours].xy;
    barrier();
    if (THREAD < fours) {
        float largest = LEAST, weight = 0;
        for (uint split = 0; split < splits; split++)
            largest = max(largest, softmaxes[split].x);
        vec4 sum = vec4(0);
        for (uint split = 0; split < splits; split++) {
            float fade = exp(max(softmaxes[split].x - largest, -100));
            weight += fade * softmaxes[split].y;
            sum += fade * shares.at[start + split * stride + THREAD];
        }
        merged[THREAD] = sum / weight;
    }
    barrier();
    for (uint i = THREAD; i < size; i += gl_WorkGroupSize.x)
        result.at[head * size + i] = merged[i / 4][i % 4];

    uint groups = size / TR_GROUP;
    if (HAS(TR_ALSO_AS_BYTES) && THREAD < groups) {
        vec4 values[8];
        UNROLLED
        for (uint i = 0; i < 8; i++)
            values[i] = merged[THREAD * 8 + i];
        put_as_bytes(bytes, PLACE.y, heads * groups, PLACE.x * groups + THREAD, values);
    }
}
