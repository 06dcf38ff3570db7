/* tare serve: sets the server up from its flags, and takes it down. */
#include <time.h>

#include "cli/commands.h"
#include "server/server.h"

/* A backstop, as for replies that nobody reads. Other limits are usually met long before it. */
#define MAX_REQUEST_MEMORY_BYTES ((uint64_t)2048 * TR_MIB)

static bool listen_and_serve(server *s, serve_settings *settings, tare_error *err) {
    if (!net_listen(&s->listener, settings->host, settings->port, err))
        return false;
    if (!s->listener.is_loopback && !s->guard.keys.count)
        app_note(s->app, "warning: anyone who can reach %s may use it; add --api-key",
                 s->listener.url);
    bool ok = catalog_open(&s->catalog, s->app, settings, err);
    if (ok) {
        net_catch_signals(&s->bell);
        ok = server_run(s, err);
        net_catch_signals(NULL);
    }
    catalog_close(&s->catalog);
    net_close(s->listener.socket);
    return ok;
}

static bool run(app_context *app, void *given, tare_error *err) {
    serve_settings *settings = given;
    server s = {app, settings, TARE_CHAT_OPTIONS_INIT, .started = (int64_t)time(NULL)};
    s.chat_defaults.max_tokens = TR_MAX(settings->max_tokens, -1);
    s.chat_defaults.ignore_end = settings->ignore_end;
    s.chat_defaults.share_prefix = true;
    tr_account_init(&s.account, &app->account);
    s.account.limit_bytes = MAX_REQUEST_MEMORY_BYTES;
    tr_mutex_init(&s.decoding);
    if (!template_apply(&settings->template, &app->arena, &s.chat_defaults, err) ||
        !guard_open(&s.guard, &app->arena, settings, err))
        return false;
    net_prepare_process();
    bool ok = net_bell_open(&s.bell, err) && listen_and_serve(&s, settings, err);
    net_bell_close(&s.bell);
    return ok;
}

const command_spec serve_command = {
    .name = "serve",
    .summary = "Serve OpenAI's routes, and give the memory back when idle",
    .usage = "-m MODEL | --models-dir FOLDER [--port N] [--sleep-idle-seconds N] [FLAGS]",
    .groups = serve_flag_groups,
    .settings_size = sizeof serve_defaults,
    .defaults = &serve_defaults,
    .run = run};
