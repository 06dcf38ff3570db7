/* Whichever call of the driver fails, tare says so or gives the right answer, and leaves nothing.
 * After a plain failure the next call works. After a kernel's fault only a new worker does. */
#include "backend/cuda/fixture.h"

#define EVERY UINT32_MAX

typedef struct fault {
    uint64_t number; /* from 1; 0 for none */
    bool is_sticky;
} fault;

typedef struct sweep {
    const char *words; /* for the stand-in */
    bool reloads;      /* the driver too, so the device is checked each time */
    bool is_sticky;
    uint64_t samples;
} sweep;

static void require(bool holds, const char *claim, const rig *r, fault f) {
    if (!holds)
        fail_msg("with call %d (%s) failing%s, it is false that %s: %s", (int)f.number,
                 standin.failed(), f.is_sticky ? " for good" : "", claim, r->err.message);
}

/* Loads whatever is not yet loaded, and asks. */
static tare_status live(rig *r, answer *got) {
    tare_status status = load_backend(r);
    if (status == TARE_OK && !r->session) {
        drop_model(r);
        status = rig_load(r);
    }
    return status == TARE_OK ? ask(r, got) : status;
}

/* Returns how many calls could have failed. With no fault, it sets `expected`. */
static uint64_t live_through(rig *r, sweep how, fault f, answer *expected) {
    answer got;
    if (how.reloads)
        assert_ok(r, tare_backend_unload(r->runtime, backend, &r->err));
    uint64_t idle_bytes = tare_runtime_memory(r->runtime).total.private_bytes;
    standin.set("reset");
    standin.set(how.words);
    standin_set_number("fail", f.number);
    standin_set_number("sticky", f.is_sticky);

    tare_status status = live(r, f.number ? &got : expected);
    uint64_t chances = standin.count("results");
    require(standin.count("failures") == (f.number > 0), "the fault was met", r, f);
    if (f.is_sticky) {
        require(status == TARE_ERROR_DEVICE, "the device was lost", r, f);
        require(live(r, &got) == TARE_ERROR_DEVICE, "it stayed lost", r, f);
    } else if (status != TARE_OK) {
        require(f.number && (status == TARE_ERROR_MEMORY || status == TARE_ERROR_DEVICE),
                "the error is of the right kind", r, f);
        require(live(r, &got) == TARE_OK, "the next try worked", r, f);
    }
    if (f.number && !f.is_sticky && !strstr(how.words, "hollow"))
        require(distance(&got, expected) < 1e-4, "the answer is right", r, f);
    require(standin.count("depth") == 0, "no context stayed current", r, f);

    drop_model(r);
    if (how.reloads)
        assert_ok(r, tare_backend_unload(r->runtime, backend, &r->err));
    require(holds_nothing(r), "nothing was left", r, f);
    require(tare_runtime_memory(r->runtime).total.private_bytes == idle_bytes,
            "the ledger came back to where it began", r, f);
    return chances;
}

static void run_sweep(rig *r, sweep how) {
    answer expected;
    uint64_t count = live_through(r, how, (fault){0}, &expected);
    uint64_t stride = tr_divide_up(count, how.samples);
    print_message("%d calls can fail, and one in %d is tried\n", (int)count, (int)stride);
    assert_true(count > 1);
    for (uint64_t n = 1 + (stride - 1) / 2; n <= count; n += stride)
        live_through(r, how, (fault){n, how.is_sticky}, &expected);
}

/* Every call is tried without kernels, and a sample with them. */
static void sweep_a_model(rig *r, recipe from) {
    open_model(r, from, TARE_ISOLATE_OFF);
    assert_answers_as_the_cpu(r);
    drop_model(r);
    run_sweep(r, (sweep){"hollow", .samples = EVERY});
    run_sweep(r, (sweep){"hollow", .is_sticky = true, EVERY});
    run_sweep(r, (sweep){"reverse", .samples = full_run() ? 40 : 2});
}

static void any_call_may_fail_with_resident_weights(void **state) {
    sweep_a_model(*state, (recipe){0});
}

static void any_call_may_fail_while_streaming(void **state) {
    sweep_a_model(*state, (recipe){.stream_weights = true});
}

static void any_call_may_fail_with_some_layers_on_the_cpu(void **state) {
    sweep_a_model(*state, (recipe){EXPERTS_MODEL, .gpu_layers = 2, .cpu_expert_layers = 2});
}

static void any_call_may_fail_with_an_image(void **state) {
    sweep_a_model(*state, seeing(DENSE_GGUF));
}

static void any_call_may_fail_while_cards_are_found(void **state) {
    rig *r = *state;
    open_runtime(r, (recipe){0}, TARE_ISOLATE_OFF);
    standin.set("devices=2");
    uint64_t n = 1;
    for (tare_status status = TARE_ERROR_DEVICE; status != TARE_OK; n++) {
        require(standin.count("objects") == 0, "nothing was left", r, (fault){.number = n - 1});
        standin_set_number("fail", n);
        status = load_backend(r);
        assert_int_equal(standin.count("failures"), n - (status == TARE_OK));
    }
    assert_true(n > 10);
}

/* The check needs its kernels every time, so this is a sample. */
static void any_call_may_fail_while_a_card_is_checked(void **state) {
    rig *r = *state;
    open_runtime(r, (recipe){.gpu_layers = 1}, TARE_ISOLATE_OFF);
    run_sweep(r, (sweep){"", .reloads = true, .samples = 8});
    run_sweep(r, (sweep){"", .reloads = true, .is_sticky = true, 8});
}

/* ---- A kernel's fault ---- */

static void after_a_fault_the_error_names_the_remedy_and_the_cpu_works(void **state) {
    rig *r = *state;
    answer got;
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    standin.set("lose=1");
    for (int tries = 0; tries < 2; tries++) {
        assert_fails(r, ask(r, &got), TARE_ERROR_DEVICE);
        assert_mentions(r->err.message, "only a new process, or a worker");
    }
    assert_true(holds_nothing(r));

    drop_model(r);
    r->recipe.device = BEST_DEVICE;
    assert_ok(r, rig_load(r));
    assert_string_equal(plan_in_use(r).device, "CPU");
    assert_mentions(plan_in_use(r).note, "was lost");
}

static void after_a_fault_in_a_worker_the_next_call_starts_another(void **state) {
    rig *r = *state;
    enum { LAUNCH = 20 }; /* after the check, the load and the first answer */
    char word[32];
    float logits[VOCABULARY];
    snprintf(word, sizeof word, "lose=%d", LAUNCH);
    setenv(STANDIN_VARIABLE, word, 1);
    open_model(r, (recipe){0}, TARE_ISOLATE_ON);
    unsetenv(STANDIN_VARIABLE);
    answer before = assert_answers_as_the_cpu(r);
    int64_t worker = device_at(r, 1).worker_process_id;

    tare_status status = TARE_OK;
    for (int i = 0; status == TARE_OK && i < LAUNCH; i++)
        status = read_token(r, r->session, logits);
    assert_int_equal(status, TARE_ERROR_DEVICE);
    answer after = answer_of(r);
    assert_memory_equal(&after, &before, sizeof after);
    assert_int_not_equal(device_at(r, 1).worker_process_id, worker);
    assert_int_equal(standin.count("calls"), 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(any_call_may_fail_with_resident_weights),
        GPU_TEST(any_call_may_fail_while_streaming),
        GPU_TEST(any_call_may_fail_with_some_layers_on_the_cpu),
        GPU_TEST(any_call_may_fail_with_an_image),
        GPU_TEST(any_call_may_fail_while_cards_are_found),
        GPU_TEST(any_call_may_fail_while_a_card_is_checked),
        GPU_TEST(after_a_fault_the_error_names_the_remedy_and_the_cpu_works),
        GPU_TEST(after_a_fault_in_a_worker_the_next_call_starts_another),
    };
    begin_for_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
