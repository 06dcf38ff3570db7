/* tare audit: opens, generates and closes again and again, and asks the system what is left. */
#include "cli/audit.h"

#include "cli/album.h"
#include "cli/commands.h"
#include "cli/survey.h"

#define PATTERN_SIDE 512 /* of the picture that stands in when none is given */

typedef struct audit_settings {
    model_settings model;
    attachment_settings attachments;
    const char *prompt, *folder;
    int32_t cycles;
    int32_t max_tokens;
    bool json;
} audit_settings;

#define AT(field) offsetof(audit_settings, field)

static const flag_spec flags[] = {
    {"--cycles", "N", flag_integer, AT(cycles), .least = 1, .most = MAX_CYCLES,
     .help = "how often to open, generate and close [10]"},
    {"-p --prompt", "TEXT", flag_text, AT(prompt), .help = "the prompt of each cycle"},
    {"-n --predict --n-predict", "N", flag_integer, AT(max_tokens), .least = 1, .most = INT32_MAX,
     .help = "tokens to generate in each [8]"},
    {"--each", "FOLDER", flag_text, AT(folder),
     .help = "encode its largest picture; no caption is written"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

static conversation conversation_for(app_context *app, const audit_settings *s) {
    conversation c = {.app = app,
                      .options = TARE_CHAT_OPTIONS_INIT,
                      .sampling = TARE_SAMPLING_INIT,
                      .context_tokens = s->model.context_tokens,
                      .watches_memory = true};
    c.options.max_tokens = s->max_tokens;
    c.options.ignore_end = true;
    c.sampling.seed = 0;
    return c;
}

static bool attach_pattern(tr_arena *arena, attachment_settings *attachments, tare_error *err) {
    const size_t size = (size_t)3 * PATTERN_SIDE * PATTERN_SIDE;
    uint8_t *pixels = TR_NEW(arena, uint8_t, size, err);
    attachments->items = pixels ? TR_NEW(arena, attachment, 1, err) : NULL;
    if (!attachments->items)
        return false;
    for (size_t i = 0; i < size; i++)
        pixels[i] = (uint8_t)(i ^ (i >> 11));
    attachments->count = 1;
    attachments->items->path = "the test pattern";
    attachments->items->clip.image = (tare_image){pixels, PATTERN_SIDE, .height = PATTERN_SIDE};
    return true;
}

static int64_t area_of(const tare_image *image) {
    return (int64_t)image->width * image->height;
}

static bool attach_largest(app_context *app, audit_settings *s, tare_error *err) {
    album a;
    if (s->attachments.count)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "--each takes no --image or --video");
    attachment *largest = TR_NEW(&app->arena, attachment, 1, err);
    if (!largest || !album_open(&a, app, s->folder, err))
        return false;
    for (size_t i = 0; i < a.count && not_interrupted(err); i++) {
        attachment found = {.path = a.pictures[i].path};
        if (os_is_regular_file(found.path) &&
            picture_probe(&app->account, found.path, &found.clip.image, err) &&
            area_of(&found.clip.image) > area_of(&largest->clip.image))
            *largest = found;
    }
    s->attachments.items = largest;
    s->attachments.count = 1;
    return not_interrupted(err) &&
           (largest->path ||
            TR_FAIL(err, TARE_ERROR_FORMAT, "%s has no picture that can be read", s->folder));
}

/* Gives a model that can see something to encode, and a context that holds it. */
static bool prepare_images(app_context *app, audit_settings *s, tare_error *err) {
    if (!s->attachments.count) {
        if (!survey_sight(app, &s->model, err))
            return false;
        if (!s->model.sees)
            return true;
        if (!attach_pattern(&app->arena, &s->attachments, err))
            return false;
    }
    conversation c = conversation_for(app, s);
    forecast ahead;
    if (!survey_turn(&c, &s->model, &s->attachments, s->prompt, &ahead, err))
        return false;
    s->model.context_tokens = ahead.context_tokens;
    return true;
}

/* The driver's figure can be read only while it is loaded, so the model closes first. */
static bool close_on_device(conversation *c, const loaded_model *loaded, cycle_figures *cycle,
                            tare_error *err) {
    placement now = loaded->placement;
    if (!placement_read_device(&now, loaded->runtime, err))
        return false;
    cycle->driver_loaded_bytes = now.device.used_bytes;
    conversation_clear(c);
    tare_model_close(loaded->model);
    if (!placement_read_device(&now, loaded->runtime, err))
        return false;
    cycle->driver_closed_bytes = now.device.used_bytes;
    cycle->ledger_closed_device_bytes = tare_runtime_memory(loaded->runtime).total.device_bytes;
    return true;
}

static bool run_cycle(app_context *app, void *settings, cycle_figures *cycle, tare_error *err) {
    const audit_settings *s = settings;
    loaded_model loaded;
    int64_t workers[MAX_WORKERS] = {0};
    conversation c = conversation_for(app, s);
    bool ok = model_open(&loaded, app, &s->model, err);
    if (ok) {
        c.raw = !loaded.info->chat_template;
        c.context_tokens = loaded.info->context_tokens; /* the plan's */
        ok = conversation_start(&c, loaded.model, &s->attachments, err) &&
             conversation_ask(&c, s->prompt, err) &&
             audit_find_workers(loaded.runtime, &loaded.placement, workers, err);
        for (size_t i = 0; i < c.attached; i++)
            cycle->picture_bytes += c.attachments[i].pixels.held_bytes;
        cycle->encoded_tokens = c.result.encoded_tokens;
        tare_memory ledger = tare_runtime_memory(loaded.runtime);
        cycle->ledger_bytes = ledger.total.private_bytes;
        cycle->ledger_peak_bytes = ledger.peak_private_bytes;
        cycle->ledger_device_bytes = ledger.total.device_bytes;
        cycle->plan_device_bytes = loaded.placement.plan.memory.total.device_bytes;
        cycle->plan_bytes = loaded.placement.plan.memory.peak_private_bytes;
        cycle->loaded = audit_usage(workers, &cycle->workers);
        cycle->peak_bytes = TR_MAX(c.peak_private_bytes, cycle->loaded.private_bytes);
    }
    if (ok && placement_has_gpu(&loaded.placement))
        ok = close_on_device(&c, &loaded, cycle, err);
    conversation_clear(&c);
    model_close(&loaded);
    cycle->closed = audit_usage(workers, &cycle->workers_after_close);
    return ok;
}

static bool make_plan(void *settings, placement *planned, tare_error *err) {
    const model_settings *model = &((audit_settings *)settings)->model;
    tare_runtime *runtime = model_open_runtime(model, err);
    bool ok = runtime && model_plan(runtime, model, planned, err);
    tare_runtime_close(runtime);
    return ok;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    audit_settings *s = settings;
    if (s->folder && !attach_largest(app, s, err))
        return false;
    s->model.hub_projector = s->attachments.count ? HUB_PROJECTOR_NEEDED : HUB_PROJECTOR_WANTED;
    audit_subject subject = {make_plan, run_cycle, s, &s->model};
    return attachments_probe(&s->attachments, &app->arena, err) &&
           model_locate(app, &s->model, err) && prepare_images(app, s, err) &&
           audit_run(app, &subject, (size_t)s->cycles, s->json, err);
}

static const flag_group groups[] = {{"Model", model_source_flags, AT(model)},
                                    {"Audit", flags, 0},
                                    {"Images and video", attachment_flags, AT(attachments)},
                                    {"Vision encoder", model_vision_flags, AT(model)},
                                    {"Loading", model_loading_flags, AT(model)},
                                    {"GPU", device_placement_flags, AT(model.device)},
                                    {"Its driver", device_driver_flags, AT(model.device)},
                                    {NULL, llama_flags, 0},
                                    {0}};

static const audit_settings defaults = {
    .prompt = "Why is the sky blue?", .cycles = 10, .max_tokens = 8};

const command_spec audit_command = {
    .name = "audit",
    .summary = "Check with the system that closing a model gives everything back",
    .usage = "-m MODEL [--cycles N] [FLAGS]",
    .groups = groups,
    .settings_size = sizeof defaults,
    .defaults = &defaults,
    .run = run,
    .for_diffuser = &audit_diffuser_command};
