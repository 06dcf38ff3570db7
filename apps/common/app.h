/* What every command works with. Failures are reported as in the library, through a tare_error. */
#ifndef TARE_APPS_COMMON_APP_H
#define TARE_APPS_COMMON_APP_H

#include "base/error.h"
#include "common/os.h"
#include "common/output.h"

/* What a program may touch beside the library's memory and its own input: stack, stream buffers,
 * the line editor, and pages of the C library's data. */
#define APP_ALLOWANCE_BYTES TR_MIB

typedef struct app_context {
    tr_account account;      /* the program's own memory, apart from any runtime's */
    tr_arena arena;          /* lives until the program ends */
    output out;              /* results */
    output log;              /* all else */
    uint64_t told_placement; /* the hash of the last line that said where a model runs */
} app_context;

void app_start(app_context *app);

/* Flushes the results, reports a failure and frees everything. Returns the exit status: 0, 2 for
 * TARE_ERROR_ARGUMENT, 130 for a failure after Ctrl-C, and otherwise 1. */
int app_finish(app_context *app, bool ok, tare_error *err);

/* Writes "tare: ", a message and a line end to the log. */
void app_note(app_context *app, const char *format, ...) TR_PRINTF(2, 3);

/* Fails with TARE_CANCELLED after Ctrl-C. */
static inline bool not_interrupted(tare_error *err) {
    return tr_not_cancelled(os_interrupted(), err);
}

#endif
