/* The driver's runtime: tare. */
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"
#include "tare.h"

static tare_runtime *runtime;
static tare_model *model;
static tare_session *session;
static float *logits;
static tare_error err;

static bool checked(bool ok) {
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return ok;
}

bool driver_open(const driver_settings *settings) {
    tare_runtime_options runtime_options = TARE_RUNTIME_OPTIONS_INIT;
    tare_model_options model_options = TARE_MODEL_OPTIONS_INIT;
    runtime_options.threads = settings->threads;
    runtime_options.cpu_kernels = settings->variant[0] ? settings->variant : NULL;
    model_options.context_tokens = settings->context;
    runtime = tare_runtime_open(&runtime_options, &err);
    model = runtime ? tare_model_load(runtime, settings->path, &model_options, &err) : NULL;
    session = model ? tare_session_open(model, NULL, &err) : NULL;
    logits = session ? malloc((size_t)driver_vocabulary_size() * sizeof *logits) : NULL;
    return checked(logits != NULL);
}

void driver_close(void) {
    tare_runtime_close(runtime);
    free(logits);
}

int driver_vocabulary_size(void) {
    return tare_model_get_info(model)->vocabulary_size;
}

const float *driver_step(const int32_t *tokens, int count, int position) {
    (void)position;
    tare_row rows[DRIVER_BATCH];
    for (int i = 0; i < count; i++)
        rows[i] = (tare_row){session, tokens[i], .logits = i == count - 1 ? logits : NULL};
    return checked(tare_step(model, rows, (size_t)count, &err) == TARE_OK) ? logits : NULL;
}

void driver_trim(int length) {
    checked(tare_session_trim(session, length, &err) == TARE_OK);
}
