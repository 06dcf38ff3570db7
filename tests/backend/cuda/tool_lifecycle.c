/* tare gives back all that it takes of a card, and leaves the driver's other users alone. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "backend/cuda/fixture.h"
#include "backend/cuda/images.h"
#include "support/allocator.h"

#define CYCLES 1000

/* tests/model has the exact comparisons, which cannot run under the sanitizers. */
static void whole_models_answer_as_the_cpu(void **state) {
    const recipe recipes[] = {{.path = QUANTISED_MODEL}, seeing(EXPERTS_GGUF)};
    rig *r = *state;
    open_runtime(r, (recipe){0}, TARE_ISOLATE_OFF);
    assert_ok(r, load_backend(r));
    for (size_t i = 0; i < TR_COUNT(recipes); i++) {
        r->recipe.path = recipes[i].path;
        r->recipe.projector_path = recipes[i].projector_path;
        r->recipe.image_min_tokens = recipes[i].image_min_tokens;
        assert_ok(r, rig_load(r));
        assert_answers_as_the_cpu(r);
        drop_model(r);
    }
}

/* ---- Giving back ---- */

/* The first and the last cycle run their kernels. */
static void a_thousand_cycles_leave_nothing(void **state) {
    rig *r = *state;
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    answer first = assert_answers_as_the_cpu(r);
    drop_model(r);
    uint64_t idle_bytes = tare_runtime_memory(r->runtime).total.private_bytes;
    for (int cycle = 1; cycle < CYCLES; cycle++) {
        standin_set_number("hollow", cycle < CYCLES - 1);
        assert_ok(r, rig_load(r));
        answer got = answer_of(r);
        if (cycle == CYCLES - 1)
            assert_memory_equal(&got, &first, sizeof got);
        drop_model(r);
        assert_true(holds_nothing(r));
        assert_int_equal(tare_runtime_memory(r->runtime).total.private_bytes, idle_bytes);
    }
    assert_int_equal(standin.count("ModuleLoadData"), CYCLES);
    assert_int_equal(standin.count("CtxDestroy"), is_hip() ? 0 : CYCLES);
}

static void sleep_gives_back_the_context_and_waking_makes_another(void **state) {
    rig *r = *state;
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    answer before = assert_answers_as_the_cpu(r);
    assert_int_equal(standin.count("contexts"), !is_hip());
    assert_int_equal(standin.count("device_bytes"),
                     tare_runtime_memory(r->runtime).total.device_bytes +
                         (is_hip() ? 0 : STANDIN_CONTEXT_BYTES));
    assert_ok(r, tare_model_sleep(r->model, &r->err));
    assert_true(holds_nothing(r));

    answer after = answer_of(r);
    assert_memory_equal(&after, &before, sizeof after);
    assert_int_equal(standin.count("ModuleLoadData"), 2);
}

static void steady_generation_is_one_launch_a_token(void **state) {
    rig *r = *state;
    enum { TOKENS = 10 };
    float logits[VOCABULARY];
    open_model(r, (recipe){.path = EXPERTS_MODEL}, TARE_ISOLATE_OFF);
    assert_answers_as_the_cpu(r);
    standin.set("reset");
    for (int i = 0; i < TOKENS; i++)
        assert_ok(r, read_token(r, r->session, logits));
    assert_int_equal(standin.count("GraphLaunch"), TOKENS);
    assert_int_equal(standin.count("EventSynchronize"), TOKENS);
    assert_int_equal(standin.count("EventRecord"), TOKENS);
    assert_int_equal(standin.count("results"), 3 * TOKENS); /* so nothing is built or allocated */
}

/* ---- The host ---- */

static struct {
    pthread_t thread;
    uint64_t context, device, looks, disturbances;
    test_allocator allocator;
    tare_allocator watched;
} host;

static void look(void) {
    if (!pthread_equal(pthread_self(), host.thread))
        return;
    host.looks++;
    host.disturbances +=
        standin.count("context") != host.context || standin.count("depth") != (host.context != 0) ||
        standin.count("device") != host.device || standin.count("capture_mode") != 0;
}

static bool look_at_text(void *user, const char *text, size_t size) {
    (void)user, (void)text, (void)size;
    look();
    return true;
}

static bool look_at_progress(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    look();
    return true;
}

static bool look_and_commit(void *user, void *start, size_t size) {
    look();
    return host.allocator.table.commit(user, start, size);
}

static void assert_called_back(void) {
    assert_true(host.looks > 0);
    host.looks = 0;
}

static void use_every_callback(rig *r) {
    tare_model_options loading = model_options_of(&r->recipe);
    loading.on_progress = look_at_progress;
    tare_model_close(tare_model_load(r->runtime, r->recipe.path, &loading, &r->err));
    assert_called_back();
    tare_chat_options options = answer_options(r, 3);
    options.on_text = look_at_text;
    options.on_progress = look_at_progress;
    tare_image image = noise(IMAGE_SIDE, IMAGE_SIDE, 0);
    tare_message message = about(&image, 1, "What?");
    assert_ok(r, tare_chat(r->session, &message, 1, &options, NULL, &r->err));
    assert_called_back();
}

/* The host has a context and a tensor on the card that tare takes, or in HIP on another. */
static void the_hosts_context_stays_current_and_its_tensor_intact(void **state) {
    rig *r = *state;
    static const char tensor[] = "the host's tensor";
    bool hip = is_hip();
    tr_cu_api api = hip ? hip_api() : cuda_api();
    tr_cu_context context = NULL;
    tr_cu_address address;
    standin.set("devices=2");
    assert_int_equal(api.Init(0), 0);
    assert_int_equal(hip ? api.SetDevice(1) : api.CtxCreate(&context, 0, 0), 0);
    assert_int_equal(api.MemAlloc(&address, sizeof tensor), 0);
    memcpy((void *)address, tensor, sizeof tensor);
    host.thread = pthread_self();
    host.context = (uintptr_t)context;
    host.device = hip;
    test_allocator_init(&host.allocator);
    host.watched = host.allocator.table;
    host.watched.commit = look_and_commit;

    recipe from = seeing(DENSE_GGUF);
    from.device = hip ? "HIP0" : "CUDA0";
    from.allocator = &host.watched;
    standin.set("capturing");
    open_model(r, from, TARE_ISOLATE_OFF);
    assert_called_back();
    standin.set("hollow");
    assert_ok(r, tare_model_sleep(r->model, &r->err)); /* so that no memory is poisoned */
    use_every_callback(r);
    for (size_t i = 0; i < job_count; look(), i++)
        if (!jobs[i].is_slow)
            digest_of(r, &jobs[i]);
    device_at(r, 1);
    look();
    rig_close(r);
    standin.set("capturing=0");
    look();
    assert_int_equal(host.disturbances, 0);

    assert_string_equal((char *)address, tensor);
    assert_int_equal(api.MemFree(address), 0);
    assert_int_equal(hip ? api.SetDevice(0) : api.CtxDestroy(context), 0);
}

static void *answer_and_close(void *state) {
    rig *r = state;
    static answer got;
    bool ok = ask(r, &got) == TARE_OK;
    drop_model(r);
    return ok && standin.count("depth") == 0 ? &got : NULL;
}

static void another_thread_may_use_and_close_a_model(void **state) {
    rig *r = *state;
    pthread_t thread;
    void *got;
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    answer expected = answer_of(r);
    assert_int_equal(pthread_create(&thread, NULL, answer_and_close, r), 0);
    assert_int_equal(pthread_join(thread, &got), 0);
    assert_non_null(got);
    assert_memory_equal(got, &expected, sizeof expected);
    assert_true(holds_nothing(r));
}

static void a_forked_child_closes_without_calling_the_driver(void **state) {
    rig *r = *state;
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    answer_of(r);
    uint64_t calls = standin.count("calls"), objects = standin.count("objects");
    pid_t child = fork();
    if (child == 0) {
        rig_close(r);
        _exit(standin.count("calls") != calls || standin.count("objects") != objects);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* ---- Devices ---- */

static void listing_makes_no_context_and_nvml_gives_this_process_its_own_figure(void **state) {
    rig *r = *state;
    standin.set("devices=2 memory=3G neighbour");
    open_runtime(r, (recipe){.device = is_hip() ? "hip1" : "cuda1"}, TARE_ISOLATE_OFF);
    assert_ok(r, load_backend(r));
    assert_string_equal(device_at(r, 2).name, is_hip() ? "HIP1" : "CUDA1");
    assert_int_equal(device_at(r, 2).free_bytes, (uint64_t)3 << 30);
    assert_int_equal(standin.count("CtxCreate"), 0);

    assert_ok(r, rig_load(r));
    uint64_t used = standin.count("device_bytes");
    assert_int_equal(device_at(r, 1).free_bytes, (uint64_t)3 << 30);
    assert_int_equal(device_at(r, 2).free_bytes, ((uint64_t)3 << 30) - used);
    assert_int_equal(device_at(r, 2).used_bytes, is_hip() ? UINT64_MAX : used);
    drop_model(r);
    standin.set("neighbour=0");
    assert_int_equal(device_at(r, 2).used_bytes, is_hip() ? UINT64_MAX : 0);
}

static void without_nvml_a_model_is_planned_by_what_the_driver_has_free(void **state) {
    rig *r = *state;
    standin.set("no_nvml memory=3G");
    open_model(r, (recipe){0}, TARE_ISOLATE_OFF);
    assert_int_equal(device_at(r, 1).used_bytes, UINT64_MAX);
    assert_int_equal(device_at(r, 1).free_bytes,
                     ((uint64_t)3 << 30) - standin.count("device_bytes"));
}

/* Without a name it goes on to Vulkan, if pytest has offered it, or to the CPU. With one it fails.
 */
static void assert_falls_back(rig *r, const char *words, const char *reason) {
    const char *vulkan = getenv("VULKAN_STANDIN");
    open_runtime(r, (recipe){.device = BEST_DEVICE}, TARE_ISOLATE_OFF);
    assert_ok(r, load_backend(r));
    assert_ok(r, tare_backend_unload(r->runtime, backend, &r->err)); /* its path is remembered */
    if (vulkan)
        assert_ok(r, tare_backend_load(r->runtime, "vulkan", vulkan, &r->err));
    standin.set(words);
    assert_ok(r, rig_load(r));
    tare_plan plan = plan_in_use(r);
    assert_string_equal(plan.device, vulkan ? "Vulkan0" : "CPU");
    assert_mentions(plan.note, reason);
    assert_int_equal(standin.count("objects"), 0);

    drop_model(r);
    r->recipe.device = backend;
    assert_fails(r, rig_load(r), TARE_ERROR_DEVICE);
    assert_mentions(r->err.message, reason);
}

static void falls_back_from_a_card_that_has_no_kernels(void **state) {
    assert_falls_back(*state, "no_binary", "this build has kernels only for");
}

static void falls_back_from_a_driver_with_no_card(void **state) {
    assert_falls_back(*state, "no_device", "no device");
}

static void falls_back_from_an_old_cuda_card(void **state) {
    assert_falls_back(*state, "capability=70", "older than Turing");
}

/* A driver before 12.0 cannot even be asked for its functions. */
static void falls_back_from_an_old_cuda_driver(void **state) {
    int version = tr_image_for_cuda().least_driver - 1000 + 80;
    char word[32];
    snprintf(word, sizeof word, "version=%d", version);
    assert_falls_back(*state, word, version < TR_CUDA_API_VERSION ? "update it" : "too old");
}

static void a_card_whose_kernels_are_wrong_is_passed_over(void **state) {
    assert_falls_back(*state, "hollow", "disagree with the CPU");
}

/* ---- Isolation ---- */

static void only_hip_has_a_worker_by_default_and_sleep_ends_it(void **state) {
    rig *r = *state;
    open_model(r, (recipe){0}, TARE_ISOLATE_AUTO);
    assert_answers_as_the_cpu(r);
    pid_t worker = (pid_t)device_at(r, 1).worker_process_id;
    assert_int_equal(worker != 0, is_hip());
    assert_int_equal(standin.count("calls") == 0, is_hip());
    assert_ok(r, tare_model_sleep(r->model, &r->err));
    assert_true(!worker || kill(worker, 0) != 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(whole_models_answer_as_the_cpu),
        GPU_TEST(a_thousand_cycles_leave_nothing),
        GPU_TEST(sleep_gives_back_the_context_and_waking_makes_another),
        GPU_TEST(steady_generation_is_one_launch_a_token),
        GPU_TEST(the_hosts_context_stays_current_and_its_tensor_intact),
        GPU_TEST(another_thread_may_use_and_close_a_model),
        GPU_TEST(a_forked_child_closes_without_calling_the_driver),
        GPU_TEST(listing_makes_no_context_and_nvml_gives_this_process_its_own_figure),
        GPU_TEST(without_nvml_a_model_is_planned_by_what_the_driver_has_free),
        GPU_TEST(falls_back_from_a_card_that_has_no_kernels),
        GPU_TEST(falls_back_from_a_driver_with_no_card),
        GPU_TEST(falls_back_from_an_old_cuda_card),
        GPU_TEST(falls_back_from_an_old_cuda_driver),
        GPU_TEST(a_card_whose_kernels_are_wrong_is_passed_over),
        GPU_TEST(only_hip_has_a_worker_by_default_and_sleep_ends_it),
    };
    begin_for_backend(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
