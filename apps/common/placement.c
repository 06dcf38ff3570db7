#include "common/placement.h"

#include "common/device_settings.h"

bool placement_read_device(placement *p, tare_runtime *runtime, tare_error *err) {
    size_t index = 0;
    do {
        p->device = (tare_device)TARE_DEVICE_INIT;
        if (tare_runtime_device(runtime, index++, &p->device, err) != TARE_OK)
            return false;
    } while (strcmp(p->device.name, p->plan.device) != 0);
    return true;
}

bool placement_read(placement *p, tare_runtime *runtime, tare_model *model, tare_error *err) {
    *p = (placement){.plan = TARE_PLAN_INIT};
    return tare_model_get_plan(model, &p->plan, err) == TARE_OK &&
           placement_read_device(p, runtime, err);
}

/* ---- In words ---- */

static void add(placement_text *line, const char *format, ...) TR_PRINTF(2, 3);

static void add(placement_text *line, const char *format, ...) {
    size_t size = strlen(line->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text + size, sizeof line->text - size, format, arguments);
    va_end(arguments);
}

static void add_gpu_share(placement_text *line, const placement *p) {
    const tare_plan *plan = &p->plan;
    add(line, "%s (%s)", plan->device, p->device.description);
    if (plan->layers) /* a diffuser has none */
        add(line, ": %d of %d layers%s", plan->gpu_layers, plan->layers,
            plan->encoder_on_gpu ? " and the vision encoder" : "");
    if (plan->cpu_expert_layers)
        add(line, ", the experts of the first %d on the CPU", plan->cpu_expert_layers);
    if (plan->imports_weights)
        add(line, ", weights read in place");
    else if (plan->streams_weights)
        add(line, ", weights streamed");
    if (p->device.rejected_paths)
        add(line, "; paths that failed their check are not used (%s)",
            device_path_names(p->device.rejected_paths).text);
}

placement_text placement_describe(const placement *p) {
    placement_text line = {""};
    if (placement_has_gpu(p))
        add_gpu_share(&line, p);
    else
        add(&line, "the CPU");
    if (p->plan.note[0])
        add(&line, "%s %s", placement_has_gpu(p) ? ";" : ":", p->plan.note);
    return line;
}

void placement_tell(const placement *p, app_context *app) {
    placement_text line = placement_describe(p);
    uint64_t hash = tr_text_hash(tr_text_of(line.text));
    if (hash != app->told_placement)
        output_print(&app->log, "tare: running on %s\n", line.text);
    app->told_placement = hash;
}

/* ---- As JSON ---- */

void placement_put_paths(json_writer *json, const char *key, uint64_t paths) {
    json_open(json, key, '[');
    for (unsigned path = 1; tare_gpu_path_name(path); path <<= 1)
        if (paths & path)
            json_put(json, NULL, json_string(tare_gpu_path_name(path)));
    json_close(json, ']');
}

void placement_put(const placement *p, json_writer *json) {
    const tare_plan *plan = &p->plan;
    json_put(json, "device", json_string(plan->device));
    json_open(json, "placement", '{');
    if (placement_has_gpu(p)) {
        json_put(json, "description", json_string(p->device.description));
        json_put(json, "layers", json_integer(plan->layers));
        json_put(json, "gpu_layers", json_integer(plan->gpu_layers));
        json_put(json, "cpu_expert_layers", json_integer(plan->cpu_expert_layers));
        json_put(json, "streams_weights", json_bool(plan->streams_weights));
        json_put(json, "imports_weights", json_bool(plan->imports_weights));
        json_put(json, "encoder_on_gpu", json_bool(plan->encoder_on_gpu));
        placement_put_paths(json, "paths", p->device.paths);
        placement_put_paths(json, "rejected_paths", p->device.rejected_paths);
    }
    json_put(json, "note", json_text_or_null(plan->note));
    json_close(json, '}');
}
