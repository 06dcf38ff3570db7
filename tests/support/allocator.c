#include "support/allocator.h"

#include <stdlib.h>
#include <string.h>

#include "support/cmocka_all.h"

#ifdef _WIN32
#include <malloc.h>
#endif

static bool must_fail(test_allocator *allocator) {
    long call = atomic_fetch_add(&allocator->calls, 1) + 1;
    bool fail = allocator->fail_at &&
                (allocator->keep_failing ? call >= allocator->fail_at : call == allocator->fail_at);
    atomic_fetch_add(&allocator->failures, fail);
    return fail;
}

static void *reserve(void *user, size_t size) {
    test_allocator *allocator = user;
    void *start = NULL;
    if (must_fail(allocator))
        return NULL;
#ifdef _WIN32
    start = _aligned_malloc(size, 64);
#else
    if (posix_memalign(&start, 64, size) != 0)
        return NULL;
#endif
    atomic_fetch_add(&allocator->live_blocks, start != NULL);
    return start;
}

static bool commit(void *user, void *start, size_t size) {
    if (must_fail(user))
        return false;
    memset(start, 0, size);
    return true;
}

static void decommit(void *user, void *start, size_t size) {
    (void)user;
    memset(start, 0xff, size); /* a later read finds NaN */
}

static void release(void *user, void *start, size_t size) {
    test_allocator *allocator = user;
    (void)size;
    atomic_fetch_sub(&allocator->live_blocks, 1);
#ifdef _WIN32
    _aligned_free(start);
#else
    free(start);
#endif
}

void test_allocator_init(test_allocator *allocator) {
    memset(allocator, 0, sizeof *allocator);
    allocator->table = (tare_allocator){reserve, commit, decommit, release, 1, allocator};
}

void sweep_failed_allocations(test_job_fn *job, void *context) {
    for (int keep_failing = 0; keep_failing < 2; keep_failing++) {
        for (long n = 1;; n++) {
            test_allocator allocator;
            tare_error err = {0};
            test_allocator_init(&allocator);
            allocator.fail_at = n;
            allocator.keep_failing = keep_failing;
            bool ok = job(&allocator.table, context, &err);
            bool injected = atomic_load(&allocator.failures) > 0;
            if (ok == injected || (injected && err.status != TARE_ERROR_MEMORY))
                fail_msg("with allocation %ld failing, the job gave: %s", n,
                         ok ? "success" : err.message);
            if (atomic_load(&allocator.live_blocks))
                fail_msg("with allocation %ld failing, blocks were left", n);
            if (!injected) {
                assert_true(n > 1);
                break;
            }
        }
    }
}
