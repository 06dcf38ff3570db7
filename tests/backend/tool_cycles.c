/* Uses a device and gives it back, again and again, and prints what the process then holds.
 *
 *     backend_cycles MODEL DEVICE runtime|model|sleep CYCLES [LIBRARY]
 *
 * Each cycle completes a short prompt, then closes the runtime, closes the model or puts it to
 * sleep. It fails if a call does, if the answer changes, or if the ledger keeps device memory.
 * Threads and memory are for the caller to judge, since a driver may keep some. It needs no test
 * library, so that it can be built wherever there is a GPU. */
#include <stdlib.h>
#include <string.h>

#include "engine/usage.h"

#define PROMPT_TOKENS 12
#define ANSWER_TOKENS 2

typedef enum ending { CLOSE_RUNTIME, CLOSE_MODEL, SLEEP, ENDING_COUNT } ending;

typedef struct cycler {
    const char *path, *device, *library;
    tare_runtime *runtime;
    tare_model *model;
    tare_session *session;
    uint64_t digest;
    tare_error err;
} cycler;

static bool fail(cycler *c, const char *message) {
    snprintf(c->err.message, sizeof c->err.message, "%s", message);
    return false;
}

/* A device's name is its back end's and a number. */
static bool load_library(cycler *c) {
    char backend[16];
    snprintf(backend, sizeof backend, "%.*s", (int)strcspn(c->device, "0123456789"), c->device);
    return tare_backend_load(c->runtime, backend, c->library, &c->err) == TARE_OK;
}

static bool open_what_is_closed(cycler *c) {
    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    options.device = c->device;
    options.gpu_layers = INT32_MAX;
    options.context_tokens = 64;
    if (!c->runtime &&
        (!(c->runtime = tare_runtime_open(NULL, &c->err)) || (c->library && !load_library(c))))
        return false;
    return c->model || ((c->model = tare_model_load(c->runtime, c->path, &options, &c->err)) &&
                        (c->session = tare_session_open(c->model, NULL, &c->err)));
}

static bool digest_text(void *user, const char *text, size_t size) {
    cycler *c = user;
    for (size_t i = 0; i < size; i++)
        c->digest = c->digest * 1000003 + (uint8_t)text[i] + 1;
    return true;
}

static bool complete(cycler *c) {
    tare_token prompt[PROMPT_TOKENS];
    for (int i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = 40 + i;
    tare_sampling greedy = TARE_SAMPLING_INIT;
    greedy.temperature = 0;
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.max_tokens = ANSWER_TOKENS;
    options.ignore_end = true;
    options.sampling = &greedy;
    options.on_text = digest_text;
    options.user = c;
    c->digest = 0;
    return tare_complete(c->session, prompt, PROMPT_TOKENS, &options, NULL, &c->err) == TARE_OK;
}

static bool give_back(cycler *c, ending how) {
    if (how == SLEEP && tare_model_sleep(c->model, &c->err) != TARE_OK)
        return false;
    if (how != SLEEP) {
        tare_model_close(c->model);
        c->model = NULL;
    }
    if (tare_runtime_memory(c->runtime).total.device_bytes)
        return fail(c, "the ledger still has device memory");
    if (how == CLOSE_RUNTIME) {
        tare_runtime_close(c->runtime);
        c->runtime = NULL;
    }
    return true;
}

static bool run_cycles(cycler *c, ending how, long count, uint64_t threads) {
    for (long i = 0; i < count; i++) {
        uint64_t last_answer = c->digest;
        if (!open_what_is_closed(c) || !complete(c) || !give_back(c, how))
            return false;
        if (i > 0 && c->digest != last_answer)
            return fail(c, "the answer changed");
        tr_process_usage usage = usage_with_threads(c->runtime ? UINT64_MAX : threads);
        print_usage("cycle", usage);
        threads = usage.threads; /* so that one which a driver keeps is waited for only once */
    }
    return true;
}

int main(int argc, char **argv) {
    static const char *const names[ENDING_COUNT] = {"runtime", "model", "sleep"};
    ending how = argc == 5 || argc == 6 ? CLOSE_RUNTIME : ENDING_COUNT;
    while (how < ENDING_COUNT && strcmp(argv[3], names[how]) != 0)
        how++;
    long count = how < ENDING_COUNT ? strtol(argv[4], NULL, 10) : 0;
    if (count < 1) {
        fputs("usage: backend_cycles MODEL DEVICE runtime|model|sleep CYCLES [LIBRARY]\n", stderr);
        return 2;
    }
    cycler c = {argv[1], argv[2], .library = argv[5]};
    tr_process_usage start = tr_process_usage_now();
    print_usage("start", start);
    bool ok = run_cycles(&c, how, count, start.threads);
    tare_runtime_close(c.runtime);
    print_usage("end", usage_with_threads(start.threads));
    if (!ok)
        fprintf(stderr, "%s\n", c.err.message);
    return !ok;
}
