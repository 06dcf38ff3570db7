/* Runs the cycles of `tare audit`, whatever they open. */
#include "cli/audit.h"

bool audit_find_workers(tare_runtime *runtime, const placement *where, int64_t ids[MAX_WORKERS],
                        tare_error *err) {
    tare_device cpu = TARE_DEVICE_INIT;
    bool ok = tare_runtime_device(runtime, 0, &cpu, err) == TARE_OK;
    ids[0] = cpu.worker_process_id;
    ids[1] = placement_has_gpu(where) ? where->device.worker_process_id : 0;
    return ok;
}

/* Their shared pages are mostly the same file's. */
tr_process_usage audit_usage(const int64_t ids[MAX_WORKERS], size_t *count) {
    tr_process_usage all = tr_process_usage_now();
    for (size_t i = 0; i < MAX_WORKERS; i++) {
        tr_process_usage worker = ids[i] ? tr_process_usage_of(ids[i]) : (tr_process_usage){0};
        all.private_bytes += worker.private_bytes;
        all.shared_bytes = TR_MAX(all.shared_bytes, worker.shared_bytes);
        all.threads += worker.threads;
        all.descriptors += worker.descriptors;
        all.mappings += worker.mappings;
        *count += worker.threads > 0;
    }
    return all;
}

/* Planning may try a driver, and find no use for it. The cycles then stay off it, and what
 * it kept is not held against them. */
static void settle_on_cpu(app_context *app, audit *a, model_settings *model) {
    placement_tell(&a->planned, app);
    model->is_placement_told = true;
    model->device.name = DEVICE_CPU;
    tr_process_usage now = tr_process_usage_now();
    a->before.private_bytes = now.private_bytes;
    a->before.shared_bytes = now.shared_bytes;
    a->before.mappings = now.mappings;
    if (a->driver_may_stay)
        a->before = now;
}

static bool make_plan(app_context *app, audit *a, const audit_subject *subject, tare_error *err) {
    model_settings *model = subject->model;
    if (!subject->plan(subject->user, &a->planned, err))
        return false;
    a->driver_may_stay = device_may_start_for_good(&model->device);
    if (!placement_has_gpu(&a->planned) && !device_is_cpu(&model->device))
        settle_on_cpu(app, a, model);
    return true;
}

bool audit_run(app_context *app, const audit_subject *subject, size_t count, bool as_json,
               tare_error *err) {
    audit a = {.count = count, .findings = {.arena = &app->arena}};
    a.cycles = TR_NEW(&app->arena, cycle_figures, count, err);
    if (!a.cycles)
        return false;
    for (size_t i = 0; i < count; i++) /* touched now, or they would look like growth */
        a.cycles[i] = (cycle_figures){.driver_loaded_bytes = DRIVER_DOES_NOT_SAY,
                                      .driver_closed_bytes = DRIVER_DOES_NOT_SAY};
    a.before = tr_process_usage_now();
    if (!a.before.private_bytes)
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "this system does not report a process's memory");
    if (!make_plan(app, &a, subject, err))
        return false;

    if (!as_json)
        audit_print_heading(&app->out, &a);
    for (size_t i = 0; i < count; i++) {
        if (!output_flush(&app->out, err) || !subject->cycle(app, subject->user, &a.cycles[i], err))
            return false;
        if (!as_json)
            audit_print_cycle(&app->out, &a, i);
    }
    if (!audit_judge(&a, err) || (as_json && !audit_print_json(app, &a, err)))
        return false;
    if (!as_json)
        audit_print_ending(&app->out, &a);
    return !a.findings.size ||
           TR_FAIL(err, TARE_ERROR_MEMORY, "the audit failed: %s", a.findings.data);
}
