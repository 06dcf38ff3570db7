/* Sleeping and waking, on the CPU. */
#include "engine/sleep_cases.h"
#include "engine/usage.h"
#include "support/allocator.h"

static const recipe small = {.context_tokens = 128, .batch_rows = 16, .sessions = 4};

static void a_chat_goes_on_after_a_sleep(void **state) {
    open_rig(*state, small);
    check_that_a_chat_goes_on(*state);
}

static void sleep_gives_the_system_its_threads_and_memory_back(void **state) {
    rig *r = *state;
    tare_token prompt[500];
    write_tokens(prompt, TR_COUNT(prompt));
    open_rig(r, (recipe){.path = MODEL("tiny-mixed.gguf"), .threads = 3, .context_tokens = 512});
    tare_chat_options options = answer_options(r, 1);
    assert_ok(r, tare_complete(r->session, prompt, TR_COUNT(prompt), &options, NULL, &r->err));
    tare_memory held = tare_model_memory(r->model);
    tr_process_usage awake = tr_process_usage_now();
    put_to_sleep(r);
    tr_process_usage asleep = usage_with_threads(awake.threads - 2);
    assert_int_equal(asleep.threads, awake.threads - 2);
    uint64_t touched = held.by_purpose[TARE_FOR_CACHE].private_bytes +
                       held.by_purpose[TARE_FOR_SCRATCH].private_bytes / 2;
    if (!SANITIZED)
        assert_true(asleep.private_bytes + touched <= awake.private_bytes);
}

static void an_emptied_session_says_so_until_it_is_trimmed(void **state) {
    rig *r = *state;
    open_rig(r, small);
    tare_session *unused = open_session(r, 0);
    float before[VOCABULARY], after[VOCABULARY];
    tare_row row = {.session = r->session, .token = 1, .logits = before};
    assert_ok(r, tare_step(r->model, &row, 1, &r->err));
    put_to_sleep(r);
    put_to_sleep(r);
    row.logits = after;
    assert_fails(r, tare_session_trim(r->session, 1, &r->err), TARE_ERROR_EMPTIED);
    assert_fails(r, tare_session_copy(unused, r->session, &r->err), TARE_ERROR_EMPTIED);
    assert_fails(r, tare_step(r->model, &row, 1, &r->err), TARE_ERROR_EMPTIED);
    assert_fails(r, tare_step(r->model, &row, 1, &r->err), TARE_ERROR_EMPTIED);
    assert_ok(r, tare_step(r->model, &(tare_row){.session = unused}, 1, &r->err));
    assert_ok(r, tare_session_trim(r->session, 0, &r->err));
    assert_ok(r, tare_step(r->model, &row, 1, &r->err));
    assert_memory_equal(before, after, sizeof before);
}

static void a_copy_refills_an_emptied_session(void **state) {
    rig *r = *state;
    open_rig(r, small);
    tare_session *other = open_session(r, 0);
    digest_of(r, job_named("complete"));
    put_to_sleep(r);
    assert_ok(r, tare_step(r->model, &(tare_row){.session = other}, 1, &r->err));
    assert_ok(r, tare_session_copy(r->session, other, &r->err));
    assert_ok(r, tare_step(r->model, &(tare_row){.session = r->session}, 1, &r->err));
    assert_int_equal(tare_session_length(r->session), 2);
}

static void only_calls_that_compute_wake_it(void **state) {
    rig *r = *state;
    recipe from = seeing(DENSE_GGUF);
    from.context_tokens = 128;
    open_rig(r, from);
    for (size_t i = 0; i < job_count; i++) {
        if (jobs[i].is_slow)
            continue;
        uint64_t expected = digest_of(r, &jobs[i]);
        put_to_sleep(r);
        assert_true(plan_in_use(r).fits);
        if (digest_of(r, &jobs[i]) != expected ||
            tare_model_is_asleep(r->model) == jobs[i].reads_weights)
            fail_msg("%s gave another result, or did not leave the model as it should",
                     jobs[i].name);
    }
}

static void another_model_can_take_its_memory_and_it_wakes_once_that_is_free(void **state) {
    rig *r = *state;
    recipe from = {.path = MODEL("tiny-mixed.gguf"), .threads = 2, .context_tokens = 4096};
    from.memory_limit_bytes = plan_of(r, from).memory.peak_private_bytes * 3 / 2;
    open_rig(r, from);
    uint64_t answer = digest_of(r, job_named("complete"));
    rig other = *r;
    assert_fails(&other, rig_load(&other), TARE_ERROR_MEMORY);
    put_to_sleep(r);
    assert_ok(&other, rig_load(&other));
    assert_fails(r, job_named("complete")->run(r), TARE_ERROR_MEMORY);
    assert_true(tare_model_is_asleep(r->model));
    tare_model_close(other.model);
    assert_int_equal(digest_of(r, job_named("complete")), answer);
}

static void a_model_wakes_within_the_memory_that_it_loaded_in(void **state) {
    rig *r = *state;
    recipe tight = {SMALLEST_MODEL, .threads = 2, .context_tokens = 128};
    tight.memory_limit_bytes = plan_of(r, tight).memory.peak_private_bytes;
    open_rig(r, tight);
    put_to_sleep(r);
    assert_ok(r, tare_step(r->model, &(tare_row){.session = r->session}, 1, &r->err));
}

static void a_back_end_unloads_only_while_its_models_sleep(void **state) {
    rig *r = *state;
    open_rig(r, small);
    assert_fails(r, tare_backend_unload(r->runtime, "cpu", &r->err), TARE_ERROR_BUSY);
    put_to_sleep(r);
    assert_ok(r, tare_backend_unload(r->runtime, "cpu", &r->err));
    digest_of(r, job_named("complete"));
}

/* An allocator is the only code of the caller's that runs while a model wakes. */
static struct {
    void *(*reserve)(void *user, size_t size);
    tare_session *session;
    atomic_long countdown;
} ambush;

static void *reserve_and_cancel(void *user, size_t size) {
    if (atomic_fetch_sub(&ambush.countdown, 1) == 1)
        tare_session_cancel(ambush.session);
    return ambush.reserve(user, size);
}

static void a_cancel_at_any_point_of_waking_loses_nothing(void **state) {
    rig *r = *state;
    static test_allocator allocator;
    test_allocator_init(&allocator);
    ambush.reserve = allocator.table.reserve;
    allocator.table.reserve = reserve_and_cancel;
    recipe from = small;
    from.allocator = &allocator.table;
    open_rig(r, from);
    ambush.session = r->session;
    uint64_t answer = digest_of(r, job_named("complete"));
    put_to_sleep(r);
    long blocks = atomic_load(&allocator.live_blocks), n = 1;
    for (;; n++) {
        atomic_store(&ambush.countdown, n);
        tare_status status = job_named("complete")->run(r);
        if (atomic_exchange(&ambush.countdown, 0) > 0)
            break;
        assert_int_equal(status, TARE_CANCELLED);
        assert_int_equal(digest_of(r, job_named("complete")), answer);
        put_to_sleep(r);
        assert_int_equal(atomic_load(&allocator.live_blocks), blocks);
    }
    assert_true(n > 1);
}

static void sleep_can_race_with_chats_opens_trims_and_closes(void **state) {
    open_rig(*state, small);
    assert_true(race_with_sleep(*state, full_run() ? 2000 : 100) > 0);
}

typedef struct napper {
    rig *r;
    atomic_int texts;
    tare_status status;
} napper;

static bool linger(void *user, const char *text, size_t size) {
    (void)text, (void)size;
    atomic_fetch_add(&((napper *)user)->texts, 1);
    usleep(10000);
    return true;
}

static void *wake_and_linger(void *argument) {
    napper *n = argument;
    tare_chat_options options = answer_options(NULL, -1);
    options.on_text = linger;
    options.user = n;
    n->status = tare_complete(n->r->session, &(tare_token){1}, 1, &options, NULL, NULL);
    atomic_fetch_add(&n->texts, 1);
    return NULL;
}

static void the_call_that_woke_it_can_be_cancelled_or_closed(void **state) {
    rig *r = *state;
    for (size_t i = 0; i < TR_COUNT(endings); i++) {
        open_rig(r, (recipe){.context_tokens = 2048});
        put_to_sleep(r);
        napper n = {r, 0, TARE_OK};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, wake_and_linger, &n), 0);
        while (!atomic_load(&n.texts))
            tr_thread_yield();
        tare_status refusal = tare_model_sleep(r->model, NULL);
        endings[i](r);
        pthread_join(thread, NULL);
        assert_int_equal(refusal, TARE_ERROR_BUSY);
        assert_int_equal(n.status, TARE_CANCELLED);
        rig_close(r);
    }
}

int main(void) {
    alarm(300); /* a deadlock must fail */
    const struct CMUnitTest tests[] = {
        TEST(a_chat_goes_on_after_a_sleep),
        TEST(sleep_gives_the_system_its_threads_and_memory_back),
        TEST(an_emptied_session_says_so_until_it_is_trimmed),
        TEST(a_copy_refills_an_emptied_session),
        TEST(only_calls_that_compute_wake_it),
        TEST(another_model_can_take_its_memory_and_it_wakes_once_that_is_free),
        TEST(a_model_wakes_within_the_memory_that_it_loaded_in),
        TEST(a_back_end_unloads_only_while_its_models_sleep),
        TEST(a_cancel_at_any_point_of_waking_loses_nothing),
        TEST(sleep_can_race_with_chats_opens_trims_and_closes),
        TEST(the_call_that_woke_it_can_be_cancelled_or_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
