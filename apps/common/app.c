#include "common/app.h"

#include <errno.h>

enum { STATUS_OK = 0, STATUS_FAILED = 1, STATUS_WRONG_CALL = 2, STATUS_INTERRUPTED = 130 };

void app_start(app_context *app) {
    os_handle_signals();
    *app = (app_context){.out = output_to(stdout), .log = output_to(stderr)};
    tr_account_init_root(&app->account, NULL);
    app->arena = tr_arena_make(&app->account, TARE_FOR_TEXT);
}

int app_finish(app_context *app, bool ok, tare_error *err) {
    /* A failed write cancels the call that streamed it, so it is the cause worth naming. */
    ok = output_flush(&app->out, err) && ok;
    tr_arena_release(&app->arena);
    if (ok)
        return STATUS_OK;
    if (*os_interrupted())
        return STATUS_INTERRUPTED;
    if (app->out.error != EPIPE) /* the reader had enough, as `head` does */
        app_note(app, "%s", err->message);
    return err->status == TARE_ERROR_ARGUMENT ? STATUS_WRONG_CALL : STATUS_FAILED;
}

void app_note(app_context *app, const char *format, ...) {
    tare_error note;
    va_list arguments;
    va_start(arguments, format);
    tr_error_set_list(&note, TARE_OK, format, arguments);
    va_end(arguments);
    output_print(&app->log, "tare: %s\n", note.message);
}
