/* Measures what isolation adds to a token. A model in this process and one in a worker take turns
 * at the same steps, so that a change in the machine's speed falls on both.
 *
 *     bench_isolation MODEL [DEVICE [PAIRS [THREADS]]]
 *
 * The cost is a message each way and a copy of the logits, whatever the layers. A slow model only
 * hides it in noise, so use `scripts/make-model qwen-vocabulary DIR`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#define CONTEXT_TOKENS 64
#define STEPS_PER_TURN 2
#define WARMING_PAIRS 2
#define MAX_PAIRS 100000

typedef struct side {
    tare_runtime *runtime;
    tare_model *model;
    tare_session *session;
    float *logits;
    double us[MAX_PAIRS];
} side;

typedef struct settings {
    const char *path, *device;
    long pairs, threads;
} settings;

static size_t logit_count(const side *s) {
    return (size_t)tare_model_get_info(s->model)->vocabulary_size;
}

static bool start(side *s, const settings *given, tare_isolation isolate, tare_error *err) {
    tare_runtime_options runtime = TARE_RUNTIME_OPTIONS_INIT;
    tare_model_options model = TARE_MODEL_OPTIONS_INIT;
    runtime.isolate = isolate;
    runtime.threads = (int32_t)given->threads;
    model.device = given->device;
    model.context_tokens = CONTEXT_TOKENS;
    s->runtime = tare_runtime_open(&runtime, err);
    s->model = s->runtime ? tare_model_load(s->runtime, given->path, &model, err) : NULL;
    s->session = s->model ? tare_session_open(s->model, NULL, err) : NULL;
    s->logits = s->session ? calloc(logit_count(s), sizeof(float)) : NULL;
    return s->logits != NULL;
}

static bool step(side *s, long pair, tare_error *err) {
    if (tare_session_length(s->session) == CONTEXT_TOKENS &&
        tare_session_trim(s->session, 1, err) != TARE_OK)
        return false;
    const tare_row row = {s->session, (tare_token)(labs(pair) % 256), .logits = s->logits};
    uint64_t start_ns = tr_clock_ns();
    tare_status status = tare_step(s->model, &row, 1, err);
    s->us[TR_MAX(pair, 0)] = (double)(tr_clock_ns() - start_ns) / 1e3;
    return status == TARE_OK;
}

/* The last counts. As in a real answer, it follows one of its own side's, and so finds its caches
 * warm and the other side's threads asleep. */
static bool take_turn(side *s, long pair, tare_error *err) {
    bool ok = true;
    for (int i = 0; ok && i < STEPS_PER_TURN; i++)
        ok = step(s, pair, err);
    return ok;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(side *inside, side *isolated, const settings *given) {
    static double added[MAX_PAIRS];
    size_t count = (size_t)given->pairs;
    for (size_t i = 0; i < count; i++)
        added[i] = isolated->us[i] - inside->us[i];
    qsort(added, count, sizeof *added, compare);
    qsort(inside->us, count, sizeof *added, compare);
    qsort(isolated->us, count, sizeof *added, compare);
    printf("%s, %zu logits, %zu pairs: a token takes %.0f us in this process and %.0f us isolated\n"
           "isolation adds a median of %.0f us (quartiles %.0f and %.0f)\n",
           given->device, logit_count(inside), count, inside->us[count / 2],
           isolated->us[count / 2], added[count / 2], added[count / 4], added[count * 3 / 4]);
}

int main(int argc, char **argv) {
    static side sides[2];
    const settings given = {argv[1], argc > 2 ? argv[2] : "cpu",
                            argc > 3 ? strtol(argv[3], NULL, 10) : 1001,
                            argc > 4 ? strtol(argv[4], NULL, 10) : 0};
    tare_error err = {.message = "usage: bench_isolation MODEL [DEVICE [PAIRS [THREADS]]]"};
    bool ok = argc >= 2 && argc <= 5 && given.pairs >= 1 && given.pairs <= MAX_PAIRS &&
              start(&sides[0], &given, TARE_ISOLATE_OFF, &err) &&
              start(&sides[1], &given, TARE_ISOLATE_ON, &err);

    for (long pair = -WARMING_PAIRS; ok && pair < given.pairs; pair++)
        ok = take_turn(&sides[0], pair, &err) && take_turn(&sides[1], pair, &err);
    if (ok && memcmp(sides[0].logits, sides[1].logits, logit_count(sides) * sizeof(float)) != 0) {
        snprintf(err.message, sizeof err.message, "the two sides gave different logits");
        ok = false;
    }
    if (ok)
        report(&sides[0], &sides[1], &given);
    else
        fprintf(stderr, "%s\n", err.message);
    for (size_t i = 0; i < TR_COUNT(sides); i++) {
        tare_runtime_close(sides[i].runtime);
        free(sides[i].logits);
    }
    return !ok;
}
