/* Whatever fails, in the driver or on the host, the call says so or gives the right answer, the
 * next call works, and nothing is left. */
#include "backend/vulkan/fixture.h"
#include "support/allocator.h"

#define QUICK_SAMPLES 6

static const recipe resident = {.gpu_paths_off = TARE_PATH_IMPORT};
static const recipe partial = {EXPERTS_MODEL, .gpu_layers = 2, .cpu_expert_layers = 2};
static const recipe streamed = {.gpu_paths_off = TARE_PATH_IMPORT, .stream_weights = true};

#define STREAMING "transfer_queue late allocation=1M"

static test_allocator allocator; /* outlives a failed assertion, as the rig does */

/* ---- Faults ---- */

typedef enum fault_kind { VULKAN_CALL, HOST_ALLOCATION, LOST_DEVICE } fault_kind;

typedef struct fault {
    fault_kind kind;
    uint64_t number; /* from 1; 0 for none */
    bool lasts;
} fault;

static void arm(fault f) {
    if (f.kind == HOST_ALLOCATION) {
        allocator.fail_at = f.number ? atomic_load(&allocator.calls) + (long)f.number : 0;
        allocator.keep_failing = f.lasts;
    } else {
        standin_set_number(f.kind == VULKAN_CALL ? "fail" : "lose", f.number);
        standin_set_number("keep_failing", f.lasts);
    }
}

static uint64_t chances_so_far(fault_kind kind) {
    if (kind == HOST_ALLOCATION)
        return (uint64_t)atomic_load(&allocator.calls);
    return standin.count(kind == VULKAN_CALL ? "results" : "vkQueueSubmit");
}

static uint64_t faults_so_far(void) {
    return standin.count("failures") + (uint64_t)atomic_load(&allocator.failures);
}

static bool is_fitting(fault_kind kind, tare_status status) {
    return (status == TARE_ERROR_MEMORY && kind != LOST_DEVICE) ||
           (status == TARE_ERROR_DEVICE && kind != HOST_ALLOCATION);
}

static void require(bool holds, const char *claim, const rig *r, fault f) {
    if (!holds)
        fail_msg("with number %d (%s) failing%s, it is false that %s: %s", (int)f.number,
                 f.kind == VULKAN_CALL ? standin.failed() : "", f.lasts ? " for good" : "", claim,
                 r->err.message);
}

/* Loads whatever is not yet loaded, and asks. */
static tare_status live(rig *r, answer *got) {
    tare_status status = tare_backend_load(r->runtime, "vulkan", STANDIN, &r->err);
    if (status == TARE_OK && !r->session) {
        tare_model_close(r->model);
        status = rig_load(r);
    }
    return status == TARE_OK ? ask(r, got) : status;
}

/* After a fault that does not last, it tries again with the same objects. One that lasts is left in
 * force, for the close. Returns how many chances to fail there were. */
static uint64_t live_through(rig *r, fault f, answer *got) {
    uint64_t faults = faults_so_far(), chances = chances_so_far(f.kind);
    arm(f);
    tare_status status = live(r, got);
    chances = chances_so_far(f.kind) - chances;
    require((faults_so_far() > faults) == (f.number > 0), "a fault was met as planned", r, f);
    if (status != TARE_OK) {
        require(f.number && is_fitting(f.kind, status), "the error is of the right kind", r, f);
        require(f.lasts || live(r, got) == TARE_OK, "the next try worked", r, f);
    }
    return chances;
}

/* ---- Two ways to try one ---- */

typedef uint64_t trial_fn(rig *r, fault f);

/* From opening the driver to closing it. */
static uint64_t try_from_nothing(rig *r, fault f) {
    answer got;
    recipe unloaded = r->recipe;
    unloaded.vulkan_library = NULL;
    unloaded.allocator = &allocator.table;
    test_allocator_init(&allocator);
    assert_ok(r, rig_open_runtime(r, unloaded));
    uint64_t idle_bytes = tare_runtime_memory(r->runtime).total.private_bytes;
    uint64_t chances = live_through(r, f, &got);
    close_model(r);
    require(holds_no_device(r), "the device went with the model", r, f);
    assert_ok(r, tare_backend_unload(r->runtime, "vulkan", &r->err));
    require(standin.count("objects") == 0, "no object was left", r, f);
    require(tare_runtime_memory(r->runtime).total.private_bytes == idle_bytes,
            "the ledger came back to where it began", r, f);
    rig_close(r);
    require(atomic_load(&allocator.live_blocks) == 0, "no block was left", r, f);
    arm((fault){f.kind, 0, false});
    return chances;
}

static answer kept_answer;

/* With kernels, which the rig's own model keeps compiled, unless the fault costs it its device. */
static uint64_t try_beside(rig *r, fault f) {
    answer got;
    rig guest = {r->recipe, r->runtime, .model = NULL};
    uint64_t objects = standin.count("objects"), devices = standin.count("vkCreateDevice");
    tare_bytes held = tare_runtime_memory(r->runtime).total;
    uint64_t chances = live_through(&guest, f, &got);
    require(distance(&got, &kept_answer) < 1e-4, "the answer is right", &guest, f);
    if (standin.count("vkCreateDevice") > devices)
        answer_of(r);
    close_model(&guest);
    require(standin.count("objects") <= objects, "no object was left", &guest, f);
    require(tare_runtime_memory(r->runtime).total.device_bytes == held.device_bytes &&
                tare_runtime_memory(r->runtime).total.private_bytes == held.private_bytes,
            "the ledger came back to where it began", &guest, f);
    return chances;
}

/* ---- Sweeps ---- */

static void sweep(rig *r, trial_fn *trial, fault_kind kind, bool lasts, uint64_t samples) {
    uint64_t count = trial(r, (fault){kind, 0, false}), stride = tr_divide_up(count, samples);
    print_message("%d chances to fail, and one in %d tried\n", (int)count, (int)stride);
    assert_true(count > 1);
    for (uint64_t n = 1 + (stride - 1) / (lasts ? 1 : 2); n <= count; n += stride)
        trial(r, (fault){kind, n, lasts});
}

static void sweep_both_ways(rig *r, recipe from, fault_kind kind) {
    uint64_t samples = full_run() ? UINT32_MAX : QUICK_SAMPLES;
    standin.set(NO_KERNELS);
    r->recipe = on_gpu(from);
    if (from.cpu_expert_layers) /* with no kernels, the CPU would be sent to experts at random */
        r->recipe.path = MODEL("tiny-llama.gguf");
    sweep(r, try_from_nothing, kind, false, samples);
    if (kind != LOST_DEVICE)
        sweep(r, try_from_nothing, kind, true, samples);

    standin.set("broken=");
    test_allocator_init(&allocator);
    from.allocator = &allocator.table;
    open_rig(r, on_gpu(from));
    kept_answer = assert_answers_as_the_cpu(r);
    sweep(r, try_beside, kind, false, full_run() ? samples : samples / 2);
}

static void any_call_may_fail_with_resident_weights(void **state) {
    sweep_both_ways(*state, resident, VULKAN_CALL);
}

static void any_call_may_fail_with_some_layers_on_the_cpu(void **state) {
    sweep_both_ways(*state, partial, VULKAN_CALL);
}

static void any_call_may_fail_while_streaming(void **state) {
    standin.set(STREAMING);
    sweep_both_ways(*state, streamed, VULKAN_CALL);
}

static void any_call_may_fail_with_an_image(void **state) {
    sweep_both_ways(*state, seeing_on_gpu(), VULKAN_CALL);
}

static void any_allocation_may_fail_with_some_layers_on_the_cpu(void **state) {
    sweep_both_ways(*state, partial, HOST_ALLOCATION);
}

static void any_allocation_may_fail_while_streaming(void **state) {
    standin.set(STREAMING);
    sweep_both_ways(*state, streamed, HOST_ALLOCATION);
}

static void any_allocation_may_fail_with_an_image(void **state) {
    sweep_both_ways(*state, seeing_on_gpu(), HOST_ALLOCATION);
}

static void any_submission_may_lose_the_device(void **state) {
    standin.set(STREAMING);
    sweep_both_ways(*state, streamed, LOST_DEVICE);
}

/* The check needs its kernels every time, so this is always a sample. */
static void a_call_or_allocation_may_fail_while_a_gpu_is_checked(void **state) {
    rig *r = *state;
    standin.set("kind=discrete");
    r->recipe = on_gpu((recipe){.gpu_layers = 1});
    sweep(r, try_from_nothing, VULKAN_CALL, true, full_run() ? 24 : 2);
    sweep(r, try_from_nothing, HOST_ALLOCATION, true, full_run() ? 24 : 2);
}

/* ---- Afterwards ---- */

static void after_a_loss_a_new_model_opens_and_the_old_ones_wake_afresh(void **state) {
    rig *r = *state;
    open_rig(r, on_gpu(resident));
    rig neighbour = *r, newcomer = *r;
    assert_ok(&neighbour, rig_load(&neighbour));
    answer before = assert_answers_as_the_cpu(r), after;
    answer_of(&neighbour);
    standin.set("lose=1");
    assert_fails(r, read_token(r, r->session, NULL), TARE_ERROR_DEVICE);
    assert_mentions(r->err.message, "lost");

    assert_ok(&newcomer, rig_load(&newcomer));
    assert_int_equal(standin.count("VkDevice"), 2);
    rig *all[] = {&newcomer, r, &neighbour};
    for (size_t i = 0; i < TR_COUNT(all); i++) {
        if (all[i] != &newcomer)
            assert_fails(all[i], read_token(all[i], all[i]->session, NULL), TARE_ERROR_EMPTIED);
        after = answer_of(all[i]);
        assert_memory_equal(&after, &before, sizeof before);
    }
    assert_int_equal(standin.count("VkDevice"), 1);
    for (size_t i = 0; i < TR_COUNT(all); i++)
        tare_model_close(all[i]->model);
    assert_true(holds_no_device(r));
}

static void a_close_straight_after_a_loss_reaches_zero(void **state) {
    rig *r = *state;
    standin.set("late");
    open_rig(r, on_gpu(streamed));
    answer_of(r);
    standin.set("lose=1");
    assert_fails(r, read_token(r, r->session, NULL), TARE_ERROR_DEVICE);
    close_model(r);
    assert_true(holds_no_device(r));
    assert_ok(r, rig_load(r));
    assert_answers_as_the_cpu(r);
}

/* The device runs out although it said that there was room, as when another program takes it. */
static void running_out_of_device_memory_at_any_level_is_survived(void **state) {
    rig *r = *state;
    standin.set("kind=software");
    open_rig(r, on_gpu(resident));
    answer before = assert_answers_as_the_cpu(r), after;
    uint64_t peak = standin.count("peak_device_bytes"), levels = full_run() ? 20 : 2;
    for (uint64_t i = 0; i < levels; i++) {
        close_model(r);
        assert_true(holds_no_device(r));
        r->model = NULL;
        r->session = NULL;
        standin_set_number("cap", peak - 1 - peak / levels * i);
        assert_fails(r, live(r, &after), TARE_ERROR_MEMORY);
        assert_mentions(r->err.message, "memory");
        standin.set("cap=0");
        rig newcomer = *r;
        assert_ok(&newcomer, rig_load(&newcomer));
        after = answer_of(&newcomer);
        assert_memory_equal(&after, &before, sizeof before);
        assert_ok(r, live(r, &after));
        close_model(&newcomer);
        assert_memory_equal(&after, &before, sizeof before);
    }
}

static void a_step_that_runs_out_of_device_memory_changes_no_session(void **state) {
    rig *r = *state;
    open_rig(r, on_gpu((recipe){.sessions = 2}));
    answer expected = answer_of(r), got;
    assert_ok(r, tare_session_trim(r->session, PROMPT_ROWS, &r->err));
    const tare_row rows[] = {{r->session, 9, .logits = NULL}, {.session = open_session(r, 0)}};
    standin_set_number("cap", standin.count("device_bytes"));
    assert_fails(r, tare_step(r->model, rows, TR_COUNT(rows), &r->err), TARE_ERROR_MEMORY);
    assert_fails(r, tare_session_copy(rows[1].session, r->session, &r->err), TARE_ERROR_MEMORY);
    assert_int_equal(tare_session_length(rows[1].session), 0);
    assert_ok(r, read_token(r, r->session, got.logits[1]));
    assert_memory_equal(got.logits[1], expected.logits[1], sizeof got.logits[1]);
}

int main(int argc, char **argv) {
    begin_tests(argc, argv);
    const struct CMUnitTest tests[] = {
        GPU_TEST(any_call_may_fail_with_resident_weights),
        GPU_TEST(any_call_may_fail_with_some_layers_on_the_cpu),
        GPU_TEST(any_call_may_fail_while_streaming),
        GPU_TEST(any_call_may_fail_with_an_image),
        GPU_TEST(any_allocation_may_fail_with_some_layers_on_the_cpu),
        GPU_TEST(any_allocation_may_fail_while_streaming),
        GPU_TEST(any_allocation_may_fail_with_an_image),
        GPU_TEST(any_submission_may_lose_the_device),
        GPU_TEST(a_call_or_allocation_may_fail_while_a_gpu_is_checked),
        GPU_TEST(after_a_loss_a_new_model_opens_and_the_old_ones_wake_afresh),
        GPU_TEST(a_close_straight_after_a_loss_reaches_zero),
        GPU_TEST(running_out_of_device_memory_at_any_level_is_survived),
        GPU_TEST(a_step_that_runs_out_of_device_memory_changes_no_session),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
