/* How work reaches a GPU: in what order, in what pieces, and from whom. */
#include <sys/wait.h>

#include "backend/vulkan/fixture.h"
#include "engine/sleep_cases.h"

#define UNRULY "reverse late poison"

static const recipe uploaded = {.gpu_paths_off = TARE_PATH_IMPORT};
static const recipe streamed = {.gpu_paths_off = TARE_PATH_IMPORT, .stream_weights = true};

static answer answer_with(rig *r, const char *settings, recipe from) {
    standin.set("reset");
    standin.set(settings);
    open_rig(r, on_gpu(from));
    return answer_of(r);
}

/* Leaves the rig open, with the settings in force. */
static void assert_no_difference(rig *r, const char *settings, recipe from) {
    standin.set("reset");
    open_rig(r, on_gpu(from));
    answer plain = assert_answers_as_the_cpu(r);
    rig_close(r);
    answer got = answer_with(r, settings, from);
    assert_memory_equal(&got, &plain, sizeof got);
}

/* ---- Order and limits ---- */

static void resident_weights_need_no_order_that_was_not_asked_for(void **state) {
    assert_no_difference(*state, UNRULY,
                         (recipe){QUANTISED_MODEL, .gpu_paths_off = TARE_PATH_IMPORT});
}

static void experts_need_no_order_that_was_not_asked_for(void **state) {
    assert_no_difference(*state, UNRULY, (recipe){EXPERTS_MODEL, .cpu_expert_layers = 1});
}

static void streaming_needs_no_order_that_was_not_asked_for(void **state) {
    assert_no_difference(*state, UNRULY " transfer_queue " SMALL_RING, streamed);
    assert_true(standin.count("transfer_submissions") > 12);
    rig_close(*state);
    assert_no_difference(*state, UNRULY " " SMALL_RING, streamed);
}

static void an_image_needs_no_order_that_was_not_asked_for(void **state) {
    assert_no_difference(*state, UNRULY " transfer_queue refuse_imports", seeing_on_gpu());
}

/* Lavapipe runs commands in order, so by itself it forgives every missing barrier. */
static void unvalidated_missing_barriers_show_only_in_reverse(void **state) {
    rig *r = *state;
    const recipe output_alone = {.gpu_layers = 1}; /* attention would follow wild addresses */
    assert_no_difference(r, "drop_barriers", output_alone);
    answer right = answer_of(r);
    rig_close(r);
    answer wrong = answer_with(r, "drop_barriers reverse", output_alone);
    assert_true(distance(&wrong, &right) > 5 * ALLOWED_ERROR);
}

/* A matrix that is cut in pieces may be summed in another order. */
static void assert_limits_are_kept(rig *r, recipe from) {
    standin.set("reset " UNRULY " workgroups=3 allocation=256K allocations=16");
    open_rig(r, on_gpu(from));
    assert_answers_as_the_cpu(r);
    rig_close(r);
}

static void a_devices_small_limits_are_kept(void **state) {
    rig *r = *state;
    assert_limits_are_kept(r, uploaded);
    assert_limits_are_kept(r, (recipe){0});
    standin.set("allocations=4");
    assert_fails(r, rig_open(r, on_gpu(uploaded)), TARE_ERROR_MEMORY);
    assert_mentions(r->err.message, "4 allocations");
}

/* ---- Submissions ---- */

static void a_smaller_budget_gives_more_submissions_and_the_same_answer(void **state) {
    rig *r = *state;
    recipe from = {0};
    answer whole = answer_with(r, "", from);
    uint64_t few = standin.count("vkQueueSubmit");
    uint64_t multiplies = tare_model_get_info(r->model)->row_multiplies * PROMPT_ROWS;
    rig_close(r);
    from.submission_multiplies = multiplies / 20;
    answer pieces = answer_with(r, UNRULY, from);
    print_message("%d submissions, then %d\n", (int)few, (int)standin.count("vkQueueSubmit"));
    assert_true(standin.count("vkQueueSubmit") >= few + 15); /* the last layer skips most rows */
    assert_memory_equal(&pieces, &whole, sizeof whole);
}

static void steady_generation_replays_one_submission_a_token(void **state) {
    rig *r = *state;
    enum { TOKENS = 10 };
    float logits[VOCABULARY], expected[VOCABULARY];
    answer_with(r, UNRULY, uploaded);
    tare_traffic before = tare_model_traffic(r->model);
    assert_int_equal(before.dispatches, standin.count("vkCmdDispatch"));
    standin.set("reset " UNRULY);
    for (int i = 0; i < TOKENS; i++)
        assert_ok(r, read_token(r, r->session, logits));
    tare_traffic after = tare_model_traffic(r->model);
    assert_int_equal(standin.count("vkBeginCommandBuffer") + standin.count("vkAllocateMemory"), 0);
    assert_int_equal(standin.count("vkQueueSubmit"), TOKENS);
    assert_int_equal(after.submissions - before.submissions, TOKENS);
    assert_int_equal(after.recordings, before.recordings);
    assert_int_equal(after.received_bytes - before.received_bytes, TOKENS * sizeof logits);

    rig cpu;
    open_rig(&cpu, (recipe){0});
    answer_of(&cpu);
    for (int i = 0; i < TOKENS; i++)
        assert_ok(&cpu, read_token(&cpu, cpu.session, expected));
    rig_close(&cpu);
    assert_true(error_in(logits, expected) <= ALLOWED_ERROR);
}

/* ---- Sessions ---- */

/* The copy crosses a page of the cache, and the trims go back over it. */
static void copy_and_trim(rig *r, float (*logits)[VOCABULARY]) {
    tare_token prompt[70];
    write_tokens(prompt, TR_COUNT(prompt));
    tare_chat_options options = answer_options(r, 1);
    tare_session *copy = open_session(r, 0);
    assert_ok(r, tare_complete(r->session, prompt, TR_COUNT(prompt), &options, NULL, &r->err));
    assert_ok(r, tare_session_copy(copy, r->session, &r->err));
    assert_ok(r, tare_session_trim(r->session, 10, &r->err));
    const tare_row rows[] = {{r->session, 3, .logits = logits[0]}, {copy, 3, .logits = logits[1]}};
    assert_ok(r, tare_step(r->model, rows, TR_COUNT(rows), &r->err));
    assert_ok(r, tare_session_trim(copy, 10, &r->err));
    assert_ok(r, read_token(r, copy, logits[2]));
}

static void sessions_are_copied_and_trimmed_on_both_sides(void **state) {
    rig *r = *state;
    float expected[3][VOCABULARY], found[3][VOCABULARY];
    open_rig(r, (recipe){.sessions = 2});
    copy_and_trim(r, expected);
    rig_close(r);
    standin.set(UNRULY);
    open_rig(r, on_gpu((recipe){.sessions = 2, .gpu_layers = 2}));
    copy_and_trim(r, found);
    assert_true(error_in(expected[0], expected[1]) > ALLOWED_ERROR);
    for (size_t i = 0; i < TR_COUNT(found); i++)
        assert_true(error_in(found[i], expected[i]) <= ALLOWED_ERROR);
}

static void every_job_runs_and_repeats_itself(void **state) {
    rig *r = *state;
    standin.set(UNRULY);
    open_rig(r, seeing_on_gpu());
    for (size_t i = 0; i < job_count; i++) {
        if (!jobs[i].reads_weights && !jobs[i].opens_path)
            continue;
        put_to_sleep(r);
        uint64_t first = digest_of(r, &jobs[i]);
        assert_ok(r, tare_session_trim(r->session, 0, &r->err));
        assert_int_equal(digest_of(r, &jobs[i]), first);
    }
}

/* ---- Cancelling ---- */

typedef struct canceller {
    tare_session *session;
    uint64_t after_submissions;
    atomic_bool done;
} canceller;

static void *cancel_when_under_way(void *argument) {
    canceller *c = argument;
    for (; !atomic_load(&c->done); usleep(20))
        if (standin.count("vkQueueSubmit") > c->after_submissions)
            tare_session_cancel(c->session);
    return NULL;
}

static void assert_cancel_stops_a_step(rig *r, recipe from) {
    from.submission_multiplies = 100000;
    answer before = answer_with(r, "late transfer_queue", from);
    tare_row rows[32];
    write_rows(r, rows, TR_COUNT(rows));
    uint64_t start = standin.count("vkQueueSubmit");
    assert_ok(r, tare_step(r->model, rows, TR_COUNT(rows), &r->err));
    uint64_t whole = standin.count("vkQueueSubmit") - start;

    bool stopped_early = false; /* the other thread may be kept waiting, so it gets several tries */
    for (int tries = 0; tries < 50 && !stopped_early; tries++) {
        assert_ok(r, tare_session_trim(r->session, PROMPT_ROWS, &r->err));
        canceller c = {r->session, standin.count("vkQueueSubmit"), false};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, cancel_when_under_way, &c), 0);
        tare_status status = tare_step(r->model, rows, TR_COUNT(rows), &r->err);
        atomic_store(&c.done, true);
        pthread_join(thread, NULL);
        stopped_early = status == TARE_CANCELLED &&
                        standin.count("vkQueueSubmit") - c.after_submissions < whole / 2;
    }
    assert_true(stopped_early);
    float logits[VOCABULARY];
    assert_ok(r, read_token(r, r->session, logits));
    assert_memory_equal(logits, before.logits[1], sizeof logits);
    rig_close(r);
}

static void a_cancel_stops_a_step_between_submissions(void **state) {
    assert_cancel_stops_a_step(*state, uploaded);
    assert_cancel_stops_a_step(*state, streamed);
}

static bool refuse_to_go_on(void *calls, uint64_t done, uint64_t total) {
    *(int *)calls += done <= total;
    return false;
}

static void an_upload_can_be_cancelled(void **state) {
    rig *r = *state;
    standin.set("late");
    assert_ok(r, rig_open_runtime(r, on_gpu(uploaded)));
    int calls = 0;
    tare_model_options options = model_options_of(&r->recipe);
    options.on_progress = refuse_to_go_on;
    options.user = &calls;
    assert_fails(r, OPENED(r, tare_model_load(r->runtime, r->recipe.path, &options, &r->err)),
                 TARE_CANCELLED);
    assert_int_equal(calls, 1);
    assert_true(holds_no_device(r));
}

/* ---- Threads, sleep and fork ---- */

typedef struct asker {
    rig rig;
    answer got;
    tare_status status;
    pthread_t thread;
} asker;

static void *ask_a_few_times(void *argument) {
    asker *a = argument;
    a->status = a->rig.model ? TARE_OK : rig_load(&a->rig);
    for (int i = 0; i < 3 && a->status == TARE_OK; i++)
        a->status = ask(&a->rig, &a->got);
    return NULL;
}

/* Two share a model, and two load their own, one of them streamed. */
static void threads_that_share_a_device_get_what_one_alone_gets(void **state) {
    rig *r = *state;
    answer alone = answer_with(r, "transfer_queue late", uploaded);
    asker askers[4] = {{.rig = *r}, {.rig = *r}, {.rig = *r}, {.rig = *r}};
    askers[1].rig.session = open_session(r, 0);
    askers[2].rig.model = askers[3].rig.model = NULL;
    askers[3].rig.recipe.stream_weights = true;
    for (size_t i = 0; i < TR_COUNT(askers); i++)
        assert_int_equal(pthread_create(&askers[i].thread, NULL, ask_a_few_times, &askers[i]), 0);
    for (size_t i = 0; i < TR_COUNT(askers); i++)
        pthread_join(askers[i].thread, NULL);
    for (size_t i = 0; i < TR_COUNT(askers); i++) {
        assert_ok(&askers[i].rig, askers[i].status);
        assert_memory_equal(&askers[i].got, &alone, sizeof alone);
    }
    assert_int_equal(standin.count("vkCreateDevice"), 1);
}

static void sleep_gives_back_the_device_and_a_chat_goes_on(void **state) {
    rig *r = *state;
    open_rig(r, on_gpu((recipe){.gpu_layers = 2, .gpu_paths_off = TARE_PATH_IMPORT}));
    check_that_a_chat_goes_on(r);
    assert_int_equal(standin.count("vkCreateDevice"), 2);
    put_to_sleep(r);
    assert_true(holds_no_device(r));
    assert_int_equal(standin.count("vkCreateInstance"), 1);
}

static void sleep_can_race_with_chats_opens_trims_and_closes(void **state) {
    open_rig(*state, on_gpu((recipe){.sessions = 4}));
    print_message("%d sleeps\n", race_with_sleep(*state, full_run() ? 40 : 4));
}

static int refuse_and_close(rig *r) {
    uint64_t calls = standin.count("calls");
    bool refused = read_token(r, r->session, NULL) == TARE_ERROR_FORKED &&
                   tare_model_sleep(r->model, NULL) == TARE_ERROR_FORKED &&
                   tare_backend_unload(r->runtime, "vulkan", NULL) == TARE_ERROR_FORKED &&
                   tare_runtime_device(r->runtime, 1, &(tare_device)TARE_DEVICE_INIT, NULL) ==
                       TARE_ERROR_FORKED;
    close_session(r);
    close_model(r);
    rig_close(r);
    return !refused ? 1 : standin.count("calls") != calls ? 2 : 0;
}

static void a_child_closes_without_touching_the_driver(void **state) {
    rig *r = *state;
    const recipe cases[] = {{.gpu_layers = 2}, streamed};
    for (size_t i = 0; i < TR_COUNT(cases); i++) {
        answer before = answer_with(r, "", cases[i]);
        fflush(NULL);
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            _exit(refuse_and_close(r));
        }
        int status = -1;
        waitpid(child, &status, 0);
        assert_int_equal(status, 0);
        answer after = answer_of(r);
        assert_memory_equal(&after, &before, sizeof before);
        rig_close(r);
    }
}

int main(int argc, char **argv) {
    begin_tests(argc, argv);
    const struct CMUnitTest tests[] = {
        GPU_TEST(resident_weights_need_no_order_that_was_not_asked_for),
        GPU_TEST(experts_need_no_order_that_was_not_asked_for),
        GPU_TEST(streaming_needs_no_order_that_was_not_asked_for),
        GPU_TEST(an_image_needs_no_order_that_was_not_asked_for),
        GPU_TEST(unvalidated_missing_barriers_show_only_in_reverse),
        GPU_TEST(a_devices_small_limits_are_kept),
        GPU_TEST(a_smaller_budget_gives_more_submissions_and_the_same_answer),
        GPU_TEST(steady_generation_replays_one_submission_a_token),
        GPU_TEST(sessions_are_copied_and_trimmed_on_both_sides),
        GPU_TEST(every_job_runs_and_repeats_itself),
        GPU_TEST(a_cancel_stops_a_step_between_submissions),
        GPU_TEST(an_upload_can_be_cancelled),
        GPU_TEST(threads_that_share_a_device_get_what_one_alone_gets),
        GPU_TEST(sleep_gives_back_the_device_and_a_chat_goes_on),
        GPU_TEST(sleep_can_race_with_chats_opens_trims_and_closes),
        GPU_TEST(a_child_closes_without_touching_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
