/* The operations in which a thread makes one value, from the same column of its inputs. */
#version 460
#include "common.glsl"

layout(local_size_x = TR_EACH_WIDTH) in;

ARGUMENTS {
    uvec3 origin;
    uint flags, mode, width;
    uint count;   /* inject: the width of `other`; mix: the experts used */
    uint part_at; /* where its part of the deep embeddings, or of the factors, starts */
    float factor;
    OPERANDS WritableFloats result;
    Floats x, other;
    Words guide; /* the picks, the rows, the choices or the factors */
};

float modulate(float value, uint column) {
    float f = Floats(guide).at[part_at + column];
    if (mode == TR_EACH_AFFINE)
        return value * f + Floats(guide).at[part_at + width + column];
    return value * (mode == TR_EACH_BY_TANH ? 1 - 2 / (1 + exp(min(2 * f, 80))) : 1 + f);
}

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
    else if (mode == TR_EACH_SCALE)
        value *= factor;
    else if (mode == TR_EACH_SILU)
        value = silu(value);
    else if (mode >= TR_EACH_BY_ONE_MORE)
        value = modulate(value, column);
    if (HAS(TR_PLUS_OTHER))
        value += other.at[at];
    else if (HAS(TR_TIMES_OTHER))
        value *= other.at[at];
    result.at[at] = value;
}
