/* A row's cosines and sines. A GPU's own are promised only to 2^-11, and only up to pi. */
#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

ARGUMENTS {
    uvec3 origin;
    uint pairs;
    float magnitude;
    OPERANDS WritableFloats result;
    Rows rows;
    Floats constants; /* the frequencies, then each pair's axis */
};

const uvec2 TURNS_PER_RADIAN = uvec2(0x9391054a, 0x28be60db); /* times 2^64, the low word first */

/* What an angle from 1/2 up to 2^32 has beyond whole turns, times 2^32. */
uint turn_of(float angle) {
    uint bits = floatBitsToUint(angle), mantissa = bits << 8 | 0x80000000;
    uint low, carried, middle, high, carry;
    umulExtended(mantissa, TURNS_PER_RADIAN.x, carried, low);
    umulExtended(mantissa, TURNS_PER_RADIAN.y, high, middle);
    middle = uaddCarry(middle, carried, carry);
    uint shift = (bits >> 23) - 126; /* the angle is the mantissa times 2^(shift - 32) */
    return shift >= 32 ? middle : high + carry << shift | middle >> 1 >> (31 - shift);
}

vec2 cosine_and_sine(float angle) {
    uint quarter = 0;
    if (angle >= 0.5) {
        uint turn = turn_of(angle);
        quarter = turn + 0x20000000 >> 30;
        angle = float(int(turn - (quarter << 30))) * 1.4629180793e-9; /* 2 pi / 2^32 */
    }
    float s = angle * angle;
    vec2 both = vec2(1 - s / 2 * (1 - s / 12 * (1 - s / 30 * (1 - s / 56))),
                     angle * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72)))));
    both = quarter % 2 == 1 ? vec2(-both.y, both.x) : both;
    return quarter >= 2 ? -both : both;
}

void main() {
    uint row = PLACE.x;
    for (uint i = THREAD; i < pairs; i += gl_WorkGroupSize.x) {
        precise float angle =
            float(rows.at[row].position[int(constants.at[pairs + i])]) * constants.at[i];
        vec2 both = cosine_and_sine(angle) * magnitude;
        result.at[2 * row * pairs + i] = both.x;
        result.at[(2 * row + 1) * pairs + i] = both.y;
    }
}
