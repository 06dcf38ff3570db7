/* Vulkan in a worker. pytest starts it with a driver chosen.
 *
 *     backend_worker_gpu TEST STANDIN */
#include "backend/worker/fixture.h"

#define ALLOWANCE_BYTES (512 * TR_KIB) /* the C library's heap, and this thread's stack */

static const char *standin_path;

static recipe on_gpu(recipe from) {
    from.device = "vulkan";
    from.context_tokens = 128;
    from.batch_rows = 32;
    return isolated(from);
}

static void assert_no_driver_here(void) {
    const char *const parts[] = {"libvulkan", "libLLVM", "libVkLayer", "libstandin"};
    for (size_t i = 0; i < TR_COUNT(parts); i++)
        assert_false(maps(getpid(), parts[i]));
}

/* The same driver does the same sums, so the results are equal to the bit. */
static tare_plan compare(rig *r, recipe from, const char *job_name) {
    const job *work = job_named(job_name);
    tr_process_usage start = tr_process_usage_now();
    open_rig(r, from);
    uint64_t answer = digest_of(r, work);
    tare_plan plan = plan_in_use(r);
    tare_memory ledger = tare_runtime_memory(r->runtime);
    assert_string_equal(plan.device, "Vulkan0");
    assert_in_range(ledger.total.device_bytes, 1, plan.memory.total.device_bytes);
    assert_in_range(ledger.peak_private_bytes, 1, plan.memory.peak_private_bytes);
    assert_true(maps(worker_at(r, 1), "libvulkan_lvp"));
    assert_int_equal(tr_process_usage_now().threads, start.threads);
    assert_no_driver_here();
    rig_close(r);

    tr_process_usage end = tr_process_usage_now();
    assert_false(has_children());
    assert_int_equal(end.descriptors, start.descriptors);
    if (!SANITIZED)
        assert_in_range(end.private_bytes, 1, start.private_bytes + ALLOWANCE_BYTES);

    open_rig(r, in_process(from));
    assert_int_equal(digest_of(r, work), answer);
    assert_int_equal(tare_runtime_memory(r->runtime).total.device_bytes, ledger.total.device_bytes);
    assert_true(maps(getpid(), "libvulkan_lvp"));
    return plan;
}

static void a_whole_model_agrees(void **state) {
    tare_plan plan = compare(*state, on_gpu((recipe){0}), "step_copy_and_trim");
    assert_int_equal(plan.gpu_layers, plan.layers);
}

static void a_model_shared_between_two_workers_agrees(void **state) {
    recipe from = on_gpu((recipe){.gpu_layers = 2, .gpu_paths_off = TARE_PATH_IMPORT});
    tare_plan plan = compare(*state, from, "step_copy_and_trim");
    assert_in_range(plan.gpu_layers, 1, plan.layers - 1);
}

static void streamed_weights_agree(void **state) {
    recipe from = on_gpu((recipe){.stream_weights = true, .gpu_paths_off = TARE_PATH_IMPORT});
    assert_true(compare(*state, from, "step_copy_and_trim").streams_weights);
}

static void vision_agrees(void **state) {
    assert_true(compare(*state, on_gpu(seeing(DENSE_GGUF)), "encode_and_step").encoder_on_gpu);
}

static void experts_on_the_cpu_agree(void **state) {
    recipe from = on_gpu((recipe){MODEL("tiny-qwen3moe.gguf"), .cpu_expert_layers = 2});
    assert_int_equal(compare(*state, from, "step_copy_and_trim").cpu_expert_layers, 2);
}

static void no_worker_stays_without_a_model(void **state) {
    rig *r = *state;
    recipe from = on_gpu((recipe){0});
    tare_model_options options = model_options_of(&from);
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, rig_open_runtime(r, from));
    assert_ok(r, tare_backend_load(r->runtime, "vulkan", NULL, &r->err));
    assert_false(has_children());
    assert_int_equal(worker_at(r, 1), 0);
    assert_false(has_children());
    r->recipe.device = "Vulkan9";
    assert_fails(r, rig_load(r), TARE_ERROR_DEVICE);
    assert_false(has_children());

    r->recipe = from;
    assert_ok(r, rig_load(r));
    signal_worker(worker_at(r, 1), SIGKILL);
    assert_fails(r, tare_model_plan(r->runtime, from.path, &options, &plan, &r->err),
                 TARE_ERROR_DEVICE);
    assert_ok(r, job_named("step_copy_and_trim")->run(r));
    assert_ok(r, tare_model_sleep(r->model, &r->err));
    assert_false(has_children());
    assert_no_driver_here();
}

/* The worker gets the host's environment, and with it the stand-in's controls. */
static tare_status open_disguised(rig *r, const char *controls) {
    setenv("TARE_STANDIN", controls, 1);
    return rig_open(r, on_gpu((recipe){.vulkan_library = standin_path}));
}

static void a_lost_device_gets_a_new_worker(void **state) {
    rig *r = *state;
    const job *work = job_named("step_copy_and_trim");
    assert_ok(r, open_disguised(r, "broken=anything lose=8"));
    pid_t worker = worker_at(r, 1);
    tare_status status = TARE_OK;
    for (int i = 0; status == TARE_OK && i < 8; i++)
        status = work->run(r);
    assert_int_equal(status, TARE_ERROR_DEVICE);
    setenv("TARE_STANDIN", "broken=anything", 1);
    assert_ok(r, work->run(r));
    assert_int_equal(kill(worker, 0), -1);
}

static void a_device_that_fails_its_check_is_refused(void **state) {
    rig *r = *state;
    assert_fails(r, open_disguised(r, "kind=discrete broken=anything"), TARE_ERROR_DEVICE);
    assert_said(r, "disagree");
    assert_false(has_children());
    assert_no_driver_here();
}

static void a_device_that_passes_its_check_is_used(void **state) {
    rig *r = *state;
    assert_ok(r, open_disguised(r, "kind=discrete"));
    assert_false(plan_in_use(r).is_unified);
    assert_true(maps(worker_at(r, 1), "libstandin"));
    assert_no_driver_here();
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    begin_tests();
    cmocka_set_test_filter(argv[1]);
    standin_path = argv[2];
    const struct CMUnitTest tests[] = {
        TEST(a_whole_model_agrees), /* these end with the driver in this process */
        TEST(a_model_shared_between_two_workers_agrees),
        TEST(streamed_weights_agree),
        TEST(vision_agrees),
        TEST(experts_on_the_cpu_agree),
        WORKER_TEST(no_worker_stays_without_a_model),
        WORKER_TEST(a_lost_device_gets_a_new_worker),
        WORKER_TEST(a_device_that_fails_its_check_is_refused),
        WORKER_TEST(a_device_that_passes_its_check_is_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
