/* The factors of a group norm. Moments are taken in short runs of rows and merged, so that neither
 * a large mean nor a million rows costs precision. */
#include <math.h>
#include <string.h>

#include "backend/cpu/machine.h"

#define RUN_ROWS 64

typedef struct pass {
    const tr_machine *m;
    tr_value x;
    size_t rows, width;
} pass;

/* For each column its mean, and then for each the sum of its squared deviations. */
static float *moments_of(const pass *p, size_t run) {
    return (float *)p->m->work + 2 * run * p->width;
}

static size_t rows_in(const pass *p, size_t run) {
    return TR_MIN(RUN_ROWS, p->rows - run * RUN_ROWS);
}

static void take_moments(void *context, size_t run, int thread) {
    const pass *p = context;
    (void)thread;
    if (tr_machine_cancelled(p->m))
        return;
    size_t width = p->width, rows = rows_in(p, run);
    const float *first = tr_machine_row(p->m, p->x, run * RUN_ROWS), *end = first + rows * width;
    float *restrict means = moments_of(p, run), *restrict squares = moments_of(p, run) + width;
    memset(means, 0, width * sizeof *means);
    memset(squares, 0, width * sizeof *squares);
    for (const float *x = first; x < end; x += width)
        for (size_t i = 0; i < width; i++)
            means[i] += x[i];
    for (size_t i = 0; i < width; i++)
        means[i] /= (float)rows;
    for (const float *x = first; x < end; x += width)
        for (size_t i = 0; i < width; i++)
            squares[i] += (x[i] - means[i]) * (x[i] - means[i]);
}

typedef struct spread {
    double mean, variance;
} spread;

static spread merge_runs(const pass *p, size_t first, size_t columns) {
    double origin = moments_of(p, 0)[first], sum = 0, squares = 0;
    for (size_t run = 0; run * RUN_ROWS < p->rows; run++) {
        const float *means = moments_of(p, run) + first;
        double rows = (double)rows_in(p, run);
        for (size_t i = 0; i < columns; i++) {
            sum += rows * (means[i] - origin);
            squares += means[p->width + i] + rows * (means[i] - origin) * (means[i] - origin);
        }
    }
    double count = (double)(p->rows * columns), mean = sum / count;
    return (spread){origin + mean, squares / count - mean * mean};
}

size_t tr_cpu_group_norm_work(const tr_machine *m, const tr_op *op) {
    size_t runs = tr_divide_up(tr_value_rows(m->program, op->in[0]), RUN_ROWS);
    return runs * 2 * tr_machine_width(m, op->in[0]) * sizeof(float);
}

size_t tr_cpu_group_norm(tr_machine *m, const tr_op *op, const tr_op *end) {
    (void)end;
    pass p = {m, op->in[0], tr_value_rows(m->program, op->in[0]), tr_machine_width(m, op->in[0])};
    tr_pool_run(m->pool, take_moments, &p, tr_divide_up(p.rows, RUN_ROWS));

    float *scales = tr_machine_row(m, op->out, 0), *shifts = scales + p.width;
    tr_machine_decode(m, op->weights[0], 0, scales);
    tr_machine_decode(m, op->weights[1], 0, shifts);
    size_t columns = p.width / op->grouping.groups;
    for (size_t group = 0; group < op->grouping.groups; group++) {
        spread s = merge_runs(&p, group * columns, columns);
        size_t at = 2 * (p.width + group);
        if (op->in[1]) {
            const float *earlier = (const float *)tr_machine_row(m, op->in[1], 0) + at;
            double share = op->grouping.share, apart = s.mean - earlier[0];
            s = (spread){earlier[0] + share * apart,
                         share * s.variance + (1 - share) * (earlier[1] + share * apart * apart)};
        }
        scales[at] = (float)s.mean;
        scales[at + 1] = (float)s.variance;
        for (size_t i = group * columns; i < (group + 1) * columns; i++) {
            scales[i] = (float)(scales[i] / sqrt(s.variance + op->grouping.epsilon));
            shifts[i] = (float)(shifts[i] - s.mean * scales[i]);
        }
    }
    return 1;
}
