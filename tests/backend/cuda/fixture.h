/* What the tests that go through the stand-in share. Each runs for the back end that it is told. */
#ifndef TESTS_BACKEND_CUDA_FIXTURE_H
#define TESTS_BACKEND_CUDA_FIXTURE_H

#include "backend/cuda/host.h"

static const char *backend;

static inline bool is_hip(void) {
    return strcmp(backend, "hip") == 0;
}

/* Its model is to be small, and on the back end's best device unless it names another. */
static inline void open_runtime(rig *r, recipe from, tare_isolation isolate) {
    from.device = from.device ? from.device : backend;
    *r = (rig){.recipe = on_gpu(from)};
    r->recipe.vulkan_library = NULL;
    tare_runtime_options options = runtime_options_of(&r->recipe);
    options.isolate = isolate;
    options.worker_path = WORKER;
    assert_ok(r, OPENED(r, r->runtime = tare_runtime_open(&options, &r->err)));
}

static inline tare_status load_backend(rig *r) {
    return tare_backend_load(r->runtime, backend, STANDIN, &r->err);
}

static inline void open_model(rig *r, recipe from, tare_isolation isolate) {
    open_runtime(r, from, isolate);
    assert_ok(r, load_backend(r));
    assert_ok(r, rig_load(r));
}

static inline void drop_model(rig *r) {
    close_model(r);
    r->model = NULL;
    r->session = NULL;
}

/* By the ledger and by the stand-in. NVML stays open with the back end, and holds no memory. */
static inline bool holds_nothing(const rig *r) {
    return tare_runtime_memory(r->runtime).total.device_bytes == 0 &&
           standin.count("objects") == standin.count("nvml");
}

/* The arguments are the back end, and a pattern for the tests to run. */
static inline void begin_for_backend(int argc, char **argv) {
    backend = argc > 1 ? argv[1] : "cuda";
    begin_tests(argc - 1, argv + 1);
}

#endif
