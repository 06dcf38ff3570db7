#include "state.h"

#include <stdarg.h>

#define MAX_LINE_BYTES 1280 /* holds any tare_error */

static tl_state global = {.lock = TL_MUTEX_INIT};

tl_state *tl_state_lock(void) {
    tl_mutex_lock(&global.lock);
    return &global;
}

void tl_state_unlock(tl_state *state) {
    tl_mutex_unlock(&state->lock);
}

void tl_state_settle(tl_state *state) {
    if (state->is_begun || state->models)
        return;
    tare_runtime_close(state->runtime);
    state->runtime = NULL;
    for (size_t i = 0; state->is_ended && i < TL_BACKEND_COUNT; i++) {
        state->backends[i].standing = TL_UNDECIDED;
        state->backends[i].device_count = 0;
    }
    state->is_ended = false;
}

/* ---- The log ---- */

static void log_to_stderr(enum ggml_log_level level, const char *text, void *user_data) {
    (void)level, (void)user_data;
    fputs(text, stderr);
}

void ggml_log_set(ggml_log_callback callback, void *user_data) {
    tl_state *state = tl_state_lock();
    state->on_log = callback;
    state->log_user = user_data;
    tl_state_unlock(state);
}

void ggml_log_get(ggml_log_callback *callback, void **user_data) {
    tl_state *state = tl_state_lock();
    if (callback)
        *callback = state->on_log ? state->on_log : log_to_stderr;
    if (user_data)
        *user_data = state->log_user;
    tl_state_unlock(state);
}

void llama_log_set(ggml_log_callback callback, void *user_data) {
    ggml_log_set(callback, user_data);
}

void llama_log_get(ggml_log_callback *callback, void **user_data) {
    ggml_log_get(callback, user_data);
}

void tl_log(enum ggml_log_level level, const char *function, const char *format, ...) {
    char message[MAX_LINE_BYTES], line[MAX_LINE_BYTES + 80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%.64s: %s\n", function, message);

    ggml_log_callback callback;
    void *user;
    ggml_log_get(&callback, &user);
    callback(level, line, user);
}

/* ---- The machine ---- */

int32_t tl_default_threads(void) {
    tare_runtime *runtime = tare_runtime_open(NULL, NULL);
    int32_t threads = runtime ? tare_runtime_threads(runtime) : GGML_DEFAULT_N_THREADS;
    tare_runtime_close(runtime);
    return threads;
}

const char *llama_print_system_info(void) {
    tare_runtime *runtime = tare_runtime_open(NULL, NULL);
    tl_state *state = tl_state_lock();
    if (runtime && !state->system_info[0])
        snprintf(state->system_info, sizeof state->system_info, "tare %s | CPU : %s = 1 | ",
                 tare_version(), tare_runtime_cpu_kernels(runtime));
    const char *info = state->system_info[0] ? state->system_info : "tare";
    tl_state_unlock(state);
    tare_runtime_close(runtime);
    return info;
}

void llama_numa_init(enum ggml_numa_strategy strategy) {
    if (strategy != GGML_NUMA_STRATEGY_DISABLED)
        TL_WARN(__func__, "tare has no NUMA strategy; start the program with numactl");
}

bool llama_supports_mlock(void) {
    return false;
}

bool llama_supports_mmap(void) {
    return true;
}

bool llama_supports_rpc(void) {
    return false;
}

void ggml_time_init(void) {
}

int64_t ggml_time_ms(void) {
    return tl_now_ns() / 1000000;
}

int64_t ggml_time_us(void) {
    return tl_now_ns() / 1000;
}

int64_t llama_time_us(void) {
    return ggml_time_us();
}
