/* The CPU in a worker answers as it does in the host, within the memory that was planned. */
#include <pthread.h>
#include <sys/resource.h>

#include "backend/worker/fixture.h"
#include "support/allocator.h"

static void compare_jobs(rig *r, recipe from) {
    rig inside;
    open_rig(&inside, in_process(from));
    open_rig(r, from);
    assert_int_equal(worker_at(&inside, 0), 0);
    assert_true(worker_at(r, 0) > 0);
    assert_jobs_agree(r, &inside);
    rig_close(&inside);
    rig_close(r);
}

static void every_job_gives_what_it_gives_in_the_host(void **state) {
    for (int which = 0; which < (full_run() ? SEEING_MODELS : 2); which++)
        compare_jobs(*state, isolated(seeing(which)));
    compare_jobs(*state, isolated((recipe){MODEL("tiny-moe-mixed.gguf"), .batch_rows = 4}));
}

/* The head takes two rows at a time, so one step is several runs. */
static void every_rows_logits_cross(void **state) {
    enum { ROWS = 7 };
    rig *r = *state;
    float logits[2][ROWS][VOCABULARY] = {0};
    for (int side = 0; side < 2; side++) {
        recipe from = isolated((recipe){.logit_rows = 2});
        open_rig(r, side ? from : in_process(from));
        tare_row rows[ROWS];
        for (size_t i = 0; i < ROWS; i++)
            rows[i] = (tare_row){r->session, token_at(i), .logits = logits[side][i]};
        assert_ok(r, tare_step(r->model, rows, ROWS, &r->err));
        rig_close(r);
    }
    assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
}

static void limits_are_measured_in_the_worker(void **state) {
    rig *r = *state;
    tare_limits limits = TARE_LIMITS_INIT;
    open_rig(r, isolated((recipe){0}));
    assert_ok(r, tare_model_measure_limits(r->model, &limits, &r->err));
    assert_true(limits.bytes_per_second > 0);
    signal_worker(worker_at(r, 0), SIGKILL);
    assert_fails(r, tare_model_measure_limits(r->model, &limits, &r->err), TARE_ERROR_DEVICE);
}

static void copying_the_weights_is_refused_by_name(void **state) {
    rig *r = *state;
    assert_fails(r, rig_open(r, isolated((recipe){.copy_weights = true})), TARE_ERROR_ARGUMENT);
    assert_said(r, "copy_weights");
    assert_said(r, "isolate");
}

static void *run_all_jobs(void *argument) {
    rig *r = argument;
    r->digest = 0;
    r->session = tare_session_open(r->model, NULL, &r->err);
    for (const job *work = jobs; r->session && work < jobs + job_count; work++)
        if (!work->sleeps && !work->is_slow && work->run(r) != TARE_OK)
            break;
    tare_session_close(r->session);
    return NULL;
}

static void threads_that_share_a_worker_get_what_one_alone_gets(void **state) {
    rig *r = *state;
    open_rig(r, isolated(seeing(DENSE_GGUF)));
    rig shares[] = {*r, *r, *r};
    assert_ok(r, rig_load(&shares[0])); /* two on one model, and one on another */
    run_all_jobs(r);
    assert_ok(r, r->err.status);
    pthread_t threads[TR_COUNT(shares)];
    for (size_t i = 0; i < TR_COUNT(shares); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_all_jobs, &shares[i]), 0);
    for (size_t i = 0; i < TR_COUNT(shares); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < TR_COUNT(shares); i++) {
        assert_ok(&shares[i], shares[i].err.status);
        assert_int_equal(shares[i].digest, r->digest);
    }
}

/* ---- Memory ---- */

static void fill_session(rig *r) {
    tare_row rows[64];
    write_rows(r, rows, TR_COUNT(rows));
    assert_ok(r, tare_session_trim(r->session, 0, &r->err));
    while (tare_session_length(r->session) < tare_session_capacity(r->session))
        assert_ok(r, tare_step(r->model, rows, TR_COUNT(rows), &r->err));
}

static void the_plan_bounds_the_ledger_and_is_limit_enough(void **state) {
    rig *r = *state;
    recipe from = isolated(seeing(DENSE_GGUF));
    const job *needs_two_sessions = job_named("step_copy_and_trim");
    from.context_tokens = 256;
    tare_plan plan = plan_of(r, from);
    from.memory_limit_bytes = plan.memory.peak_private_bytes;
    open_rig(r, from);
    for (const job *work = jobs; work < jobs + job_count; work++)
        if (work->reads_weights && !work->is_slow && !work->sleeps && work != needs_two_sessions)
            digest_of(r, work);
    fill_session(r);
    tare_memory ledger = tare_runtime_memory(r->runtime);
    assert_in_range(ledger.peak_private_bytes, 1, plan.memory.peak_private_bytes);
    const tare_purpose exact[] = {TARE_FOR_STACKS, TARE_FOR_SCRATCH, TARE_FOR_CACHE};
    for (size_t i = 0; !SANITIZED && i < TR_COUNT(exact); i++) /* when it rounds to pages */
        assert_int_equal(ledger.by_purpose[exact[i]].private_bytes,
                         plan.memory.by_purpose[exact[i]].private_bytes);
    rig_close(r);

    from.memory_limit_bytes--;
    assert_fails(r, rig_open(r, from), TARE_ERROR_MEMORY);
    assert_false(has_children());
}

static uint64_t charged_for_worker(const rig *r) {
    tare_memory ledger = tare_runtime_memory(r->runtime);
    return ledger.by_purpose[TARE_FOR_STACKS].private_bytes +
           ledger.by_purpose[TARE_FOR_SCRATCH].private_bytes +
           ledger.by_purpose[TARE_FOR_CACHE].private_bytes;
}

static void the_workers_memory_is_within_what_the_ledger_charges(void **state) {
    if (SANITIZED)
        skip();
    rig *r = *state;
    open_rig(r, isolated((recipe){.context_tokens = 4096, .batch_rows = 64}));
    pid_t worker = worker_at(r, 0);
    uint64_t empty = tr_process_usage_of(worker).private_bytes;
    assert_in_range(empty, 1, charged_for_worker(r));

    fill_session(r);
    uint64_t cache = tare_session_memory(r->session).by_purpose[TARE_FOR_CACHE].private_bytes;
    uint64_t full = tr_process_usage_of(worker).private_bytes;
    assert_in_range(full, cache, charged_for_worker(r));
    assert_ok(r, tare_session_trim(r->session, 0, &r->err));
    assert_in_range(tr_process_usage_of(worker).private_bytes, 1, full - cache / 2);

    uint64_t held = tr_process_usage_of(worker).private_bytes, charged = charged_for_worker(r);
    for (int i = 0; i < 200; i++)
        open_session(r, 1);
    assert_in_range(tr_process_usage_of(worker).private_bytes - held, 1,
                    charged_for_worker(r) - charged);
}

/* Past its addresses, a line of a map has the permissions, offset, device, inode and path. */
static void the_worker_shares_the_hosts_pages_of_the_file(void **state) {
    rig *r = *state;
    char ours[MAP_LINE_BYTES], theirs[MAP_LINE_BYTES];
    open_rig(r, isolated((recipe){0}));
    uint64_t before = tr_process_usage_of(worker_at(r, 0)).shared_bytes;
    answer_to_chat(r);
    assert_true(find_mapping(getpid(), "tiny-qwen2.gguf", ours));
    assert_true(find_mapping(worker_at(r, 0), "tiny-qwen2.gguf", theirs));
    assert_string_equal(strchr(ours, ' '), strchr(theirs, ' '));
    assert_non_null(strstr(theirs, " r--"));
    uint64_t file_bytes = tare_runtime_memory(r->runtime).total.shared_bytes;
    assert_true(tr_process_usage_of(worker_at(r, 0)).shared_bytes >= before + file_bytes / 2);
}

/* ---- Shortages ---- */

static void survive_failed_allocations(rig *r, const job *work) {
    static test_allocator allocator; /* outlives a failed assertion, as the rig does */
    test_allocator_init(&allocator);
    recipe from = isolated(seeing(DENSE_GGUF));
    from.allocator = &allocator.table;
    open_rig(r, from);
    uint64_t expected = digest_of(r, work);
    long n = 1;
    for (bool injected = true; injected; n += 1 + (full_run() || !SANITIZED ? 0 : n / 4)) {
        assert_ok(r, tare_model_sleep(r->model, &r->err));
        long failures = atomic_load(&allocator.failures);
        allocator.fail_at = atomic_load(&allocator.calls) + n;
        allocator.keep_failing = n % 2;
        tare_status status = work->run(r);
        allocator.fail_at = 0;
        injected = atomic_load(&allocator.failures) > failures;
        if (status != (injected ? TARE_ERROR_MEMORY : TARE_OK))
            fail_msg("%s, allocation %ld: status %d: %s", work->name, n, status, r->err.message);
        assert_int_equal(has_children(), !tare_model_is_asleep(r->model));
        assert_int_equal(digest_of(r, work), expected);
    }
    assert_true(n > 5);
    rig_close(r);
    assert_int_equal(atomic_load(&allocator.live_blocks), 0);
}

static void whichever_allocation_fails_the_next_call_works(void **state) {
    survive_failed_allocations(*state, job_named("encode_and_step"));
    survive_failed_allocations(*state, job_named("step_copy_and_trim"));
}

#ifdef __APPLE__ /* where a process can set only its own limits */
static int prlimit(pid_t self, int resource, const struct rlimit *wanted, struct rlimit *found) {
    (void)self;
    return wanted ? setrlimit(resource, wanted) : getrlimit(resource, found);
}
#endif

/* Raises a limit of the host, or of its worker, until an image can be read. */
static void survive_limit(rig *r, bool in_worker, int resource, rlim_t limit, rlim_t step,
                          tare_status expected) {
    const job *work = job_named("encode_and_step");
    open_rig(r, isolated(seeing(DENSE_GGUF)));
    uint64_t answer = digest_of(r, work);
    int failures = 0;
    for (tare_status status = expected; status != TARE_OK; limit += step) {
        struct rlimit before;
        if (!in_worker)
            assert_ok(r, tare_model_sleep(r->model, &r->err));
        pid_t process = in_worker ? worker_at(r, 0) : getpid();
        assert_int_equal(prlimit(process, resource, NULL, &before), 0);
        prlimit(process, resource, &(struct rlimit){limit, before.rlim_max}, NULL);
        status = work->run(r);
        prlimit(process, resource, &before, NULL);
        if (status != TARE_OK && status != expected)
            fail_msg("at %lu: status %d: %s", (unsigned long)limit, status, r->err.message);
        failures += status != TARE_OK;
        assert_int_equal(digest_of(r, work), answer);
    }
    assert_true(failures > 1);
    rig_close(r);
}

static void either_side_may_run_short(void **state) {
    if (SANITIZED)
        skip(); /* a sanitizer needs descriptors and address space of its own */
    survive_limit(*state, false, RLIMIT_NOFILE, 4, 1, TARE_ERROR_SYSTEM);
#ifndef __APPLE__
    survive_limit(*state, true, RLIMIT_NOFILE, 4, 1, TARE_ERROR_SYSTEM);
    survive_limit(*state, true, RLIMIT_AS, 24 * TR_MIB, TR_MIB / 2, TARE_ERROR_MEMORY);
#endif
}

int main(void) {
    begin_tests();
    const struct CMUnitTest tests[] = {
        WORKER_TEST(every_job_gives_what_it_gives_in_the_host),
        WORKER_TEST(every_rows_logits_cross),
        WORKER_TEST(limits_are_measured_in_the_worker),
        WORKER_TEST(copying_the_weights_is_refused_by_name),
        WORKER_TEST(threads_that_share_a_worker_get_what_one_alone_gets),
        WORKER_TEST(the_plan_bounds_the_ledger_and_is_limit_enough),
        WORKER_TEST(the_workers_memory_is_within_what_the_ledger_charges),
        WORKER_TEST(the_worker_shares_the_hosts_pages_of_the_file),
        WORKER_TEST(whichever_allocation_fails_the_next_call_works),
        WORKER_TEST(either_side_may_run_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
