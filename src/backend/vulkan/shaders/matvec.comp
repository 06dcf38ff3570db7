/* A matrix times a few rows, which is bound by reading the weights. A team takes four rows of them
 * at once, its lanes striding along the groups. With a gate and an up, it takes two rows of each. */
#version 460
#extension GL_EXT_spirv_intrinsics : enable
#include "common.glsl"

layout(local_size_x = 128) in;
layout(constant_id = 9) const uint TOKENS = 1;
layout(constant_id = 10) const uint MATRICES = 1;

#include "product.glsl"
#include "team.glsl"

const uint BUNDLE_ROWS = 4 / MATRICES, BUNDLES = TR_MATVEC_ROWS / 4;

void add_group(inout vec4 sums[TOKENS], uint expert, uint first, uint index) {
    uint rows[TOKENS];
    UNROLLED for (uint t = 0; t < TOKENS; t++)
        rows[t] = input_row(min(PLACE.y * TOKENS + t, tokens - 1));
#ifdef BYTES
    Inputs inputs[TOKENS];
    UNROLLED for (uint t = 0; t < TOKENS; t++)
        inputs[t] = inputs_at(rows[t], index);
#endif
    UNROLLED for (uint r = 0; r < 4; r++) {
        Words matrix = weights;
        if (r >= BUNDLE_ROWS)
            matrix = ups;
        uint row_at = row_start(expert, first + r % BUNDLE_ROWS);
#ifdef BYTES
        Group w = group_at(matrix, row_at, index, table);
        UNROLLED for (uint t = 0; t < TOKENS; t++)
            sums[t][r] += multiply(w, inputs[t]);
#else
        vec4 w[8];
        floats_at(matrix, row_at, index, table, w);
        UNROLLED for (uint t = 0; t < TOKENS; t++)
            UNROLLED for (uint i = 0; i < 8; i++)
                sums[t][r] += dot(w[i], Vectors(x).at[(rows[t] * groups + index) * 8 + i]);
#endif
    }
}

void main() {
    uint expert = 0;
    if (HAS(TR_OF_EXPERTS)) {
        expert = visits.at[2 * PLACE.y] - first_expert;
        if (expert >= piece_experts)
            return;
    }
    Team team = my_team();
    for (uint bundle = team.index; bundle < BUNDLES; bundle += team.count) {
        uint first = (PLACE.x * BUNDLES + bundle) * BUNDLE_ROWS;
        vec4 sums[TOKENS];
        UNROLLED for (uint t = 0; t < TOKENS; t++)
            sums[t] = vec4(0);
        for (uint index = team.lane; index < groups; index += team.size)
            add_group(sums, expert, first, index);

        UNROLLED for (uint t = 0; t < TOKENS; t++) {
            vec4 sum = team_sum(sums[t]);
            if (MATRICES == 2)
                sum.xy = vec2(silu(sum.x), silu(sum.y)) * sum.zw;
            uint visit = PLACE.y * TOKENS + t;
            for (uint r = team.lane; r < BUNDLE_ROWS; r += team.size)
                if (visit < tokens && first + r < piece_rows)
                    finish(visit, first + r, sum[r]);
        }
    }
}
