/* Checks that a model does not slow down with use: times 1,000 chats on one session, each with a
 * new question, and prints the median of the first and last fifty.
 *
 *     bench_repeat MODEL */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"

#define REQUESTS 1000
#define WINDOW 50

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, WINDOW, sizeof *times, compare);
    return times[WINDOW / 2];
}

int main(int argc, char **argv) {
    static double ms[REQUESTS];
    tare_error err = {.message = "usage: bench_repeat MODEL"};
    tare_runtime *runtime = argc == 2 ? tare_runtime_open(NULL, &err) : NULL;
    tare_model *model = runtime ? tare_model_load(runtime, argv[1], NULL, &err) : NULL;
    tare_session *session = model ? tare_session_open(model, NULL, &err) : NULL;
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.max_tokens = 2;
    options.ignore_end = true;
    bool ok = session != NULL;
    for (int i = 0; ok && i < REQUESTS; i++) {
        char text[32];
        snprintf(text, sizeof text, "%d%03d?", i % 9 + 1, i);
        uint64_t start_ns = tr_clock_ns();
        ok = tare_chat(session, &(tare_message){.role = "user", .text = text}, 1, &options, NULL,
                       &err) == TARE_OK;
        ms[i] = (double)(tr_clock_ns() - start_ns) / 1e6;
    }
    tare_runtime_close(runtime);
    if (ok)
        printf("first %.2f ms, last %.2f ms\n", median(ms), median(ms + REQUESTS - WINDOW));
    else
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
