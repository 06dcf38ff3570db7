/* tare inspect: a model's files, metadata and tensors. */
#include <inttypes.h>

#include "base/json.h"
#include "base/unicode.h"
#include "cli/commands.h"
#include "common/model_settings.h"

#define VALUE_WIDTH 100 /* bytes of a value that are shown; --json gives all */

typedef struct inspect_settings {
    model_settings model;
    bool json;
} inspect_settings;

#define AT(field) offsetof(inspect_settings, field)

static const flag_spec flags[] = {
    {FLAG_OPERAND, "PATH", flag_text, .offset = AT(model.path)},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object, with no value shortened"},
    {0}};

static tr_text text_of(const tr_json *object, const char *key) {
    return tr_json_text(tr_json_get(object, key));
}

static uint64_t number_of(const tr_json *object, const char *key) {
    const tr_json *value = tr_json_get(object, key);
    return tr_json_is(value, TR_JSON_INTEGER) ? (uint64_t)value->integer : 0;
}

/* An empty one if it is absent. */
static tr_json container_of(const tr_json *object, const char *key, tr_json_kind kind) {
    const tr_json *value = tr_json_get(object, key);
    return tr_json_is(value, kind) ? *value : (tr_json){.kind = kind};
}

static void print_files(output *out, const tr_json *model) {
    tr_json files = container_of(model, "files", TR_JSON_ARRAY);
    output_print(out, "%.*s, %" PRIu64 " parameters\n", TR_QUOTE(text_of(model, "container")),
                 number_of(model, "parameters"));
    for (size_t i = 0; i < files.count; i++) {
        output_print(out, "  %10s  ", size_text(number_of(&files.items[i], "bytes")).text);
        output_write(out, text_of(&files.items[i], "path"));
        output_print(out, "\n");
    }
}

static bool print_entry(output *out, const tr_json_member *entry, tr_buffer *scratch,
                        tare_error *err) {
    const tr_json *first = tr_json_get(&entry->value, "first"); /* of a long array */
    uint64_t length = first ? number_of(&entry->value, "length") : 0;
    scratch->size = 0;
    if (!tr_json_write(scratch, length ? first : &entry->value, err))
        return false;
    size_t shown = tr_utf8_valid_size((tr_text){scratch->data, TR_MIN(scratch->size, VALUE_WIDTH)});
    output_print(out, "  %-44.*s %.*s", TR_QUOTE(tr_json_text(&entry->key)), (int)shown,
                 scratch->data);
    if (length)
        output_print(out, "... (%" PRIu64 " items)", length);
    output_print(out, "%s\n", !length && shown < scratch->size ? "..." : "");
    return true;
}

static bool print_tensor(output *out, const tr_json *tensor, tr_buffer *scratch, tare_error *err) {
    tr_json shape = container_of(tensor, "shape", TR_JSON_ARRAY);
    scratch->size = 0;
    if (!tr_json_write(scratch, &shape, err))
        return false;
    output_print(out, "  %-52.*s %-7.*s %-20s %10s\n", TR_QUOTE(text_of(tensor, "name")),
                 TR_QUOTE(text_of(tensor, "type")), scratch->data,
                 size_text(number_of(tensor, "bytes")).text);
    return true;
}

static bool print_readably(app_context *app, tr_text json, tare_error *err) {
    const tr_json *model = tr_json_parse(&app->arena, json, err);
    if (!model)
        return false;
    tr_json metadata = container_of(model, "metadata", TR_JSON_OBJECT);
    tr_json tensors = container_of(model, "tensors", TR_JSON_ARRAY);
    tr_buffer scratch = {.arena = &app->arena};
    bool ok = true;
    print_files(&app->out, model);
    output_print(&app->out, "\nMetadata (%" PRIu32 "):\n", metadata.count);
    for (size_t i = 0; ok && i < metadata.count; i++)
        ok = print_entry(&app->out, &metadata.members[i], &scratch, err);
    output_print(&app->out, "\nTensors (%" PRIu32 "):\n", tensors.count);
    for (size_t i = 0; ok && i < tensors.count; i++)
        ok = print_tensor(&app->out, &tensors.items[i], &scratch, err);
    return ok;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    inspect_settings *s = settings;
    tare_runtime *runtime =
        model_locate(app, &s->model, err) ? model_open_runtime(&s->model, err) : NULL;
    if (!runtime)
        return false;
    collector described = {.buffer = {.arena = &app->arena}};
    tare_status status = tare_model_inspect(runtime, s->model.path, collect_text, &described, err);
    tare_runtime_close(runtime);
    tr_text json;
    if (!collector_finish(&described, status, &json, err))
        return false;
    if (!s->json)
        return print_readably(app, json, err);
    output_write(&app->out, json);
    output_print(&app->out, "\n");
    return true;
}

static const flag_group groups[] = {
    {"Model", model_source_flags, AT(model)}, {"Output", flags, 0}, {0}};

const command_spec inspect_command = {.name = "inspect",
                                      .summary = "List a model's files, metadata and tensors",
                                      .usage = "[-m] MODEL [FLAGS]",
                                      .groups = groups,
                                      .settings_size = sizeof(inspect_settings),
                                      .run = run};
