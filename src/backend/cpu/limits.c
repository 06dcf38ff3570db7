/* Measures the two ceilings on the CPU's speed. Each is the best of several passes. */
#include "backend/cpu/machine.h"
#include "base/system.h"

#define BUDGET_NS 250000000
#define LEAST_PASSES 3 /* the first may have to fault the pages in */
#define MOST_BYTES (1024 * TR_MIB)
#define TASK_BYTES (TR_MIB + 4608) /* so that its streams fall in different cache sets */
#define SPINS_PER_THREAD 32

typedef struct probe {
    const tr_machine *m;
    const atomic_bool *cancelled;
    const uint8_t *data;
    size_t size;
    _Atomic uint64_t done; /* bytes or multiplies, in this pass */
} probe;

static void read_task(void *context, size_t task, int thread) {
    probe *p = context;
    (void)thread;
    size_t size = TR_MIN(TASK_BYTES, p->size - task * TASK_BYTES);
    if (atomic_load(p->cancelled))
        return;
    p->m->kernels->read(p->data + task * TASK_BYTES, size);
    atomic_fetch_add(&p->done, size);
}

static void spin_task(void *context, size_t task, int thread) {
    probe *p = context;
    uint32_t sink = (uint32_t)task + (uint32_t)thread;
    atomic_fetch_add(&p->done, p->m->kernels->spin(&sink));
}

static double best_rate(probe *p, tr_task_fn *task, size_t count) {
    double best = 0;
    uint64_t first_ns = tr_clock_ns(), now_ns = first_ns;
    for (int pass = 0; pass < LEAST_PASSES || now_ns - first_ns < BUDGET_NS; pass++) {
        if (atomic_load(p->cancelled))
            break;
        uint64_t start_ns = now_ns;
        atomic_store(&p->done, 0);
        tr_pool_run(p->m->pool, task, p, count);
        now_ns = tr_clock_ns();
        double rate = (double)atomic_load(&p->done) * 1e9 / (double)TR_MAX(now_ns - start_ns, 1);
        best = TR_MAX(best, rate);
    }
    return best;
}

void tr_cpu_measure_limits(const tr_machine *m, const atomic_bool *cancelled, tare_limits *limits) {
    const tr_file *largest = &m->files[m->program->weights[1].file];
    for (size_t i = 1; i < m->program->weight_count; i++)
        if (m->files[m->program->weights[i].file].size > largest->size)
            largest = &m->files[m->program->weights[i].file];

    probe p = {m, cancelled, largest->data, TR_MIN(largest->size, MOST_BYTES), 0};
    limits->bytes_per_second = best_rate(&p, read_task, tr_divide_up(p.size, TASK_BYTES));
    limits->multiplies_per_second =
        m->kernels->spin ? best_rate(&p, spin_task, (size_t)m->threads * SPINS_PER_THREAD) : 0;
}
