/* tare template: renders a chat template with the variables in a file. */
#include "cli/commands.h"
#include "common/json_writer.h"
#include "common/model_settings.h"
#include "common/template_settings.h"

typedef struct render_settings {
    model_settings model;
    template_settings template;
    const char *input_path;
    bool json;
} render_settings;

#define AT(field) offsetof(render_settings, field)

static const flag_spec flags[] = {
    {"--input", "FILE", flag_text, AT(input_path),
     .help = "a JSON object of variables; without it, print the source"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

/* Adds a variable that spells a token, unless the input has its own. */
static bool put_token(json_writer *json, const tr_json *given, const char *key, tare_model *model,
                      tare_token token) {
    char text[256];
    size_t size;
    if (token == TARE_NO_TOKEN || tr_json_get(given, key))
        return true;
    if (tare_detokenize(model, &token, 1, true, text, sizeof text, &size, json->err) != TARE_OK)
        return false;
    json_put(json, key, tr_json_string((tr_text){text, size}));
    return true;
}

/* Adds the model's bos_token and eos_token to the text of an object, which is otherwise kept. */
static const char *add_tokens(app_context *app, const loaded_model *loaded, const char *variables,
                              const tr_json *given, tare_error *err) {
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    bool ok =
        put_token(&json, given, "bos_token", loaded->model, loaded->info->start_token) &&
        put_token(&json, given, "eos_token", loaded->model, loaded->info->end_token) &&
        !json.failed &&
        tr_buffer_format(&json.buffer, err, "%s%s", json.after_value && given->count ? "," : "",
                         strchr(variables, '{') + 1);
    return ok ? json.buffer.data : NULL;
}

static bool render(app_context *app, const render_settings *s, const loaded_model *loaded,
                   const char *source, tr_text *text, tare_error *err) {
    *text = tr_text_of(source);
    if (!s->input_path)
        return true;
    const tr_json *given;
    const char *variables =
        template_read_json(&app->arena, s->input_path, TR_JSON_OBJECT, &given, err);
    if (variables && loaded->model)
        variables = add_tokens(app, loaded, variables, given, err);
    if (!variables)
        return false;
    collector rendered = {.buffer = {.arena = &app->arena}};
    tare_status status =
        tare_template_render(loaded->runtime, source, variables, collect_text, &rendered, err);
    if (status == TARE_ERROR_TEMPLATE && s->template.source_path)
        return TR_FAIL_IN(err, "%s", s->template.source_path);
    return collector_finish(&rendered, status, text, err);
}

static bool print_text(app_context *app, tr_text text, bool as_json, tare_error *err) {
    if (!as_json) {
        output_write(&app->out, text);
        return true;
    }
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "text", tr_json_string(text));
    json_close(&json, '}');
    return json_print(&json, &app->out);
}

/* With no model named, opens only the runtime. */
static bool open_model_if_named(app_context *app, model_settings *settings, loaded_model *loaded,
                                tare_error *err) {
    settings->vocabulary_only = true;
    if (settings->path || settings->hub_repo)
        return model_locate(app, settings, err) && model_open(loaded, app, settings, err);
    loaded->runtime = model_open_runtime(settings, err);
    return loaded->runtime != NULL;
}

static const char *choose_source(const char *given, const loaded_model *loaded, tare_error *err) {
    if (given)
        return given;
    if (!loaded->model) {
        tr_error_set(err, TARE_ERROR_ARGUMENT,
                     "no template: give --chat-template-file FILE or -m MODEL");
        return NULL;
    }
    if (!loaded->info->chat_template)
        tr_error_set(err, TARE_ERROR_TEMPLATE, "the model has no chat template");
    return loaded->info->chat_template;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    render_settings *s = settings;
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    loaded_model loaded = {0};
    bool ok = template_apply(&s->template, &app->arena, &options, err) &&
              open_model_if_named(app, &s->model, &loaded, err);
    const char *source = ok ? choose_source(options.chat_template, &loaded, err) : NULL;
    tr_text text;
    ok = source && render(app, s, &loaded, source, &text, err) &&
         print_text(app, text, s->json, err);
    model_close(&loaded);
    return ok;
}

static const flag_group groups[] = {
    {"Template", template_source_flags, AT(template)},
    {"Model, for its template and its bos_token and eos_token", model_source_flags, AT(model)},
    {"Rendering", flags, 0},
    {0}};

const command_spec template_command = {
    .name = "template",
    .summary = "Render a chat template",
    .usage = "(--chat-template-file FILE | -m MODEL) --input VARIABLES.json",
    .groups = groups,
    .settings_size = sizeof(render_settings),
    .run = run};
