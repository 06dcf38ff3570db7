/* The operations in which a thread makes one value: add, join, pick, inject, and mixing experts. */
#version 460
#include "common.glsl"

layout(local_size_x = TR_EACH_WIDTH) in;

ARGUMENTS {
    uvec3 origin;
    uint flags, mode, width;
    uint count;   /* inject: the width of `other`; mix: the experts used */
    uint part_at; /* inject: where its part of `other` starts */
    OPERANDS WritableFloats result;
    Floats x, other;
    Words guide; /* the picks, the rows or the choices */
};

void main() {
    uint row = PLACE.y, column = PLACE.x * TR_EACH_WIDTH + THREAD, at = row * width + column;
    if (column >= width)
        return;
    float value = 0;
    if (mode == TR_EACH_MIX) {
        for (uint visit = row * count; visit < (row + 1) * count; visit++)
            value += uintBitsToFloat(guide.at[2 * visit + 1]) * x.at[visit * width + column];
    } else {
        value = x.at[mode == TR_EACH_PICK ? guide.at[row] * width + column : at];
    }
    if (mode == TR_EACH_INJECT && Rows(guide).at[row].token == ROW_DEEP)
        value += other.at[row * count + part_at + column];
    if (HAS(TR_PLUS_OTHER))
        value += other.at[at];
    result.at[at] = value;
}
