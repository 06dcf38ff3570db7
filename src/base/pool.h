/* A pool of threads that share out numbered tasks. The caller works too.
 *
 * Each thread starts on its own contiguous run of tasks, so that it streams memory, and then takes
 * from the far end of the others' runs. A job ends when its tasks are done, whether or not every
 * thread has turned up. Idle threads spin briefly, then sleep. */
#ifndef TR_BASE_POOL_H
#define TR_BASE_POOL_H

#include "base/ledger.h"

#define TR_MAX_THREADS 1024

typedef struct tr_pool tr_pool;

/* `thread` is below the pool's thread count, and no two running tasks of a job share it. */
typedef void tr_task_fn(void *context, size_t task, int thread);

/* The private memory that a pool takes. */
size_t tr_pool_cost(const tr_account *account, int threads);

tr_pool *tr_pool_open(tr_account *account, int threads, tare_error *err);

/* Runs tasks 0 to count - 1, fewer than 2^32. Jobs from several callers take turns. */
void tr_pool_run(tr_pool *pool, tr_task_fn *run, void *context, size_t count);

/* Accepts NULL. In the child of a fork it only frees memory. */
void tr_pool_close(tr_pool *pool);

#endif
