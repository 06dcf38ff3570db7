/* tare pull: downloads or updates a model, and prints its path. */
#include "cli/commands.h"
#include "common/json_writer.h"
#include "hub/hub.h"

typedef struct pull_settings {
    hub_request request;
    bool no_projector;
    bool json;
} pull_settings;

#define AT(field) offsetof(pull_settings, field)

static const flag_spec flags[] = {
    {FLAG_OPERAND, "REPO", flag_text, .offset = AT(request.repo)},
    {"-hf -hfr --hf-repo", "REPO", flag_text, AT(request.repo),
     .help = "owner/name[:quant] on Hugging Face"},
    {"-hff --hf-file", "FILE", flag_text, AT(request.file), .help = "the file to take from it"},
    {"--no-mmproj", NULL, flag_set, AT(no_projector), .help = "leave out the vision projector"},
    {"--offline", NULL, flag_set, AT(request.offline), .help = "only look in the cache"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

static bool run(app_context *app, void *settings, tare_error *err) {
    pull_settings *s = settings;
    if (!s->request.repo)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "no repository: give OWNER/NAME[:QUANT]");
    s->request.update = true;
    s->request.cancelled = os_interrupted();
    s->request.projector = s->no_projector ? HUB_PROJECTOR_UNWANTED : HUB_PROJECTOR_WANTED;
    hub_paths paths;
    if (!hub_resolve(&app->arena, &s->request, &paths, err))
        return false;
    if (!s->json) {
        if (paths.projector)
            app_note(app, "its projector, for --mmproj, is %s", paths.projector);
        output_write(&app->out, tr_text_of(paths.model));
        output_print(&app->out, "\n");
        return true;
    }
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "path", json_string(paths.model));
    if (paths.projector)
        json_put(&json, "projector", json_string(paths.projector));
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
