/* The public side of a runtime's back ends and devices. */
#include <stdio.h>

#include "base/system.h"
#include "engine/runtime.h"

tare_status tare_backend_load(tare_runtime *runtime, const char *name, const char *library_path,
                              tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, runtime) &&
              TR_REQUIRE(&call, name, "the back end's name is NULL") &&
              tr_registry_load(&runtime->registry, name, library_path, &call.err);
    return tr_call_end(&call, ok, err);
}

tare_status tare_backend_unload(tare_runtime *runtime, const char *name, tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, runtime) &&
              TR_REQUIRE(&call, name, "the back end's name is NULL") &&
              tr_registry_unload(&runtime->registry, name, &call.err);
    return tr_call_end(&call, ok, err);
}

static void describe_cpu(tare_runtime *runtime, tare_device *out) {
    const tr_device_options *options = &runtime->registry.options;
    *out = (tare_device){sizeof *out, "CPU", .kind = TARE_DEVICE_CPU};
    snprintf(out->description, sizeof out->description, "%s kernels, %d thread%s",
             options->cpu_kernels, options->threads, options->threads == 1 ? "" : "s");
    out->total_bytes = tr_total_memory();
    out->free_bytes = TR_MIN(tr_available_memory(), out->total_bytes);
    out->held_bytes = atomic_load(&runtime->object.account.private_bytes);
    out->worker_process_id = tr_registry_cpu_worker(&runtime->registry);
    out->used_bytes = tr_process_usage_now().private_bytes;
}

tare_status tare_runtime_device(tare_runtime *runtime, size_t index, tare_device *device,
                                tare_error *err) {
    tr_call call;
    tare_device full = TARE_DEVICE_INIT;
    bool ok =
        tr_call_begin(&call, runtime) && TR_REQUIRE(&call, device, "the device is NULL") &&
        tr_struct_read(&full, device, "device", &call.err) &&
        (!index || tr_registry_list(&runtime->registry, index - 1, &full) ||
         TR_FAIL(&call.err, TARE_ERROR_LIMIT, "the loaded back ends have no device %zu", index));
    if (ok && !index)
        describe_cpu(runtime, &full);
    if (ok)
        tr_struct_write(device, &full);
    return tr_call_end(&call, ok, err);
}
