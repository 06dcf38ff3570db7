/* Checks that a model does not slow down with use. One runtime serves 1,000 chats. It then takes
 * turns with a new one, so that a change in the machine's speed falls on both.
 *
 *     bench_repeat MODEL */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"

#define REQUESTS 1000
#define PAIRS 51

typedef struct server {
    tare_runtime *runtime;
    tare_session *session;
    double ms[PAIRS];
} server;

static bool start(server *s, const char *path, tare_error *err) {
    s->runtime = tare_runtime_open(NULL, err);
    tare_model *model = s->runtime ? tare_model_load(s->runtime, path, NULL, err) : NULL;
    s->session = model ? tare_session_open(model, NULL, err) : NULL;
    return s->session != NULL;
}

static bool ask(server *s, int number, tare_error *err) {
    char text[32];
    snprintf(text, sizeof text, "%d%03d?", number % 9 + 1, number);
    tare_message message = {.role = "user", .text = text};
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.max_tokens = 2;
    options.ignore_end = true;
    uint64_t start_ns = tr_clock_ns();
    tare_status status = tare_chat(s->session, &message, 1, &options, NULL, err);
    s->ms[number % PAIRS] = (double)(tr_clock_ns() - start_ns) / 1e6;
    return status == TARE_OK;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_ms(server *s) {
    qsort(s->ms, PAIRS, sizeof *s->ms, compare);
    return s->ms[PAIRS / 2];
}

int main(int argc, char **argv) {
    server used = {0}, fresh = {0};
    tare_error err = {.message = "usage: bench_repeat MODEL"};
    bool ok = argc == 2 && start(&used, argv[1], &err);
    for (int i = 0; ok && i < REQUESTS; i++)
        ok = ask(&used, i, &err);
    ok = ok && start(&fresh, argv[1], &err);
    for (int i = 0; ok && i < PAIRS; i++)
        ok = ask(&used, i, &err) && ask(&fresh, i, &err);
    tare_runtime_close(used.runtime);
    tare_runtime_close(fresh.runtime);
    if (ok)
        printf("new %.2f ms, used %.2f ms\n", median_ms(&fresh), median_ms(&used));
    else
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
