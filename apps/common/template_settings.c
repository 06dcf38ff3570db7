#include "common/template_settings.h"

#include "base/error.h"
#include "common/input.h"

#define AT(field) offsetof(template_settings, field)

static const char chatml[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

static const tr_json *parse_json(tr_arena *arena, const char *text, tr_json_kind kind,
                                 tare_error *err) {
    const tr_json *tree = tr_json_parse(arena, tr_text_of(text), err);
    if (!tree || tree->kind == kind)
        return tree;
    tr_error_set(err, TARE_ERROR_FORMAT, "expected a JSON %s",
                 kind == TR_JSON_ARRAY ? "array" : "object");
    return NULL;
}

/* A name that is taken for source would render as itself, and the model would answer nonsense. */
static bool parse_source(const flag_use *use, tare_error *err) {
    const char *source = strcmp(use->value, "chatml") == 0 ? chatml : use->value;
    *(const char **)use->field = source;
    return strstr(source, "{{") || strstr(source, "{%") ||
           TR_FAIL(err, TARE_ERROR_ARGUMENT,
                   "expected Jinja source or 'chatml', but found '%.200s'; for a file, use "
                   "--chat-template-file",
                   source);
}

static bool parse_variables(const flag_use *use, tare_error *err) {
    if (parse_json(use->arena, use->value, TR_JSON_OBJECT, err))
        return flag_text(use, err);
    err->status = TARE_ERROR_ARGUMENT;
    return false;
}

static bool parse_budget(const flag_use *use, tare_error *err) {
    if (strcmp(use->value, "0") == 0)
        *(int *)use->field = TARE_THINKING_OFF;
    else if (strcmp(use->value, "-1") != 0)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "only 0 (no thinking) and -1 (no limit) are supported");
    return true;
}

const flag_spec template_source_flags[] = {
    {"--chat-template", "JINJA", parse_source, AT(source),
     .help = "source, or chatml, to use in place of the model's"},
    {"--chat-template-file", "FILE", flag_text, AT(source_path), .help = "the same, from a file"},
    {0}};

const flag_spec template_variable_flags[] = {
    {"--chat-template-kwargs", "JSON", parse_variables, AT(variables_json),
     .help = "an object of further variables"},
    {"--tools", "FILE", flag_text, AT(tools_path),
     .help = "a JSON array of tools in OpenAI's form"},
    {"-rea --reasoning", "auto|on|off", flag_choice, AT(thinking),
     .help = "whether the model thinks first [auto]"},
    {"--reasoning-budget", "0|-1", parse_budget, AT(thinking), .help = "0 is --reasoning off"},
    {0}};

const char *template_read_json(tr_arena *arena, const char *path, tr_json_kind kind,
                               const tr_json **tree, tare_error *err) {
    const char *text = input_read_text(arena, path, err);
    if (!text)
        return NULL;
    const tr_json *parsed = parse_json(arena, text, kind, err);
    if (!parsed) {
        tr_error_prefix(err, "%s", input_name(path));
        return NULL;
    }
    if (tree)
        *tree = parsed;
    return text;
}

bool template_apply(const template_settings *settings, tr_arena *arena, tare_chat_options *options,
                    tare_error *err) {
    if (settings->source && settings->source_path)
        return TR_FAIL(
            err, TARE_ERROR_ARGUMENT,
            "--chat-template and --chat-template-file each give a template; use only one");
    options->thinking = (tare_thinking)settings->thinking;
    options->variables_json = settings->variables_json;
    options->chat_template = settings->source;
    if (settings->source_path) {
        options->chat_template = input_read_text(arena, settings->source_path, err);
        if (!options->chat_template)
            return false;
    }
    if (!settings->tools_path)
        return true;
    options->tools_json = template_read_json(arena, settings->tools_path, TR_JSON_ARRAY, NULL, err);
    return options->tools_json != NULL;
}
