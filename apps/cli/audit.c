/* tare audit: opens, generates and closes again and again, and asks the system what is left. */
#include <inttypes.h>

#include "cli/album.h"
#include "cli/commands.h"
#include "cli/survey.h"
#include "cli/usage.h"

#define MAX_CYCLES 100000
#define GROWTH_ALLOWANCE_BYTES (256 * TR_KIB) /* over all cycles after the first */
#define PATTERN_SIDE 512                      /* of the picture that stands in when none is given */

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

typedef struct cycle_figures {
    tr_process_usage loaded, closed;
    uint64_t ledger_bytes, ledger_peak_bytes; /* private, while loaded */
    uint64_t peak_bytes;    /* private, by the system, sampled while the prompt was read */
    uint64_t picture_bytes; /* that this program held */
    int32_t encoded_tokens;
} cycle_figures;

typedef struct audit {
    uint64_t plan_bytes; /* the peak of private memory */
    tr_process_usage before;
    cycle_figures *cycles;
    size_t count;
    tr_buffer findings; /* apart by "; " */
} audit;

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

static bool run_cycle(app_context *app, const audit_settings *s, cycle_figures *cycle,
                      tare_error *err) {
    loaded_model loaded;
    conversation c = conversation_for(app, s);
    bool ok = model_open(&loaded, app, &s->model, err);
    if (ok) {
        c.raw = !loaded.info->chat_template;
        c.context_tokens = loaded.info->context_tokens; /* the plan's */
        ok = conversation_start(&c, loaded.model, &s->attachments, err) &&
             conversation_ask(&c, s->prompt, err);
        for (size_t i = 0; i < c.attached; i++)
            cycle->picture_bytes += c.attachments[i].pixels.held_bytes;
        cycle->encoded_tokens = c.result.encoded_tokens;
        tare_memory ledger = tare_runtime_memory(loaded.runtime);
        cycle->ledger_bytes = ledger.total.private_bytes;
        cycle->ledger_peak_bytes = ledger.peak_private_bytes;
        cycle->loaded = tr_process_usage_now();
        cycle->peak_bytes = TR_MAX(c.peak_private_bytes, cycle->loaded.private_bytes);
    }
    conversation_clear(&c);
    model_close(&loaded);
    cycle->closed = tr_process_usage_now();
    return ok;
}

/* ---- The verdict ---- */

typedef struct check {
    const char *complaint; /* followed by both figures */
    uint64_t found, expected, allowance;
    bool in_bytes;
} check;

static short_text figure(uint64_t value, bool in_bytes) {
    short_text text;
    snprintf(text.text, sizeof text.text, "%" PRIu64 "%s", in_bytes ? value / TR_KIB : value,
             in_bytes ? " KiB" : "");
    return text;
}

static bool judge(audit *a, tare_error *err) {
    const tr_process_usage *before = &a->before, *first = &a->cycles[0].closed;
    const tr_process_usage *last = &a->cycles[a->count - 1].closed;
    uint64_t system_peak = 0, most_ledger = 0;
    uint64_t program = before->private_bytes + a->cycles[0].picture_bytes;
    for (size_t i = 0; i < a->count; i++) {
        system_peak = TR_MAX(system_peak, a->cycles[i].peak_bytes);
        most_ledger = TR_MAX(most_ledger, a->cycles[i].ledger_peak_bytes);
    }
    /* The C library sets up its heap and its threads once, so growth counts from the first close.
     */
    const check checks[] = {{"the first cycle kept private memory", first->private_bytes,
                             before->private_bytes, APP_ALLOWANCE_BYTES, true},
                            {"private memory grew", last->private_bytes, first->private_bytes,
                             GROWTH_ALLOWANCE_BYTES, true},
                            {"threads grew", last->threads, before->threads, 0, false},
                            {"descriptors grew", last->descriptors, before->descriptors, 0, false},
                            {"mappings grew", last->mappings, first->mappings, 0, false},
                            {"the ledger passed the plan", most_ledger, a->plan_bytes, 0, true},
                            {"private memory passed the plan", system_peak, program + a->plan_bytes,
                             APP_ALLOWANCE_BYTES, true},
                            {"private memory passed the ledger", system_peak, program + most_ledger,
                             APP_ALLOWANCE_BYTES, true}};
    for (const check *c = checks; c < checks + TR_COUNT(checks); c++)
        if (c->found > c->expected + c->allowance &&
            !tr_buffer_format(&a->findings, err, "%s%s (%s against %s)",
                              a->findings.size ? "; " : "", c->complaint,
                              figure(c->found, c->in_bytes).text,
                              figure(c->expected, c->in_bytes).text))
            return false;
    return true;
}

/* ---- Reports ---- */

static void print_heading(output *out, const audit *a) {
    output_print(out, "%6s%55s  |  %s\n", "", "private memory while loaded", "after close");
    output_print(out, "%6s%11s%11s%11s%11s%11s  |", "cycle", "system", "its peak", "ledger",
                 "its peak", "plan");
    usage_print_heading(out);
    output_print(out, "%6s%55s  |", "before", "");
    usage_print(out, &a->before);
}

static void print_cycle(output *out, const audit *a, size_t index) {
    const cycle_figures *c = &a->cycles[index];
    output_print(out, "%6zu%11s%11s%11s%11s%11s  |", index + 1,
                 size_text(c->loaded.private_bytes).text, size_text(c->peak_bytes).text,
                 size_text(c->ledger_bytes).text, size_text(c->ledger_peak_bytes).text,
                 size_text(a->plan_bytes).text);
    usage_print(out, &c->closed);
}

static bool print_json(app_context *app, const audit *a, tare_error *err) {
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "passed", json_bool(!a->findings.size));
    json_put(&json, "findings", json_string(a->findings.data));
    json_put(&json, "plan_peak_private_bytes", json_size(a->plan_bytes));
    usage_put(&json, "before", &a->before);
    json_open(&json, "cycles", '[');
    for (const cycle_figures *c = a->cycles; c < a->cycles + a->count; c++) {
        json_open(&json, NULL, '{');
        json_put(&json, "ledger_private_bytes", json_size(c->ledger_bytes));
        json_put(&json, "ledger_peak_private_bytes", json_size(c->ledger_peak_bytes));
        json_put(&json, "system_peak_private_bytes", json_size(c->peak_bytes));
        json_put(&json, "encoded_tokens", json_integer(c->encoded_tokens));
        usage_put(&json, "while_loaded", &c->loaded);
        usage_put(&json, "after_close", &c->closed);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
    return json_print(&json, &app->out);
}

static bool run(app_context *app, void *settings, tare_error *err) {
    audit_settings *s = settings;
    audit a = {.count = (size_t)s->cycles, .findings = {.arena = &app->arena}};
    a.cycles = TR_NEW(&app->arena, cycle_figures, a.count, err);
    if (!a.cycles || (s->folder && !attach_largest(app, s, err)))
        return false;
    s->model.hub_projector = s->attachments.count ? HUB_PROJECTOR_NEEDED : HUB_PROJECTOR_WANTED;
    if (!attachments_probe(&s->attachments, &app->arena, err) ||
        !model_locate(app, &s->model, err) || !prepare_images(app, s, err))
        return false;
    memset(a.cycles, 0,
           a.count * sizeof *a.cycles); /* touched now, or they would look like growth */
    a.before = tr_process_usage_now();
    if (!a.before.private_bytes)
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "this system does not report a process's memory");
    tare_plan plan;
    if (!model_plan(&s->model, &plan, err))
        return false;
    a.plan_bytes = plan.memory.peak_private_bytes;

    if (!s->json)
        print_heading(&app->out, &a);
    for (size_t i = 0; i < a.count; i++) {
        if (!output_flush(&app->out, err) || !run_cycle(app, s, &a.cycles[i], err))
            return false;
        if (!s->json)
            print_cycle(&app->out, &a, i);
    }
    if (!judge(&a, err) || (s->json && !print_json(app, &a, err)))
        return false;
    if (a.findings.size)
        return TR_FAIL(err, TARE_ERROR_MEMORY, "the audit failed: %s", a.findings.data);
    if (!s->json)
        output_print(&app->out, "\nNo growth in %zu cycle%s.\n", a.count, a.count == 1 ? "" : "s");
    return true;
}

static const flag_group groups[] = {{"Model", model_source_flags, AT(model)},
                                    {"Audit", flags, 0},
                                    {"Images and video", attachment_flags, AT(attachments)},
                                    {"Vision encoder", model_vision_flags, AT(model)},
                                    {"Loading", model_loading_flags, AT(model)},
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
    .run = run};
