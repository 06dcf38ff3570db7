#include "base/pool.h"

#include <fenv.h>

#include "base/system.h"
#include "base/thread.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#define RELAX() _mm_pause()
#else
#define RELAX() ((void)0)
#endif

/* Long enough to bridge the serial work between two jobs of a step, and sampling between steps. */
#define SPIN_NS 200000
#define SPINS_PER_CLOCK_READ 64

typedef struct worker {
    _Alignas(64) _Atomic uint64_t range; /* unclaimed tasks: first | end << 32 */
    _Alignas(64) tr_pool *pool;
    tr_thread thread;
} worker;

struct tr_pool {
    tr_region memory;
    uint64_t process_id;
    int threads, started;
    tr_mutex turn; /* held by the caller whose job is running */
    tr_mutex sleep_lock;
    tr_condition woken;

    /* Read only after claiming a task, which keeps the job from ending. */
    _Alignas(64) tr_task_fn *run;
    void *context;
    _Atomic uint64_t jobs; /* how many have been posted */
    atomic_bool closing;
    atomic_int sleepers;
    _Alignas(64) _Atomic uint64_t unfinished;
    worker workers[]; /* the first is the caller */
};

static bool claim(worker *from, bool front, size_t *task) {
    uint64_t range = atomic_load(&from->range);
    for (;;) {
        uint32_t first = (uint32_t)range, end = (uint32_t)(range >> 32);
        if (first == end)
            return false;
        *task = front ? first : end - 1;
        uint64_t rest = front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&from->range, &range, rest))
            return true;
    }
}

static void wake_sleepers(tr_pool *pool) {
    if (!atomic_load(&pool->sleepers))
        return;
    tr_mutex_lock(&pool->sleep_lock);
    tr_condition_wake_all(&pool->woken);
    tr_mutex_unlock(&pool->sleep_lock);
}

/* Returns whether this thread finished the job. */
static bool work(tr_pool *pool, int thread) {
    uint64_t done = 0;
    for (int i = 0; i < pool->threads; i++) {
        worker *from = &pool->workers[(thread + i) % pool->threads];
        for (size_t task; claim(from, i == 0, &task); done++)
            pool->run(pool->context, task, thread);
    }
    return done && atomic_fetch_sub(&pool->unfinished, done) == done;
}

/* Waits until (*word == value) == equal. Whoever changes the word then calls wake_sleepers. */
static void wait_until(tr_pool *pool, _Atomic uint64_t *word, uint64_t value, bool equal) {
    for (uint64_t give_up = 0;;) {
        for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
            if ((atomic_load(word) == value) == equal)
                return;
            RELAX();
        }
        uint64_t now = tr_clock_ns();
        if (!give_up)
            give_up = now + SPIN_NS;
        if (now > give_up)
            break;
    }
    tr_mutex_lock(&pool->sleep_lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while ((atomic_load(word) == value) != equal)
        tr_condition_wait(&pool->woken, &pool->sleep_lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    tr_mutex_unlock(&pool->sleep_lock);
}

static void serve(void *argument) {
    worker *self = argument;
    tr_pool *pool = self->pool;
    fesetenv(FE_DFL_ENV); /* a thread inherits its creator's rounding and traps */
    for (;;) {
        uint64_t seen = atomic_load(&pool->jobs);
        if (atomic_load(&pool->closing))
            return;
        if (work(pool, (int)(self - pool->workers)))
            wake_sleepers(pool);
        wait_until(pool, &pool->jobs, seen, false);
    }
}

static size_t pool_bytes(int threads) {
    return sizeof(tr_pool) + (size_t)threads * sizeof(worker);
}

size_t tr_pool_cost(const tr_account *account, int threads) {
    return tr_region_cost(account, pool_bytes(threads)) +
           (size_t)(threads - 1) * TR_THREAD_STACK_BYTES;
}

tr_pool *tr_pool_open(tr_account *account, int threads, tare_error *err) {
    tr_region memory;
    size_t bytes = pool_bytes(threads);
    if (!tr_region_open(&memory, account, TARE_FOR_STACKS, bytes, bytes, err))
        return NULL;
    tr_pool *pool = (tr_pool *)memory.start;
    pool->memory = memory;
    pool->process_id = tr_process_id();
    pool->threads = threads;
    tr_mutex_init(&pool->turn);
    tr_mutex_init(&pool->sleep_lock);
    tr_condition_init(&pool->woken);
    for (pool->started = 1; pool->started < threads; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        if (!tr_thread_start(&next->thread, account, serve, next, err)) {
            tr_pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

void tr_pool_run(tr_pool *pool, tr_task_fn *run, void *context, size_t count) {
    if (count <= 1 || pool->threads == 1) {
        for (size_t task = 0; task < count; task++)
            run(context, task, 0);
        return;
    }
    tr_mutex_lock(&pool->turn);
    pool->run = run;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    uint64_t threads = (uint64_t)pool->threads;
    for (uint64_t i = 0; i < threads; i++) {
        uint64_t first = count * i / threads, end = count * (i + 1) / threads;
        atomic_store_explicit(&pool->workers[i].range, first | end << 32, memory_order_release);
    }
    atomic_fetch_add(&pool->jobs, 1);
    wake_sleepers(pool);
    if (!work(pool, 0))
        wait_until(pool, &pool->unfinished, 0, true);
    tr_mutex_unlock(&pool->turn);
}

void tr_pool_close(tr_pool *pool) {
    if (!pool)
        return;
    bool forked = pool->process_id != tr_process_id();
    if (!forked) {
        atomic_store(&pool->closing, true);
        atomic_fetch_add(&pool->jobs, 1);
        wake_sleepers(pool);
    }
    for (int i = 1; i < pool->started; i++)
        (forked ? tr_thread_abandon : tr_thread_join)(&pool->workers[i].thread);
    tr_region_close(&pool->memory);
}
