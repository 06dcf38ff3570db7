/* Threads, locks and the pool. Only the main thread may assert, so the others count. */
#include "base/fixture.h"
#include "base/pool.h"
#include "base/system.h"
#include "base/thread.h"
#include "support/allocator.h"

#ifdef _WIN32
#include "base/os/api_windows.h"
#else
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#define MAX_TASKS 300
#define POOL_THREADS 4

static void sleep_ms(int duration_ms) {
    tr_mutex mutex;
    tr_condition never;
    tr_mutex_init(&mutex);
    tr_condition_init(&never);
    tr_mutex_lock(&mutex);
    uint64_t until = tr_clock_ns() + (uint64_t)duration_ms * 1000000;
    while (tr_clock_ns() < until)
        tr_condition_wait_for(&never, &mutex, duration_ms);
    tr_mutex_unlock(&mutex);
}

/* The system may list a thread for a moment after its join. */
static bool threads_fall_to(uint64_t count) {
    for (int tries = 0; tries < 5000 && tr_process_usage_now().threads > count; tries++)
        sleep_ms(1);
    return tr_process_usage_now().threads <= count;
}

typedef struct relay {
    tr_mutex lock;
    tr_condition changed;
    int count;
    uintptr_t other_id;
} relay;

static void take_turns(relay *r, int parity) {
    for (int turn = 0; turn < 100; turn++) {
        tr_mutex_lock(&r->lock);
        while (r->count % 2 != parity)
            tr_condition_wait(&r->changed, &r->lock);
        r->count++;
        tr_condition_wake_all(&r->changed);
        tr_mutex_unlock(&r->lock);
    }
}

static void take_odd_turns(void *argument) {
    relay *r = argument;
    r->other_id = tr_thread_id();
    take_turns(r, 1);
}

static void two_threads_take_turns(void **state) {
    fixture *f = *state;
    relay r = {.count = 0};
    tr_thread thread;
    tr_mutex_init(&r.lock);
    tr_condition_init(&r.changed);
    assert_true(tr_thread_start(&thread, &f->account, take_odd_turns, &r, &f->err));
    assert_int_equal(held(&f->account).private_bytes, TR_THREAD_STACK_BYTES);
    take_turns(&r, 0);
    tr_thread_join(&thread);
    assert_int_equal(r.count, 200);
    assert_int_not_equal(r.other_id, tr_thread_id());
}

typedef struct tally {
    int runs[MAX_TASKS]; /* plain, so that ThreadSanitizer checks the pool's ordering */
    atomic_bool in_use[POOL_THREADS];
    atomic_int clashes;
} tally;

static void count_task(void *context, size_t task, int thread) {
    tally *t = context;
    atomic_fetch_add(&t->clashes, atomic_exchange(&t->in_use[thread], true));
    t->runs[task]++;
    if (task == 100)
        tr_thread_yield();
    atomic_store(&t->in_use[thread], false);
}

static bool each_task_runs_once(tr_pool *pool) {
    for (size_t count = 0; count <= MAX_TASKS; count += 1 + count / 16) {
        tally t = {.clashes = 0};
        tr_pool_run(pool, count_task, &t, count);
        for (size_t task = 0; task < MAX_TASKS; task++)
            if (t.runs[task] != (task < count) || atomic_load(&t.clashes))
                return false;
    }
    return true;
}

static void every_task_runs_once_on_any_number_of_threads(void **state) {
    fixture *f = *state;
    for (int threads = 1; threads <= POOL_THREADS; threads++) {
        tr_pool *pool = tr_pool_open(&f->account, threads, &f->err);
        assert_non_null(pool);
        assert_int_equal(held(&f->account).private_bytes, tr_pool_cost(&f->account, threads));
        assert_true(each_task_runs_once(pool));
        sleep_ms(5); /* so that the workers must be woken */
        assert_true(each_task_runs_once(pool));
        tr_pool_close(pool);
    }
    tr_pool_close(NULL);
}

/* Ends only if each task has a thread to itself. */
static void meet(void *context, size_t task, int thread) {
    (void)task, (void)thread;
    atomic_int *arrived = context;
    for (atomic_fetch_add(arrived, 1); atomic_load(arrived) < POOL_THREADS;)
        tr_thread_yield();
}

static void gather_all_threads(tr_pool *pool) {
    atomic_int arrived = 0;
    tr_pool_run(pool, meet, &arrived, POOL_THREADS);
    assert_int_equal(atomic_load(&arrived), POOL_THREADS);
}

typedef struct caller {
    tr_thread thread;
    tr_pool *pool;
    bool correct;
} caller;

static void post_jobs(void *argument) {
    caller *c = argument;
    c->correct = each_task_runs_once(c->pool);
}

static void several_callers_share_a_pool(void **state) {
    fixture *f = *state;
    tr_pool *pool = tr_pool_open(&f->account, POOL_THREADS, &f->err);
    caller callers[3];
    for (size_t i = 0; i < TR_COUNT(callers); i++) {
        callers[i].pool = pool;
        assert_true(
            tr_thread_start(&callers[i].thread, &f->account, post_jobs, &callers[i], &f->err));
    }
    for (size_t i = 0; i < TR_COUNT(callers); i++) {
        tr_thread_join(&callers[i].thread);
        assert_true(callers[i].correct);
    }
    tr_pool_close(pool);
}

static uint64_t processor_time_ms(void) {
#ifdef _WIN32
    FILETIME created, exited, kernel, user;
    GetProcessTimes(GetCurrentProcess(), &created, &exited, &kernel, &user);
    return ((uint64_t)kernel.dwLowDateTime + user.dwLowDateTime) / 10000;
#else
    return (uint64_t)clock() * 1000 / CLOCKS_PER_SEC;
#endif
}

static void idle_threads_sleep_and_wake_for_the_next_job(void **state) {
    fixture *f = *state;
    tr_pool *pool = tr_pool_open(&f->account, POOL_THREADS, &f->err);
    gather_all_threads(pool);
    sleep_ms(50);
    uint64_t before = processor_time_ms();
    sleep_ms(300);
    assert_in_range(processor_time_ms() - before, 0, 30);
    gather_all_threads(pool);
    tr_pool_close(pool);
}

static void closing_a_pool_ends_its_threads_and_frees_their_stacks(void **state) {
    fixture *f = *state;
    uint64_t mappings = 0;
    for (int cycle = 0; cycle < 20; cycle++) {
        tr_pool *pool = tr_pool_open(&f->account, POOL_THREADS, &f->err);
        gather_all_threads(pool);
        uint64_t threads = tr_process_usage_now().threads;
        tr_pool_close(pool);
        assert_true(threads_fall_to(threads - (POOL_THREADS - 1)));
        if (cycle == 1)
            mappings = tr_process_usage_now().mappings;
    }
    /* Wine keeps the stack of the last thread to end, and sanitizers keep records of each. */
    if (f->account.allocator.page_bytes > 1)
        assert_in_range(tr_process_usage_now().mappings, 1, mappings + 2);
}

static void a_pool_that_cannot_start_every_thread_stops_the_rest(void **state) {
    fixture *f = *state;
    f->account.limit_bytes = tr_pool_cost(&f->account, POOL_THREADS) - 1;
    assert_null(tr_pool_open(&f->account, POOL_THREADS, &f->err));
    assert_error(f->err, TARE_ERROR_MEMORY, "for stacks");
}

static bool open_and_close(const tare_allocator *allocator, void *context, tare_error *err) {
    (void)context;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_pool *pool = tr_pool_open(&account, 2, err);
    tr_pool_close(pool);
    return pool != NULL;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    sweep_failed_allocations(open_and_close, NULL);
}

#ifndef _WIN32
static void read_signal_mask(void *mask) {
    pthread_sigmask(SIG_BLOCK, NULL, mask);
}

static void a_thread_takes_none_of_the_hosts_signals(void **state) {
    fixture *f = *state;
    sigset_t theirs, ours;
    tr_thread thread;
    assert_true(tr_thread_start(&thread, &f->account, read_signal_mask, &theirs, &f->err));
    tr_thread_join(&thread);
    read_signal_mask(&ours);
    assert_true(sigismember(&theirs, SIGINT) && sigismember(&theirs, SIGCHLD));
    assert_false(sigismember(&ours, SIGINT));
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < TR_COUNT(faults); i++)
        assert_false(sigismember(&theirs, faults[i]));
}

static void the_child_of_a_fork_can_close_the_pool(void **state) {
    fixture *f = *state;
    tr_pool *pool = tr_pool_open(&f->account, POOL_THREADS, &f->err);
    gather_all_threads(pool);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        tr_pool_close(pool);
        _exit(held(&f->account).private_bytes != 0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(each_task_runs_once(pool));
    tr_pool_close(pool);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(two_threads_take_turns),
        TEST(every_task_runs_once_on_any_number_of_threads),
        TEST(several_callers_share_a_pool),
        TEST(idle_threads_sleep_and_wake_for_the_next_job),
        TEST(closing_a_pool_ends_its_threads_and_frees_their_stacks),
        TEST(a_pool_that_cannot_start_every_thread_stops_the_rest),
        TEST(any_allocation_may_fail),
#ifndef _WIN32
        TEST(a_thread_takes_none_of_the_hosts_signals),
        TEST(the_child_of_a_fork_can_close_the_pool),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
