/* Lists the visits to one expert, after their count. Their order changes no result. */
#version 460
#include "common.glsl"

layout(local_size_x = 256) in;

ARGUMENTS {
    uvec3 origin;
    uint row_count, used;
    OPERANDS WritableWords lists;
    Pairs choices;
};

shared uint count;

void main() {
    uint start = PLACE.x * (row_count + 1);
    if (THREAD == 0)
        count = 0;
    barrier();
    for (uint visit = THREAD; visit < row_count * used; visit += gl_WorkGroupSize.x)
        if (choices.at[visit].x == PLACE.x)
            lists.at[start + 1 + atomicAdd(count, 1)] = visit;
    barrier();
    if (THREAD == 0)
        lists.at[start] = count;
}
