/* The tiled product on a GPU's matrix units: 16-bit floats in, 32-bit sums. The four subgroups
 * divide the tile in half each way. With TR_SPLIT_INPUT, a token takes two columns of it. */
#version 460
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

layout(constant_id = 1) const uint M = 16;
layout(constant_id = 2) const uint N = 16;
layout(constant_id = 3) const uint K = 16;
layout(local_size_x_id = 4) in;

#include "product.glsl"

#define RowMatrix coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define TokenMatrix coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumMatrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const uint DOWN = TR_COOPERATIVE_ROWS / 2, ACROSS = TR_COOPERATIVE_TOKENS / 2; /* of a subgroup */
const uint TILE_ROWS = TR_COOPERATIVE_ROWS * M, TILE_COLUMNS = TR_COOPERATIVE_TOKENS * N;
const uint STRIDE = 5; /* quads: a group, and one that spreads the rows over the banks */

shared uvec4 row_halves[TILE_ROWS * STRIDE], token_halves[TILE_COLUMNS * STRIDE];
shared uint column_starts[TILE_COLUMNS]; /* in x */
shared float finished[TR_COOPERATIVE_SUBGROUPS * M * N];

void load_group(uint index) {
    for (uint row = THREAD; row < TILE_ROWS; row += gl_WorkGroupSize.x) {
        uint row_at = row_start(PLACE.z, PLACE.x * TILE_ROWS + row);
        vec4 w[8];
        floats_at(weights, row_at, index, table, w);
        UNROLLED
        for (uint i = 0; i < 4; i++)
            row_halves[row * STRIDE + i] =
                TYPE == F16 ? Quads(weights).at[row_at / 16 + index * 4 + i]
                            : uvec4(packHalf2x16(w[2 * i].xy), packHalf2x16(w[2 * i].zw),
                                    packHalf2x16(w[2 * i + 1].xy), packHalf2x16(w[2 * i + 1].zw));
    }
    for (uint i = THREAD; i < TILE_COLUMNS * 4; i += gl_WorkGroupSize.x)
        token_halves[i / 4 * STRIDE + i % 4] = x.at[column_starts[i / 4] + index * 4 + i % 4];
}

/* A matrix's layout in registers is unknown, so it goes through shared memory. */
void finish_matrix(uint first_row, uint first_column, uint parts, uint visitors) {
    uint base = gl_SubgroupID * M * N;
    for (uint i = gl_SubgroupInvocationID; i < M * N / parts; i += gl_SubgroupSize) {
        uint row = PLACE.x * TILE_ROWS + first_row + i % M, column = i / M * parts;
        uint index = (PLACE.y * TILE_COLUMNS + first_column + column) / parts;
        float sum = 0;
        for (uint part = column; part < column + parts; part++)
            sum += finished[base + part * M + i % M] *
                   uintBitsToFloat(x.at[column_starts[first_column + part] + 4 * groups].x);
        if (index < visitors && row < piece_rows)
            finish(visitor(index), row, sum);
    }
}

void main() {
    uint parts = HAS(TR_SPLIT_INPUT) ? 2 : 1, visitors = visitor_count();
    if (PLACE.y * TILE_COLUMNS / parts >= visitors)
        return;
    for (uint i = THREAD; i < TILE_COLUMNS; i += gl_WorkGroupSize.x) {
        uint row = input_row(visitor(min((PLACE.y * TILE_COLUMNS + i) / parts, visitors - 1)));
        column_starts[i] = (row * parts + i % parts) * (4 * groups + 1);
    }
    uint my_row = gl_SubgroupID % 2 * DOWN * M, my_column = gl_SubgroupID / 2 * ACROSS * N;
    SumMatrix sums[DOWN * ACROSS];
    UNROLLED
    for (uint i = 0; i < DOWN * ACROSS; i++)
        sums[i] = SumMatrix(0);

    for (uint index = 0; index < groups; index++) {
        barrier();
        load_group(index);
        barrier();
        for (uint quad = 0; quad < 4; quad += K / 8) {
            TokenMatrix v[ACROSS];
            UNROLLED
            for (uint t = 0; t < ACROSS; t++)
                coopMatLoad(v[t], token_halves, (my_column + t * N) * STRIDE + quad, STRIDE,
                            gl_CooperativeMatrixLayoutColumnMajor);
            UNROLLED
            for (uint r = 0; r < DOWN; r++) {
                RowMatrix w;
                coopMatLoad(w, row_halves, (my_row + r * M) * STRIDE + quad, STRIDE,
                            gl_CooperativeMatrixLayoutRowMajor);
                UNROLLED
                for (uint t = 0; t < ACROSS; t++)
                    sums[r * ACROSS + t] = coopMatMulAdd(w, v[t], sums[r * ACROSS + t]);
            }
        }
    }

    for (uint i = 0; i < DOWN * ACROSS; i++) {
        barrier();
        UNROLLED
        for (uint k = 0; k < DOWN * ACROSS; k++) /* an index would put them in memory */
            if (k == i)
                coopMatStore(sums[k], finished, gl_SubgroupID * M * N, M,
                             gl_CooperativeMatrixLayoutColumnMajor);
        barrier();
        finish_matrix(my_row + i / ACROSS * M, my_column + i % ACROSS * N, parts, visitors);
    }
}
