/* tare audit, for a diffuser. That holds its scratch, its device and its workers only while it
 * paints, so they are measured then. */
#include "cli/audit.h"
#include "cli/commands.h"
#include "cli/image_job.h"

#define AUDITED_SIDE 256

typedef struct watch {
    image_job job;
    uint8_t *pixels;

    /* Of the cycle under way. */
    cycle_figures *figures;
    int64_t workers[MAX_WORKERS];
    tare_error err; /* why it cancelled the call, if it did */
} watch;

static bool take_sample(void *user, uint64_t done, uint64_t total) {
    watch *w = user;
    cycle_figures *figures = w->figures;
    placement now = w->job.where;
    (void)done, (void)total;
    if (!not_interrupted(&w->err) || !placement_read_device(&now, w->job.runtime, &w->err) ||
        !audit_find_workers(w->job.runtime, &now, w->workers, &w->err))
        return false;
    size_t workers = 0;
    tr_process_usage usage = audit_usage(w->workers, &workers);
    tare_bytes ledger = tare_runtime_memory(w->job.runtime).total;
    figures->workers = TR_MAX(figures->workers, workers);
    figures->peak_bytes = TR_MAX(figures->peak_bytes, usage.private_bytes);
    if (ledger.device_bytes > figures->ledger_device_bytes) {
        figures->ledger_device_bytes = ledger.device_bytes;
        figures->driver_loaded_bytes = now.device.used_bytes;
    }
    return true;
}

static bool paint(watch *w, tare_error *err) {
    image_job *job = &w->job;
    cycle_figures *figures = w->figures;
    if (!image_generate(job, w->pixels, NULL, err)) {
        if (w->err.status != TARE_OK)
            *err = w->err;
        return false;
    }
    tare_memory ledger = tare_runtime_memory(job->runtime);
    figures->ledger_bytes = ledger.total.private_bytes;
    figures->ledger_peak_bytes = ledger.peak_private_bytes;
    figures->plan_bytes = job->where.plan.memory.peak_private_bytes;
    figures->plan_device_bytes = job->where.plan.memory.total.device_bytes;
    figures->loaded = tr_process_usage_now();
    figures->peak_bytes = TR_MAX(figures->peak_bytes, figures->loaded.private_bytes);
    if (!placement_has_gpu(&job->where))
        return true;
    figures->ledger_closed_device_bytes = ledger.total.device_bytes;
    if (!placement_read_device(&job->where, job->runtime, err))
        return false;
    figures->driver_closed_bytes = job->where.device.used_bytes;
    return true;
}

static bool run_cycle(app_context *app, void *user, cycle_figures *figures, tare_error *err) {
    watch *w = user;
    w->figures = figures;
    bool ok = image_open(&w->job, err) && image_check_fit(&w->job, err);
    if (ok && !w->job.settings->model.is_placement_told)
        placement_tell(&w->job.where, app);
    ok = ok && paint(w, err);
    image_close(&w->job);
    figures->closed = audit_usage(w->workers, &figures->workers_after_close);
    return ok;
}

static bool make_plan(void *user, placement *planned, tare_error *err) {
    image_job *job = &((watch *)user)->job;
    bool ok = image_open(job, err);
    *planned = job->where;
    image_close(job);
    return ok;
}

static void default_to_little_work(image_settings *s) {
    if (!s->prompt && !s->prompt_path)
        s->prompt = "a lighthouse at dusk";
    if (!s->width && !s->height && !s->source_path)
        s->width = s->height = AUDITED_SIDE;
    s->steps = TR_MAX(s->steps, 1);
}

static bool run(app_context *app, void *settings, tare_error *err) {
    image_settings *s = settings;
    watch w = {0};
    default_to_little_work(s);
    if (!image_prepare(&w.job, app, s, err) || !image_locate(&w.job, app, err) ||
        !(w.pixels = TR_NEW(&app->arena, uint8_t, image_pixel_bytes(&w.job), err)))
        return false;
    memset(w.pixels, 0, image_pixel_bytes(&w.job)); /* touched now, or they would look kept */
    w.job.options.on_progress = take_sample;
    w.job.options.user = &w;
    audit_subject subject = {make_plan, run_cycle, &w, &s->model};
    return audit_run(app, &subject, (size_t)s->cycles, s->json, err);
}

static const flag_spec flags[] = {{"--cycles", "N", flag_integer, offsetof(image_settings, cycles),
                                   .least = 1, .most = MAX_CYCLES,
                                   .help = "how often to open, generate and close [10]"},
                                  {0}};

static const flag_group groups[] = {
    {"Audit (by default one step at 256 by 256; no file is written)", flags, 0},
    IMAGE_FLAG_GROUPS,
    {0}};

const command_spec audit_diffuser_command = {
    .name = "audit",
    .summary = "Check with the system that closing a diffuser gives everything back",
    .usage = "--diffusion-model FILE --llm FILE --vae FILE [flags of `tare image`]",
    .groups = groups,
    .settings_size = sizeof image_defaults,
    .defaults = &image_defaults,
    .run = run};
