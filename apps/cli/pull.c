/* tare pull: downloads or updates a model, and prints its path. */
#include "cli/commands.h"
#include "common/json_writer.h"
#include "hub/hub.h"

typedef struct pull_settings {
    hub_request request;
    bool json;
} pull_settings;

#define AT(field) offsetof(pull_settings, field)

static const flag_spec flags[] = {
    {FLAG_OPERAND, "REPO", flag_text, .offset = AT(request.repo)},
    {"-hf -hfr --hf-repo", "REPO", flag_text, AT(request.repo),
     .help = "owner/name[:quant] on Hugging Face"},
    {"-hff --hf-file", "FILE", flag_text, AT(request.file), .help = "the file to take from it"},
    {"--offline", NULL, flag_set, AT(request.offline), .help = "only look in the cache"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

static bool run(app_context *app, void *settings, tare_error *err) {
    pull_settings *s = settings;
    if (!s->request.repo)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "no repository: give OWNER/NAME[:QUANT]");
    s->request.update = true;
    s->request.cancelled = os_interrupted();
    const char *path;
    if (!hub_resolve(&app->arena, &s->request, &path, err))
        return false;
    if (!s->json) {
        output_write(&app->out, tr_text_of(path));
        output_print(&app->out, "\n");
        return true;
    }
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "path", json_string(path));
    json_close(&json, '}');
    return json_print(&json, &app->out);
}

static const flag_group groups[] = {{"Model", flags, 0}, {0}};

const command_spec pull_command = {.name = "pull",
                                   .summary = "Download or update a model, and print its path",
                                   .usage = "OWNER/NAME[:QUANT] [FLAGS]",
                                   .groups = groups,
                                   .settings_size = sizeof(pull_settings),
                                   .run = run};
