/* What the products share: their arguments, who is multiplied, and what becomes of a sum. */
#pragma once

#include "weights.cuh"

struct Product {
    uint origin[3];
    uint flags, groups, row_bytes;
    uint first_row, piece_rows;
    uint result_width, tokens;
    uint used;
    uint first_expert, piece_experts, expert_bytes;
    uint type, spare;
    float *result;
    const byte *weights, *ups;
    const uint *table;
    const Quad *x;
    const float *other, *bias;
    const uint *visits;
};

DEVICE uint input_row(const Product &a, uint visit) {
    return HAS(TR_OF_EXPERTS) && !HAS(TR_INPUT_BY_VISIT) ? visit / a.used : visit;
}

/* A row past the piece stands for its last, so that no load needs a branch. */
DEVICE uint row_start(const Product &a, uint expert, uint row) {
    return expert * a.expert_bytes + least(row, a.piece_rows - 1) * a.row_bytes;
}

/* By Abramowitz and Stegun's 7.1.26, which gives erf within 1.5e-7. */
DEVICE float gelu(float value) {
    float z = most(value, -value) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
    float tail =
        t *
        (0.254829592f +
         t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)))) *
        0.5f * exponential(-z * z);
    return value * (value < 0 ? tail : 1 - tail);
}

DEVICE void finish(const Product &a, uint visit, uint row, float sum) {
    uint column = a.first_row + row, at = visit * a.result_width + column;
    sum += HAS(TR_WITH_BIAS) ? a.bias[column] : 0;
    if (HAS(TR_WITH_SILU | TR_WITH_GELU_TANH))
        sum = gate(sum, HAS(TR_WITH_SILU) ? sum : 1.5957691f * sum * (1 + 0.044715f * sum * sum));
    else if (HAS(TR_WITH_GELU))
        sum = gelu(sum);
    a.result[at] = HAS(TR_PLUS_OTHER)    ? sum + a.other[at]
                   : HAS(TR_TIMES_OTHER) ? sum * a.other[at]
                                         : sum;
}

/* A group of inputs, as TR_AS_BYTES has it. */
struct Inputs {
    Quad codes[2];
    Four scales; /* the unit, then each half's sum */
};

DEVICE Inputs inputs_at(const Product &a, uint row, uint index) {
    const Quad *at = a.x + row * 3 * a.groups + index;
    return {{at[0], at[a.groups]}, *(const Four *)(at + 2 * a.groups)};
}
