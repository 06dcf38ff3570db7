/* A page allocator for tests. Each allocation is a heap block of its own, so sanitizers and
 * valgrind see it, and any call can be made to fail. */
#ifndef TESTS_SUPPORT_ALLOCATOR_H
#define TESTS_SUPPORT_ALLOCATOR_H

#include "base/ledger.h"

typedef struct test_allocator {
    tare_allocator table; /* its `user` points to this struct, which must not move */
    long fail_at;         /* the call to fail, from 1; 0 for none */
    bool keep_failing;    /* fail every later call too */
    atomic_long calls;
    atomic_long failures;
    atomic_long live_blocks;
} test_allocator;

void test_allocator_init(test_allocator *allocator);

/* Runs `job` with its Nth allocation failing, for N = 1, 2, ... until a run meets no failure; then
 * again with every allocation failing from the Nth on. Asserts that each failed run reports
 * TARE_ERROR_MEMORY, that the last succeeds, and that none leaves a block behind. */
typedef bool test_job_fn(const tare_allocator *allocator, void *context, tare_error *err);
void sweep_failed_allocations(test_job_fn *job, void *context);

#endif
