/* tare plan: what a model will take, and whether it fits. */
#include "base/system.h"
#include "cli/commands.h"
#include "cli/each.h"
#include "cli/survey.h"
#include "common/json_writer.h"

#define AT(field) offsetof(run_settings, field)

static const flag_spec flags[] = {
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"}, {0}};

/* The library's plan, with this program's own memory counted in. */
typedef struct whole_plan {
    tare_plan library;
    tare_bytes program;
    tare_bytes total;
    uint64_t peak_private_bytes;
    int32_t sessions;
    forecast input;
} whole_plan;

static short_text cell(uint64_t bytes) {
    return bytes ? size_text(bytes) : (short_text){"-"};
}

static void print_row(output *out, const char *name, tare_bytes bytes) {
    output_print(out, "%-14s%12s%12s%12s\n", name, cell(bytes.private_bytes).text,
                 cell(bytes.shared_bytes).text, cell(bytes.device_bytes).text);
}

static void print_table(output *out, const char *path, const whole_plan *plan) {
    const tare_plan *library = &plan->library;
    output_print(out, "%s\n%d session%s of %d tokens, up to %d tokens in a step\n", path,
                 plan->sessions, plan->sessions == 1 ? "" : "s", library->context_tokens,
                 library->batch_rows);
    if (plan->input.image_tokens)
        output_print(out, "a prompt of %zu tokens, %zu of them for images\n",
                     plan->input.prompt_tokens, plan->input.image_tokens);
    output_print(out, "\n%-14s%12s%12s%12s\n", "", "private", "shared", "device");
    for (int i = 0; i < TARE_PURPOSE_COUNT; i++)
        print_row(out, tare_purpose_name((tare_purpose)i), library->memory.by_purpose[i]);
    print_row(out, "this program", plan->program);
    print_row(out, "total", plan->total);
    output_print(out, "\nEach further session takes up to %s.\n",
                 size_text(library->session_bytes).text);
    output_print(out, "%s: private memory peaks at %s",
                 library->fits ? "It fits" : "It does not fit",
                 size_text(plan->peak_private_bytes).text);
    if (library->available_bytes != UINT64_MAX)
        output_print(out, ", and %s is available", size_text(library->available_bytes).text);
    output_print(out, ".\n");
}

static void put_bytes(json_writer *json, const char *key, tare_bytes bytes) {
    json_open(json, key, '{');
    json_put(json, "private_bytes", json_size(bytes.private_bytes));
    json_put(json, "shared_bytes", json_size(bytes.shared_bytes));
    json_put(json, "device_bytes", json_size(bytes.device_bytes));
    json_close(json, '}');
}

static bool print_json(app_context *app, const char *path, const whole_plan *plan,
                       tare_error *err) {
    const tare_plan *library = &plan->library;
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "model", json_string(path));
    json_put(&json, "context_tokens", json_integer(library->context_tokens));
    json_put(&json, "batch_rows", json_integer(library->batch_rows));
    json_put(&json, "sessions", json_integer(plan->sessions));
    if (plan->input.prompt_tokens) {
        json_put(&json, "prompt_tokens", json_size(plan->input.prompt_tokens));
        json_put(&json, "image_tokens", json_size(plan->input.image_tokens));
    }
    json_open(&json, "by_purpose", '{');
    for (int i = 0; i < TARE_PURPOSE_COUNT; i++)
        put_bytes(&json, tare_purpose_name((tare_purpose)i), library->memory.by_purpose[i]);
    put_bytes(&json, "program", plan->program);
    json_close(&json, '}');
    put_bytes(&json, "total", plan->total);
    json_put(&json, "peak_private_bytes", json_size(plan->peak_private_bytes));
    json_put(&json, "session_bytes", json_size(library->session_bytes));
    json_put(&json, "available_bytes", json_size(library->available_bytes));
    json_put(&json, "fits", json_bool(library->fits));
    json_close(&json, '}');
    return json_print(&json, &app->out);
}

/* Settles the model's settings as `tare run` would for the same input. */
static bool survey_input(conversation *c, run_settings *s, forecast *ahead, tare_error *err) {
    *ahead = (forecast){.context_tokens = s->model.context_tokens};
    if (s->each.folder)
        return each_forecast(c, s, ahead, err);
    if (!s->prompt && s->attachments.count)
        s->prompt = run_default_prompt(&s->attachments);
    if (s->prompt)
        return survey_turn(c, &s->model, &s->attachments, s->prompt, ahead, err);
    return survey_sight(c->app, &s->model, err);
}

static bool run(app_context *app, void *settings, tare_error *err) {
    run_settings *s = settings;
    conversation c;
    forecast ahead;
    if (!run_check(s, err) || !run_prepare(app, s, &c, err) || !survey_input(&c, s, &ahead, err))
        return false;
    s->model.context_tokens = ahead.context_tokens;
    whole_plan plan = {.sessions = TR_MAX(s->model.sessions, 1), .input = ahead};
    plan.program.private_bytes = tr_process_usage_now().private_bytes + APP_ALLOWANCE_BYTES;
    if (!model_plan(&s->model, &plan.library, err))
        return false;
    const tare_memory *memory = &plan.library.memory;
    plan.program.private_bytes += forecast_picture_bytes(&ahead, memory);
    plan.total = memory->total;
    plan.total.private_bytes += plan.program.private_bytes;
    plan.peak_private_bytes = memory->peak_private_bytes + plan.program.private_bytes;

    if (!s->json)
        print_table(&app->out, s->model.path, &plan);
    else if (!print_json(app, s->model.path, &plan, err))
        return false;
    return plan.library.fits ||
           TR_FAIL(
               err, TARE_ERROR_MEMORY,
               "the model needs %s of private memory, but %s is available; lower -c, -b or -np%s%s",
               size_text(memory->peak_private_bytes).text,
               size_text(plan.library.available_bytes).text,
               s->model.sees ? ", or --image-max-tokens" : "",
               s->model.copy_weights ? ", or leave out --no-mmap" : "");
}

static const flag_group groups[] = {{"Model", model_source_flags, AT(model)},
                                    {"Loading", model_loading_flags, AT(model)},
                                    {"Images and video", attachment_flags, AT(attachments)},
                                    {"Vision encoder", model_vision_flags, AT(model)},
                                    {"Output", flags, 0},
                                    {NULL, run_prompt_flags, 0},
                                    {NULL, run_each_flags, 0},
                                    {NULL, run_answer_flags, 0},
                                    {NULL, sampling_flags, AT(sampling)},
                                    {NULL, template_source_flags, AT(template)},
                                    {NULL, template_variable_flags, AT(template)},
                                    {NULL, llama_flags, 0},
                                    {0}};

const command_spec plan_command = {
    .name = "plan",
    .summary = "State the memory that a model will take, and whether it fits",
    .usage = "-m MODEL [any flags of `tare run`]",
    .groups = groups,
    .settings_size = sizeof run_defaults,
    .defaults = &run_defaults,
    .run = run};
