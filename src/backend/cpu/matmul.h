/* What the operations that multiply by weights share: preparing inputs, and running one job. */
#ifndef TR_BACKEND_CPU_MATMUL_H
#define TR_BACKEND_CPU_MATMUL_H

#include "backend/cpu/machine.h"

/* Rows of floats, and room to hold them in the format that some weights want. */
typedef struct tr_inputs {
    tr_input_format format;
    size_t width;
    const float *floats;
    uint8_t *quantised;
} tr_inputs;

tr_inputs tr_inputs_carve(tr_carver *carver, const tr_kernels *kernels,
                          const tr_weight_info *weight, size_t rows);

/* For a pair of matrices with one input. The second shares the first's room if it can. */
void tr_inputs_carve_pair(tr_inputs pair[2], tr_carver *carver, const tr_kernels *kernels,
                          const tr_weight_info *first, const tr_weight_info *second, size_t rows);

void tr_inputs_fill(tr_inputs *inputs, const tr_machine *m, const float *floats, size_t rows);
void tr_inputs_fill_pair(tr_inputs pair[2], const tr_machine *m, const float *floats, size_t rows);

static inline const void *tr_inputs_row(const tr_inputs *inputs, size_t row) {
    if (inputs->format == TR_INPUT_FLOAT)
        return inputs->floats + row * inputs->width;
    return inputs->quantised + row * tr_input_bytes(inputs->format, inputs->width);
}

/* A thread's memory for its jobs. */
typedef struct tr_bench {
    _Alignas(64) uint8_t panels[TR_PANEL_BYTES];
    float out[2][TR_JOB_TOKENS][TR_JOB_ROWS];
    const void *inputs[TR_JOB_TOKENS];
} tr_bench;

_Static_assert(sizeof(tr_bench) <= TR_THREAD_WORK_BYTES, "a thread's memory must hold its bench");

/* Some rows of a matrix. */
typedef struct tr_band {
    const tr_weight_info *weight;
    size_t first_row, rows;
} tr_band;

/* How many rows each band should have, so that every thread gets several of `total_rows`. */
size_t tr_band_rows(const tr_machine *m, size_t total_rows);

static inline tr_band tr_band_at(const tr_weight_info *weight, size_t index, size_t band_rows) {
    size_t first = TR_MIN(index * band_rows, weight->rows);
    return (tr_band){weight, first, TR_MIN(band_rows, weight->rows - first)};
}

/* Multiplies a band by the bench's first `tokens` inputs, into bench->out[slot]. `next` is the band
 * that the thread will probably take after it. */
void tr_band_multiply(const tr_machine *m, tr_bench *bench, int slot, size_t tokens, tr_band band,
                      tr_band next);

#endif
