#include "engine/runtime.h"

#include <string.h>

#include "base/pool.h"
#include "base/system.h"

#define ALL_PATHS (2 * TARE_PATH_TRANSFER_QUEUE - 1)

static void destroy_runtime(tr_object *object) {
    tr_registry_close(&((tare_runtime *)object)->registry);
}

static const tr_class runtime_class = {"runtime", sizeof(tare_runtime), NULL, destroy_runtime};

const char *tare_version(void) {
    return TARE_VERSION;
}

static bool check_options(const tare_runtime_options *options, tare_error *err) {
    const tare_allocator *a = options->allocator;
    if (options->threads < 0 || options->threads > TR_MAX_THREADS)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "threads is %d; it must be from 0 to %d",
                       (int)options->threads, TR_MAX_THREADS);
    if (options->gpu_paths_off > ALL_PATHS)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "gpu_paths_off is not a sum of tare_gpu_path");
    if ((unsigned)options->isolate > TARE_ISOLATE_OFF)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "isolate is not a tare_isolation");
    if (options->worker_path && strlen(options->worker_path) >= TR_MAX_LIBRARY_PATH)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "worker_path may have %d bytes",
                       TR_MAX_LIBRARY_PATH - 1);
    if (a && !(a->reserve && a->commit && a->decommit && a->release))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "the allocator lacks one of its four functions");
    if (a && (!a->page_bytes || a->page_bytes & (a->page_bytes - 1)))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "the allocator's page_bytes is %zu; it must be a power of two",
                       a->page_bytes);
    return true;
}

tare_runtime *tare_runtime_open(const tare_runtime_options *given, tare_error *err) {
    tare_error ignored;
    err = err ? err : &ignored;
    tare_runtime_options options = TARE_RUNTIME_OPTIONS_INIT;
    if (!tr_struct_read(&options, given, "runtime options", err) || !check_options(&options, err))
        return NULL;
    const char *kernels = tr_cpu_kernels_choose(options.cpu_kernels, err);
    tare_runtime *runtime =
        kernels ? tr_object_open_root(&runtime_class, options.allocator, err) : NULL;
    if (!runtime)
        return NULL;

    runtime->object.tree = &runtime->tree;
    runtime->object.account.limit_bytes = options.memory_limit_bytes;
    tr_tree_init(&runtime->tree);
    int threads = options.threads ? options.threads : tr_usable_cores();
    tr_registry_init(&runtime->registry, &runtime->object.account,
                     (tr_device_options){TR_MIN(threads, TR_MAX_THREADS), kernels,
                                         options.gpu_paths_off,
                                         .submission_multiplies = options.submission_multiplies});
    tr_registry_isolate(&runtime->registry, options.isolate, options.worker_path);
    return runtime;
}

void tare_runtime_close(tare_runtime *runtime) {
    tr_object_close((tr_object *)runtime);
}

int32_t tare_runtime_threads(const tare_runtime *runtime) {
    return runtime ? runtime->registry.options.threads : 0;
}

const char *tare_runtime_cpu_kernels(const tare_runtime *runtime) {
    return runtime ? runtime->registry.options.cpu_kernels : NULL;
}

tare_memory tare_runtime_memory(const tare_runtime *runtime) {
    return runtime ? tr_account_report(&runtime->object.account) : (tare_memory){0};
}

uint64_t tr_runtime_available(const tare_runtime *runtime, uint64_t holds) {
    const tr_account *account = &runtime->object.account;
    uint64_t others_hold = tr_less(atomic_load(&account->private_bytes), holds);
    uint64_t others_need = TR_MAX(others_hold, atomic_load(&runtime->promised_bytes));
    uint64_t from_system = tr_available_memory();
    if (from_system != UINT64_MAX)
        from_system = tr_less(from_system + holds, others_need - others_hold);
    uint64_t from_limit =
        account->limit_bytes ? tr_less(account->limit_bytes, others_need) : UINT64_MAX;
    return TR_MIN(from_system, from_limit);
}

uint64_t tr_device_available(const tr_device *gpu, const tare_device *about) {
    return tr_less(about->free_bytes,
                   tr_less(atomic_load(&gpu->promised_bytes), about->held_bytes));
}
