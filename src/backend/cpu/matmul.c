#include "backend/cpu/matmul.h"

#define TASKS_PER_THREAD 8

tr_inputs tr_inputs_carve(tr_carver *carver, const tr_kernels *kernels,
                          const tr_weight_info *weight, size_t rows) {
    tr_inputs inputs = {.format = kernels->input_format[weight->type], .width = weight->columns};
    inputs.quantised = tr_carve(carver, rows, tr_input_bytes(inputs.format, inputs.width));
    return inputs;
}

void tr_inputs_carve_pair(tr_inputs pair[2], tr_carver *carver, const tr_kernels *kernels,
                          const tr_weight_info *first, const tr_weight_info *second, size_t rows) {
    pair[0] = tr_inputs_carve(carver, kernels, first, rows);
    bool alike = kernels->input_format[second->type] == pair[0].format;
    pair[1] = alike ? pair[0] : tr_inputs_carve(carver, kernels, second, rows);
}

typedef struct filling {
    const tr_machine *m;
    const tr_inputs *inputs;
    size_t rows, task_rows;
} filling;

static void quantise_rows(void *context, size_t task, int thread) {
    const filling *f = context;
    const tr_inputs *inputs = f->inputs;
    (void)thread;
    size_t end = TR_MIN((task + 1) * f->task_rows, f->rows);
    for (size_t row = task * f->task_rows; row < end && !tr_machine_cancelled(f->m); row++)
        f->m->kernels->quantise(inputs->format, inputs->floats + row * inputs->width, inputs->width,
                                (void *)tr_inputs_row(inputs, row));
}

void tr_inputs_fill(tr_inputs *inputs, const tr_machine *m, const float *floats, size_t rows) {
    inputs->floats = floats;
    filling f = {m, inputs, rows, tr_divide_up(TR_TASK_VALUES, inputs->width)};
    if (inputs->format != TR_INPUT_FLOAT)
        tr_pool_run(m->pool, quantise_rows, &f, tr_divide_up(rows, f.task_rows));
}

void tr_inputs_fill_pair(tr_inputs pair[2], const tr_machine *m, const float *floats, size_t rows) {
    tr_inputs_fill(&pair[0], m, floats, rows);
    if (pair[1].format == pair[0].format)
        pair[1] = pair[0];
    else
        tr_inputs_fill(&pair[1], m, floats, rows);
}

size_t tr_band_rows(const tr_machine *m, size_t total_rows) {
    bool plenty = total_rows / TR_JOB_ROWS >= (size_t)m->threads * TASKS_PER_THREAD;
    return plenty ? TR_JOB_ROWS : TR_JOB_ROWS / 2;
}

static const uint8_t *band_weights(const tr_machine *m, tr_band band) {
    size_t items = band.weight->column_stride ? 1 : band.weight->columns;
    return tr_machine_weights(m, band.weight) +
           band.first_row * tr_type_bytes(band.weight->type, items);
}

void tr_band_multiply(const tr_machine *m, tr_bench *bench, int slot, size_t tokens, tr_band band,
                      tr_band next) {
    tr_matmul_job job = {.type = band.weight->type,
                         .weights = band_weights(m, band),
                         .row_bytes = tr_weight_row_bytes(band.weight),
                         .rows = band.rows,
                         .columns = band.weight->columns,
                         .inputs = bench->inputs,
                         .tokens = tokens,
                         .out = bench->out[slot],
                         .next = band_weights(m, next),
                         .panels = bench->panels};
    job.transposed = band.weight->column_stride != 0;
    if (job.transposed)
        job.row_bytes = tr_type_bytes(job.type, band.weight->column_stride);

    /* The number of tokens has no say, or a row's result would depend on its batch. */
    bool is_float = m->kernels->input_format[job.type] == TR_INPUT_FLOAT;
    if (job.transposed || (is_float && m->program->has_many_rows))
        m->kernels->matmul_by_panels(&job);
    else
        m->kernels->matmul[job.type](&job);
}
