/* How much of a model a GPU takes, and that the plan, the ledger and the driver agree on it. */
#include "backend/vulkan/fixture.h"
#include "backend/vulkan/vulkan.h"
#include "engine/runtime.h"

#define LAYERS 3 /* of the tiny text models, with the output */

/* So that every layer's cache outweighs any rounding. */
#define LONG_CONTEXT 8192

static void open_runtime(rig *r, const char *settings, recipe from) {
    standin.set(settings);
    assert_ok(r, rig_open_runtime(r, on_gpu(from)));
}

/* In the rig's open runtime, so that the device is checked only once. */
static tare_plan plan_with(rig *r, recipe from) {
    tare_model_options options = model_options_of(&from);
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, tare_model_plan(r->runtime, from.path, &options, &plan, &r->err));
    return plan;
}

static uint64_t device_bytes_with(rig *r, int32_t gpu_layers, int32_t cpu_expert_layers) {
    recipe from = r->recipe;
    from.device_budget_bytes = 0;
    from.gpu_layers = gpu_layers;
    from.cpu_expert_layers = cpu_expert_layers;
    return plan_with(r, from).memory.total.device_bytes;
}

static tare_plan plan_within(rig *r, uint64_t budget_bytes) {
    r->recipe.device_budget_bytes = budget_bytes;
    tare_plan plan = plan_with(r, r->recipe);
    assert_true(plan.fits);
    assert_true(plan.memory.total.device_bytes <= budget_bytes);
    return plan;
}

/* ---- Fitting ---- */

static void a_margin_is_left_of_what_the_driver_says_is_free(void **state) {
    rig *r = *state;
    open_runtime(r, "kind=software heap=4G budget=3G " NO_KERNELS,
                 (recipe){.context_tokens = LONG_CONTEXT});
    assert_int_equal(device_at(r, 1).free_bytes, 3072 * TR_MIB);
    tare_plan plan = plan_with(r, r->recipe);
    uint64_t margin = plan.margin_bytes, needed = plan.memory.total.device_bytes;
    assert_in_range(margin, 256 * TR_MIB, 1024 * TR_MIB);
    uint64_t kept = 3072 * TR_MIB - plan.available_device_bytes; /* the open device has a little */
    assert_in_range(kept, margin, margin + TR_MIB);

    standin_set_number("budget", kept + needed);
    plan = plan_with(r, r->recipe);
    assert_true(plan.gpu_layers == LAYERS && !plan.note[0]);
    standin_set_number("budget", kept + needed - 1);
    plan = plan_with(r, r->recipe);
    assert_in_range(plan.gpu_layers, 1, LAYERS - 1);
    assert_mentions(plan.note, "layer");

    standin_set_number("budget", margin);
    assert_ok(r, rig_load(r));
    plan = plan_in_use(r);
    assert_string_equal(plan.device, "CPU");
    assert_mentions(plan.note, "every layer");
    assert_true(holds_no_device(r));

    plan = plan_within(r, needed);
    assert_true(plan.gpu_layers == LAYERS && plan.margin_bytes == 0);
}

static void a_budget_takes_as_many_layers_as_fit_and_no_more(void **state) {
    rig *r = *state;
    open_runtime(r, "kind=software",
                 (recipe){.context_tokens = LONG_CONTEXT, .gpu_paths_off = TARE_PATH_IMPORT});
    for (int32_t layers = LAYERS; layers > 0; layers--) {
        uint64_t needed = device_bytes_with(r, layers, 0);
        tare_plan plan = plan_within(r, needed);
        assert_int_equal(plan.gpu_layers, layers);
        assert_int_equal(plan.note[0] != 0, layers < LAYERS);
        assert_int_equal(plan_within(r, needed - 1).gpu_layers, layers - 1);

        r->recipe.device_budget_bytes = needed;
        standin_set_number("cap", needed);
        assert_ok(r, rig_load(r));
        assert_answers_as_the_cpu(r);
        close_model(r);
        standin.set("cap=0");
    }
}

static void experts_go_to_the_cpu_before_layers_do(void **state) {
    rig *r = *state;
    open_runtime(r, "", (recipe){EXPERTS_MODEL, .gpu_paths_off = TARE_PATH_IMPORT});
    for (int32_t moved = 1; moved < LAYERS; moved++) {
        tare_plan plan = plan_within(r, device_bytes_with(r, LAYERS, moved));
        assert_true(plan.gpu_layers == LAYERS && plan.cpu_expert_layers == moved);
        assert_mentions(plan.note, "experts");
    }
    assert_ok(r, rig_load(r));
    assert_answers_as_the_cpu(r);
    close_model(r);
    tare_plan plan = plan_within(r, r->recipe.device_budget_bytes - 1);
    assert_true(plan.gpu_layers < LAYERS);

    r->recipe.cpu_expert_layers = NO_LAYERS;
    plan = plan_within(r, device_bytes_with(r, LAYERS, NO_LAYERS) - 1);
    assert_true(plan.gpu_layers < LAYERS && plan.cpu_expert_layers == 0);
}

static void an_encoder_that_does_not_fit_goes_to_the_cpu_with_a_note(void **state) {
    rig *r = *state;
    open_runtime(r, "", seeing_on_gpu());
    assert_true(plan_with(r, r->recipe).encoder_on_gpu);
    recipe asked = r->recipe;
    asked.encoder_on_cpu = true;
    tare_plan text_alone = plan_with(r, asked);
    assert_true(!text_alone.encoder_on_gpu && !text_alone.note[0]);
    tare_plan plan = plan_within(r, text_alone.memory.total.device_bytes);
    assert_true(!plan.encoder_on_gpu && plan.gpu_layers == text_alone.gpu_layers);
    assert_mentions(plan.note, "encoder");
    assert_ok(r, rig_load(r));
    assert_answers_as_the_cpu(r);
}

static void layers_that_were_asked_for_and_do_not_fit_are_refused_before_any_work(void **state) {
    rig *r = *state;
    open_runtime(r, "", (recipe){.gpu_layers = LAYERS, .gpu_paths_off = TARE_PATH_IMPORT});
    r->recipe.device_budget_bytes = device_bytes_with(r, LAYERS, 0) - 1;
    tare_plan plan = plan_with(r, r->recipe);
    assert_true(!plan.fits && plan.gpu_layers == LAYERS);
    assert_fails(r, rig_load(r), TARE_ERROR_MEMORY);
    assert_mentions(r->err.message, "Vulkan0");
    assert_true(standin.count("peak_device_bytes") < r->recipe.device_budget_bytes / 4);
    assert_true(holds_no_device(r));
}

static void a_session_that_cannot_fit_on_the_device_when_full_is_refused(void **state) {
    rig *r = *state;
    open_runtime(r, "", (recipe){.context_tokens = LONG_CONTEXT});
    tare_plan plan = plan_with(r, r->recipe);
    r->recipe.device_budget_bytes =
        plan.memory.total.device_bytes + plan.session_device_bytes * 3 / 2;
    assert_ok(r, rig_load(r));
    tare_session *second = open_session(r, 0);
    assert_fails(r, OPENED(r, tare_session_open(r->model, NULL, &r->err)), TARE_ERROR_MEMORY);
    assert_mentions(r->err.message, "device");
    tare_session_close(second);
    open_session(r, 0);
}

static void what_a_model_may_yet_take_is_not_offered_to_the_next(void **state) {
    rig *r = *state;
    open_runtime(r, "kind=software heap=1G", (recipe){.context_tokens = LONG_CONTEXT});
    tare_plan alone = plan_with(r, r->recipe);
    assert_ok(r, rig_load(r));
    uint64_t devices_own = alone.memory.by_purpose[TARE_FOR_STACKS].device_bytes;
    uint64_t promised = alone.memory.total.device_bytes - devices_own;
    assert_true(standin.count("device_bytes") < promised);
    uint64_t left = plan_with(r, r->recipe).available_device_bytes;
    assert_true(left <= alone.available_device_bytes - promised);
}

static void a_model_wakes_into_the_memory_that_is_then_free(void **state) {
    rig *r = *state;
    open_runtime(r, "kind=software heap=1G", (recipe){.context_tokens = LONG_CONTEXT});
    uint64_t kept = 1024 * TR_MIB - plan_with(r, r->recipe).available_device_bytes;
    uint64_t tight = kept + device_bytes_with(r, 2, 0);
    assert_ok(r, rig_load(r));
    const struct {
        uint64_t budget;
        int32_t layers;
    } nights[] = {{tight, 2}, {1, 0}, {0, LAYERS}};
    for (size_t i = 0; i < TR_COUNT(nights); i++) {
        assert_ok(r, tare_model_sleep(r->model, &r->err));
        standin_set_number("budget", nights[i].budget);
        assert_answers_as_the_cpu(r);
        tare_plan plan = plan_in_use(r);
        assert_int_equal(plan.gpu_layers, nights[i].layers);
        assert_int_equal(plan.note[0] != 0, nights[i].layers < LAYERS);
    }
}

/* ---- Unified memory ---- */

static void a_refused_import_becomes_a_copy_that_the_plan_counts_as_ram(void **state) {
    rig *r = *state;
    open_rig(r, on_gpu((recipe){0}));
    tare_plan imported = plan_in_use(r);
    uint64_t weight_bytes = tare_model_get_info(r->model)->weight_bytes;
    assert_true(imported.is_unified && imported.imports_weights);
    assert_true(standin.count("imported_bytes") > weight_bytes / 2);
    assert_true(imported.memory.by_purpose[TARE_FOR_WEIGHTS].device_bytes < weight_bytes / 8);
    assert_answers_as_the_cpu(r);
    close_model(r);

    standin.set("refuse_imports");
    assert_ok(r, rig_load(r));
    tare_plan copied = plan_in_use(r);
    assert_false(copied.imports_weights);
    assert_true(copied.memory.by_purpose[TARE_FOR_WEIGHTS].device_bytes >= weight_bytes * 9 / 10);
    assert_answers_as_the_cpu(r);
    rig_close(r);

    recipe from = r->recipe;
    from.gpu_layers = LAYERS;
    from.memory_limit_bytes =
        copied.memory.peak_private_bytes + copied.memory.total.device_bytes - 1;
    assert_false(plan_of(r, from).fits);
    from.memory_limit_bytes += weight_bytes / 4;
    assert_true(plan_of(r, from).fits);
}

/* ---- The plan, the ledger and the driver ---- */

static void assert_ledger_agrees(rig *r) {
    tare_memory held = tare_runtime_memory(r->runtime);
    tare_device device = device_at(r, 1);
    assert_int_equal(held.total.device_bytes, standin.count("device_bytes"));
    assert_int_equal(device.held_bytes, held.total.device_bytes);
    assert_int_equal(device.used_bytes, held.total.device_bytes);
    assert_true(standin.count("host_bytes") <= held.total.private_bytes);
}

/* Fills two sessions, the second by a copy. An image is as large as the plan allows. */
static void assert_plan_holds(rig *r, const char *settings, recipe from) {
    static float logits[VOCABULARY];
    tare_image image = noise(IMAGE_SIDE, IMAGE_SIDE, 0);
    from.planned_image = from.projector_path ? &image : NULL;
    from.context_tokens = 70;
    from.sessions = 2;
    open_runtime(r, settings, from);
    tare_plan plan = plan_with(r, r->recipe);
    standin.set("reset"); /* of the peak, which the check has raised */
    standin.set(settings);
    assert_ok(r, rig_load(r));
    assert_ledger_agrees(r);
    answer_of(r);
    assert_ledger_agrees(r);

    tare_row rows[32];
    for (size_t left; (left = (size_t)(70 - tare_session_length(r->session)));) {
        for (size_t i = 0; i < TR_COUNT(rows); i++)
            rows[i] = (tare_row){r->session, token_at(i), .logits = i ? NULL : logits};
        assert_ok(r, tare_step(r->model, rows, TR_MIN(left, TR_COUNT(rows)), &r->err));
    }
    tare_session *second = open_session(r, 0);
    assert_ok(r, tare_session_copy(second, r->session, &r->err));
    assert_ledger_agrees(r);
    assert_int_equal(tare_session_memory(second).total.device_bytes, plan.session_device_bytes);

    uint64_t planned = plan.memory.total.device_bytes, peak = standin.count("peak_device_bytes");
    tare_memory held = tare_runtime_memory(r->runtime);
    print_message("device: plan %llu, driver %llu; private: plan %llu, ledger %llu\n",
                  (unsigned long long)planned, (unsigned long long)peak,
                  (unsigned long long)plan.memory.peak_private_bytes,
                  (unsigned long long)held.peak_private_bytes);
    assert_in_range(peak, planned - planned / 10 - plan.session_device_bytes, planned);
    assert_true(held.peak_private_bytes <= plan.memory.peak_private_bytes);
    assert_ok(r, tare_session_trim(second, 0, &r->err));
    assert_int_equal(tare_session_memory(second).total.device_bytes, 0);
    assert_ledger_agrees(r);
}

static void the_plan_holds_on_a_discrete_gpu(void **state) {
    assert_plan_holds(*state, "kind=discrete", (recipe){0});
}

static void the_plan_holds_while_streaming(void **state) {
    assert_plan_holds(*state, "kind=software transfer_queue " NO_KERNELS,
                      (recipe){.gpu_paths_off = TARE_PATH_IMPORT, .stream_weights = true});
}

static void the_plan_holds_with_experts_on_the_cpu(void **state) {
    assert_plan_holds(*state, "kind=software", (recipe){EXPERTS_MODEL, .cpu_expert_layers = 1});
}

static void the_plan_holds_with_an_image(void **state) {
    assert_plan_holds(*state, "kind=software refuse_imports " NO_KERNELS, seeing_on_gpu());
}

/* No set of models has so many, so they are asked for directly. */
static void a_device_holds_1024_pipelines(void **state) {
    rig *r = *state;
    open_runtime(r, NO_KERNELS, (recipe){0});
    tr_registry *registry = &r->runtime->registry;
    tr_device *device = tr_registry_acquire_gpu(registry, "vulkan", false, &r->err);
    assert_non_null(device);
    tr_vulkan *v = (tr_vulkan *)device;
    tr_variant variant = {TR_KERNEL_angles, {0}};
    VkPipeline pipeline;
    while (tr_vulkan_pipeline(v, variant, &pipeline, &r->err))
        variant.constants[3]++;
    uint64_t pipelines = standin.count("VkPipeline");
    variant.constants[3]--;
    bool has_last = tr_vulkan_pipeline(v, variant, &pipeline, &r->err);
    tr_registry_release(registry, device);
    assert_int_equal(pipelines, 1024);
    assert_true(has_last);
    assert_int_equal(r->err.status, TARE_ERROR_LIMIT);
    assert_mentions(r->err.message, "1024 pipelines");
}

int main(int argc, char **argv) {
    begin_tests(argc, argv);
    const struct CMUnitTest tests[] = {
        GPU_TEST(a_margin_is_left_of_what_the_driver_says_is_free),
        GPU_TEST(a_budget_takes_as_many_layers_as_fit_and_no_more),
        GPU_TEST(experts_go_to_the_cpu_before_layers_do),
        GPU_TEST(an_encoder_that_does_not_fit_goes_to_the_cpu_with_a_note),
        GPU_TEST(layers_that_were_asked_for_and_do_not_fit_are_refused_before_any_work),
        GPU_TEST(a_session_that_cannot_fit_on_the_device_when_full_is_refused),
        GPU_TEST(what_a_model_may_yet_take_is_not_offered_to_the_next),
        GPU_TEST(a_model_wakes_into_the_memory_that_is_then_free),
        GPU_TEST(a_refused_import_becomes_a_copy_that_the_plan_counts_as_ram),
        GPU_TEST(the_plan_holds_on_a_discrete_gpu),
        GPU_TEST(the_plan_holds_while_streaming),
        GPU_TEST(the_plan_holds_with_experts_on_the_cpu),
        GPU_TEST(the_plan_holds_with_an_image),
        GPU_TEST(a_device_holds_1024_pipelines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
