/* How a worker starts and ends, and what the host is told when it dies. */
#include <pthread.h>
#include <sys/stat.h>

#include "backend/worker/fixture.h"
#include "support/temp_folder.h"

#define STEP_ROWS 512

static void closing_or_sleeping_ends_the_worker(void **state) {
    rig *r = *state;
    tr_process_usage start = tr_process_usage_now();
    assert_ok(r, rig_open_runtime(r, isolated((recipe){.threads = 3})));
    assert_ok(r, tare_backend_load(r->runtime, "cpu", NULL, &r->err));
    assert_false(has_children());
    uint64_t idle_bytes = tare_runtime_memory(r->runtime).total.private_bytes;

    assert_ok(r, rig_load(r));
    uint64_t answer = answer_to_chat(r);
    pid_t first = worker_at(r, 0);
    assert_int_equal(tr_process_usage_now().threads, start.threads);
    assert_true(tr_process_usage_of(first).threads >= 3);
    assert_int_equal(getpgid(first), first);

    assert_ok(r, tare_model_sleep(r->model, &r->err));
    assert_false(has_children());
    assert_int_equal(worker_at(r, 0), 0);
    assert_int_equal(tr_process_usage_now().descriptors, start.descriptors + 1); /* the model's */
    assert_int_equal(answer_to_chat(r), answer);
    assert_int_not_equal(worker_at(r, 0), first);

    tare_model *other = r->model;
    assert_ok(r, rig_load(r));
    tare_model_close(other);
    assert_int_equal(answer_to_chat(r), answer);
    tare_model_close(r->model);
    assert_false(has_children());
    assert_int_equal(tr_process_usage_now().descriptors, start.descriptors);
    assert_int_equal(tare_runtime_memory(r->runtime).total.private_bytes, idle_bytes);
}

/* Every test's teardown looks for them in the same way. */
static void shared_mappings_show_until_they_are_closed(void **state) {
    if (!SEES_PARCELS) {
        print_message("this system does not name shared mappings, so no test counts them\n");
        skip();
    }
    rig *r = *state;
    open_rig(r, isolated((recipe){0}));
    answer_to_chat(r);
    assert_true(maps_a_parcel());
    tare_model_close(r->model);
    assert_false(maps_a_parcel());
}

static void a_worker_that_stays_keeps_nothing_of_what_it_has_closed(void **state) {
    rig *r = *state;
    recipe from = isolated(seeing(DENSE_GGUF));
    from.threads = 1; /* which thread first touches its scratch is a matter of chance */
    open_rig(r, from);
    tr_process_usage after[3];
    for (size_t i = 0; i < TR_COUNT(after); i++) {
        digest_of(r, job_named("profile_a_q8_0_cache"));
        digest_of(r, job_named("encode_and_step"));
        after[i] = tr_process_usage_of(worker_at(r, 0));
    }
    /* The thread that watches the host opens one, whenever it first runs. A leak would be twice. */
    assert_true(after[1].descriptors == after[0].descriptors ||
                after[2].descriptors == after[1].descriptors);
    assert_in_range(after[2].descriptors, after[0].descriptors, after[0].descriptors + 1);
    if (!SANITIZED)
        assert_in_range(after[2].private_bytes, 1, after[1].private_bytes);
}

/* ---- Dying ---- */

static void assert_recovers(rig *r, pid_t dead, uint64_t answer) {
    assert_int_equal(answer_to_chat(r), answer);
    assert_true(worker_at(r, 0) > 0);
    assert_int_not_equal(worker_at(r, 0), dead);
}

static void a_worker_killed_while_idle_is_one_error(void **state) {
    rig *r = *state;
    open_rig(r, isolated((recipe){0}));
    uint64_t answer = answer_to_chat(r);
    const tare_row row = {.session = r->session};
    pid_t worker = worker_at(r, 0);
    signal_worker(worker, SIGKILL);
    assert_fails(r, tare_step(r->model, &row, 1, &r->err), TARE_ERROR_DEVICE);
    assert_said(r, "worker");
    assert_fails(r, tare_step(r->model, &row, 1, &r->err), TARE_ERROR_EMPTIED);
    assert_recovers(r, worker, answer);
    assert_int_equal(kill(worker, 0), -1);

    signal_worker(worker = worker_at(r, 0), SIGKILL);
    assert_fails(r, OPENED(r, tare_session_open(r->model, NULL, &r->err)), TARE_ERROR_DEVICE);
    assert_recovers(r, worker, answer);
    signal_worker(worker_at(r, 0), SIGKILL); /* and closing a dead one is no trouble */
}

static void two_models_move_to_the_next_worker_one_by_one(void **state) {
    rig *r = *state;
    open_rig(r, isolated((recipe){0}));
    rig other = *r;
    other.recipe.path = MODEL("tiny-llama.gguf");
    assert_ok(&other, rig_load(&other));
    uint64_t answer = answer_to_chat(r), other_answer = answer_to_chat(&other);
    uint64_t bytes = tare_runtime_memory(r->runtime).total.private_bytes;
    pid_t worker = worker_at(r, 0);
    signal_worker(worker, SIGKILL);
    assert_fails(r, chat(r), TARE_ERROR_DEVICE);
    assert_recovers(r, worker, answer);

    pid_t next = worker_at(r, 0);
    assert_recovers(&other, worker, other_answer);
    assert_int_equal(worker_at(r, 0), next);
    assert_int_equal(kill(worker, 0), -1);
    assert_int_equal(tare_runtime_memory(r->runtime).total.private_bytes, bytes);
}

/* A step that cannot end, as its worker has been stopped. */
typedef struct held_step {
    rig rig;
    pid_t worker;
    tare_status status;
    pthread_t thread;
} held_step;

static void *take_step(void *argument) {
    held_step *step = argument;
    tare_row rows[STEP_ROWS];
    write_rows(&step->rig, rows, STEP_ROWS);
    step->status = tare_step(step->rig.model, rows, STEP_ROWS - 1, &step->rig.err);
    return NULL;
}

static uint64_t cache_bytes(const rig *r) {
    return tare_model_memory(r->model).by_purpose[TARE_FOR_CACHE].private_bytes;
}

/* With one token in the session, whose cache has then been made. */
static void hold_step(held_step *step, rig *r) {
    assert_ok(r, tare_session_trim(r->session, 0, &r->err));
    assert_ok(r, tare_step(r->model, &(tare_row){.session = r->session}, 1, &r->err));
    *step = (held_step){*r, worker_at(r, 0), .status = TARE_OK};
    uint64_t before = cache_bytes(r), give_up_ns = tr_clock_ns() + (uint64_t)PATIENCE_MS * 1000000;
    assert_int_equal(pthread_create(&step->thread, NULL, take_step, step), 0);

    /* The cache grows just before the run. */
    while (cache_bytes(r) == before && tr_clock_ns() < give_up_ns)
        usleep(50);
    signal_worker(step->worker, SIGSTOP);
    usleep(20000);
}

/* The step may have ended before its worker was stopped, so there are several tries. */
static void end_step_by(rig *r, int signal_number, tare_status expected) {
    open_rig(r, isolated((recipe){.context_tokens = STEP_ROWS, .batch_rows = STEP_ROWS}));
    uint64_t answer = answer_to_chat(r);
    static held_step step; /* outlives a failed assertion */
    step.status = TARE_OK;
    for (int tries = 0; step.status == TARE_OK && tries < 50; tries++) {
        hold_step(&step, r);
        if (expected == TARE_CANCELLED) {
            tare_session_cancel(r->session);
            usleep(20000);
        }
        kill(step.worker, signal_number);
        pthread_join(step.thread, NULL);
        if (step.status == TARE_OK) /* so that a death is noticed */
            assert_ok(r, tare_model_sleep(r->model, &r->err));
    }
    assert_int_equal(step.status, expected);
    assert_int_equal(tare_session_length(r->session), 1);
    assert_int_equal(answer_to_chat(r), answer);
    assert_int_equal(worker_at(r, 0) == step.worker, expected == TARE_CANCELLED);
}

static void a_worker_killed_during_a_step_is_one_error(void **state) {
    end_step_by(*state, SIGKILL, TARE_ERROR_DEVICE);
}

static void a_cancel_reaches_a_step_in_the_worker(void **state) {
    end_step_by(*state, SIGCONT, TARE_CANCELLED);
}

typedef struct killer {
    pid_t worker;
    uint64_t delay_ns;
} killer;

static void *kill_later(void *argument) {
    const killer *k = argument;
    usleep((useconds_t)(k->delay_ns / 1000));
    kill(k->worker, SIGKILL);
    return NULL;
}

static void a_worker_may_die_at_any_moment(void **state) {
    rig *r = *state;
    const job *work = job_named("caption_two_images");
    const uint64_t moments = full_run() ? 200 : 12;
    open_rig(r, isolated(seeing(DENSE_GGUF)));
    uint64_t start_ns = tr_clock_ns(), answer = digest_of(r, work);
    uint64_t whole_ns = tr_clock_ns() - start_ns;
    for (uint64_t moment = 0; moment < moments; moment++) {
        assert_ok(r, tare_session_trim(r->session, 0, &r->err));
        killer k = {worker_at(r, 0), whole_ns * moment / moments};
        pthread_t thread;
        assert_true(k.worker > 0);
        assert_int_equal(pthread_create(&thread, NULL, kill_later, &k), 0);
        r->digest = 0;
        tare_status status = work->run(r);
        pthread_join(thread, NULL);
        if (status == TARE_OK) {
            assert_int_equal(r->digest, answer);
            signal_worker(k.worker, SIGKILL);
            status = work->run(r);
        }
        assert_int_equal(status, TARE_ERROR_DEVICE);
        assert_int_equal(encoder_bytes(r), 0);
        assert_int_equal(digest_of(r, work), answer);
    }
}

static void closing_kills_a_worker_that_is_stuck(void **state) {
    if (!full_run())
        skip(); /* it is given 20 seconds */
    rig *r = *state;
    open_rig(r, isolated((recipe){0}));
    signal_worker(worker_at(r, 0), SIGSTOP);
    rig_close(r);
    assert_false(has_children());
}

/* ---- Other programs in its place ---- */

static const char *script(temp_folder *folder, const char *commands) {
    char text[2 * TEMP_PATH_BYTES];
    snprintf(text, sizeof text, "#!/bin/sh\n%s\n", commands);
    const char *path = temp_folder_write_text(folder, "worker", text);
    assert_int_equal(chmod(path, 0700), 0);
    return path;
}

static void assert_refused(rig *r, const char *path, const char *reason) {
    assert_fails(r, rig_open(r, isolated((recipe){.worker_path = path})), TARE_ERROR_SYSTEM);
    assert_said(r, path);
    assert_said(r, reason);
    assert_false(has_children());
    rig_close(r);
}

static void a_missing_wrong_or_other_worker_is_named(void **state) {
    rig *r = *state;
    temp_folder folder;
    temp_folder_open(&folder);
#ifndef TARE_EMULATED /* qemu makes a fork of vfork, so posix_spawn never hears why exec failed */
    assert_refused(r, temp_folder_path(&folder, "missing"), "no such file");
    assert_refused(r, temp_folder_write_text(&folder, "text", "words"), "permission denied");
#endif
    assert_refused(r, script(&folder, "exit 0"), "did not answer");
    assert_refused(r, script(&folder, "exec cat"), "did not answer");
    assert_refused(r, script(&folder, "printf short >&3; exec cat <&3 >/dev/null"),
                   "did not answer");
    assert_refused(r, script(&folder, "printf '%-72s' 'tare 0.0.0' >&3"), "tare 0.0.0");
    assert_said(r, TARE_VERSION);
    temp_folder_close(&folder);
}

/* As a fork of the host would, if another thread made it while the worker was being started. */
static void a_death_is_noticed_though_another_process_holds_the_channel(void **state) {
    rig *r = *state;
    temp_folder folder;
    temp_folder_open(&folder);
    const char *path = script(&folder, "sleep 900 >/dev/null 2>&1 & exec '" TEST_WORKER "'");
    open_rig(r, isolated((recipe){.worker_path = path}));
    pid_t worker = worker_at(r, 0);
    signal_worker(worker, SIGKILL);
    tare_status status = OPENED(r, tare_session_open(r->model, NULL, &r->err));
    assert_int_equal(kill(-worker, SIGKILL), 0); /* its group, which still has the holder */
    assert_int_equal(status, TARE_ERROR_DEVICE);
    temp_folder_close(&folder);
}

int main(void) {
    begin_tests();
    const struct CMUnitTest tests[] = {
        WORKER_TEST(closing_or_sleeping_ends_the_worker),
        WORKER_TEST(shared_mappings_show_until_they_are_closed),
        WORKER_TEST(a_worker_that_stays_keeps_nothing_of_what_it_has_closed),
        WORKER_TEST(a_worker_killed_while_idle_is_one_error),
        WORKER_TEST(two_models_move_to_the_next_worker_one_by_one),
        WORKER_TEST(a_worker_killed_during_a_step_is_one_error),
        WORKER_TEST(a_cancel_reaches_a_step_in_the_worker),
        WORKER_TEST(a_worker_may_die_at_any_moment),
        WORKER_TEST(closing_kills_a_worker_that_is_stuck),
        WORKER_TEST(a_missing_wrong_or_other_worker_is_named),
        WORKER_TEST(a_death_is_noticed_though_another_process_holds_the_channel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
