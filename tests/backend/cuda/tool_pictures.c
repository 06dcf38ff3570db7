/* A diffuser on a card: what it holds there by the driver's count, and what a failure leaves.
 * tests/diffusion judges the pictures, so these mostly run without kernels. */
#include <signal.h>

#include "backend/cuda/fixture.h"

#define LATENT_CHANNELS 16
#define SIDE 64

/* The card is checked with its kernels, when it is first opened. */
static void open_diffuser(rig *r, recipe from, tare_isolation isolate) {
    open_model(r, from, isolate);
    digest_of(r, job_named("plan_picture"));
}

static tare_plan plan_for(rig *r, const tare_picture_options *options) {
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, tare_diffuser_plan(r->diffuser, options, &plan, &r->err));
    return plan;
}

typedef struct device_use {
    uint64_t most, stepping, last;
} device_use;

static uint64_t bytes_on_card(void) {
    return standin.count("device_bytes") - standin.count("contexts") * STANDIN_CONTEXT_BYTES;
}

static bool note_progress(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    device_use *use = user;
    use->last = bytes_on_card();
    use->most = TR_MAX(use->most, use->last);
    return true;
}

static bool note_step(void *user, const tare_preview *preview) {
    (void)preview;
    ((device_use *)user)->stepping = bytes_on_card();
    return true;
}

static tare_picture_options watched(tare_picture_options options) {
    options.width = options.height = SIDE;
    options.on_progress = note_progress;
    options.on_preview = note_step;
    return options;
}

static device_use paint_within_plan(rig *r, tare_picture_options options) {
    device_use use = {0};
    options.user = &use;
    tare_memory planned = plan_for(r, &options).memory;
    assert_ok(r, generate(r, &options));
    assert_in_range(use.most, planned.total.device_bytes * 9 / 10, planned.total.device_bytes);
    assert_true(holds_nothing(r));
    return use;
}

static void each_stage_returns_the_cards_memory_within_the_plan(void **state) {
    static const float latent[LATENT_CHANNELS * SIDE / 8 * SIDE / 8];
    rig *r = *state;
    open_diffuser(r, painting(SEPARATE_FILES), TARE_ISOLATE_OFF);
    standin.set("hollow");
    picture_parts parts;
    tare_picture_options whole = watched(elaborate_picture(r, &parts)), unsourced = whole;
    tare_picture_options decoding = watched(small_picture(r));
    unsourced.source = NULL;
    decoding.steps = 0;
    decoding.noise = latent;
    decoding.noise_count = TR_COUNT(latent);
    device_use use = paint_within_plan(r, whole);
    assert_int_equal(use.last, paint_within_plan(r, decoding).last);
    assert_int_equal(use.stepping, paint_within_plan(r, unsourced).stepping);
}

/* Each budget is a byte less than the last plan took, until the card has nothing to do. */
static void no_budget_is_passed(void **state) {
    rig *r = *state;
    open_diffuser(r, painting(DIFFUSERS_FOLDER), TARE_ISOLATE_OFF);
    standin.set("hollow");
    picture_parts parts;
    tare_picture_options options = watched(elaborate_picture(r, &parts));
    options.steps = 1;
    int shared_with_the_cpu = 0;
    for (tare_plan plan; (plan = plan_for(r, &options)).memory.total.device_bytes;) {
        if (r->recipe.device_budget_bytes)
            assert_in_range(plan.memory.total.device_bytes, 1, r->recipe.device_budget_bytes);
        shared_with_the_cpu += strstr(plan.note, "so the CPU takes") != NULL;
        paint_within_plan(r, options);
        tare_diffuser_close(r->diffuser);
        r->recipe.device_budget_bytes = plan.memory.total.device_bytes - 1;
        assert_ok(r, rig_load(r));
    }
    assert_true(shared_with_the_cpu > 0);
    assert_string_equal(plan_for(r, &options).device, "CPU");
    assert_int_equal(paint_within_plan(r, options).most, 0);
}

static void any_call_may_fail_during_a_picture(void **state) {
    rig *r = *state;
    const job *work = job_named("picture_to_picture");
    open_diffuser(r, painting(SEPARATE_FILES), TARE_ISOLATE_OFF);
    uint64_t idle_bytes = tare_runtime_memory(r->runtime).total.private_bytes;
    standin.set("reset hollow");
    digest_of(r, work);
    uint64_t count = standin.count("results"), samples = full_run() ? 1000 : 20;
    for (uint64_t n = 1; n <= count; n += tr_divide_up(count, samples)) {
        standin.set("reset hollow");
        standin_set_number("fail", n);
        tare_status status = work->run(r);
        if (standin.count("failures") != 1 || standin.count("depth") || !holds_nothing(r) ||
            (status != TARE_OK && status != TARE_ERROR_MEMORY && status != TARE_ERROR_DEVICE))
            fail_msg("call %d (%s): status %d: %s", (int)n, standin.failed(), status,
                     r->err.message);
        assert_int_equal(tare_runtime_memory(r->runtime).total.private_bytes, idle_bytes);
    }
    digest_of(r, work);
}

static bool lose_the_card(void *user, const tare_preview *preview) {
    (void)user, (void)preview;
    standin.set("lose=1");
    return true;
}

static void a_card_lost_between_steps_is_an_error_that_leaves_nothing(void **state) {
    rig *r = *state;
    open_diffuser(r, painting(SEPARATE_FILES), TARE_ISOLATE_OFF);
    standin.set("hollow");
    tare_picture_options options = small_picture(r);
    options.steps = 2;
    options.on_preview = lose_the_card;
    for (int tries = 0; tries < 2; tries++) {
        assert_fails(r, generate(r, &options), TARE_ERROR_DEVICE);
        assert_mentions(r->err.message, "only a new process, or a worker");
        assert_true(holds_nothing(r));
    }
}

static bool kill_the_worker(void *user, const tare_preview *preview) {
    (void)preview;
    int64_t worker = device_at(user, 1).worker_process_id;
    assert_true(worker > 0);
    return kill((pid_t)worker, SIGKILL) == 0;
}

static void after_its_worker_dies_the_next_picture_starts_another(void **state) {
    rig *r = *state;
    open_model(r, painting(SEPARATE_FILES), TARE_ISOLATE_ON);
    uint64_t expected = digest_of(r, job_named("text_to_picture"));
    tare_picture_options options = small_picture(r);
    options.on_preview = kill_the_worker;
    assert_fails(r, generate(r, &options), TARE_ERROR_DEVICE);
    assert_int_equal(tare_runtime_memory(r->runtime).total.device_bytes, 0);
    assert_int_equal(digest_of(r, job_named("text_to_picture")), expected);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(each_stage_returns_the_cards_memory_within_the_plan),
        GPU_TEST(no_budget_is_passed),
        GPU_TEST(any_call_may_fail_during_a_picture),
        GPU_TEST(a_card_lost_between_steps_is_an_error_that_leaves_nothing),
        GPU_TEST(after_its_worker_dies_the_next_picture_starts_another),
    };
    begin_for_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
