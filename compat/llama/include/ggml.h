/* The few names from ggml.h that users of llama.h need. There are no tensors or graphs here. */
#ifndef TARE_LLAMA_GGML_H
#define TARE_LLAMA_GGML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define GGML_API __attribute__((visibility("default")))
#else
#define GGML_API
#endif

#define GGML_DEFAULT_N_THREADS 4
#define GGML_UNUSED(value) (void)(value)

/* These two end the program that uses them, in its own code. The library never does. */
#define GGML_ABORT(...)                                                                            \
    (fflush(stdout), fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), \
     fputc('\n', stderr), abort())
#define GGML_ASSERT(condition)                                                                     \
    if (!(condition))                                                                              \
    GGML_ABORT("%s does not hold", #condition)

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_context;
struct ggml_tensor;

/* The types that llama.cpp offers for a cache. tare has F16 and Q8_0, and refuses the others. */
enum ggml_type {
    GGML_TYPE_F32 = 0,
    GGML_TYPE_F16 = 1,
    GGML_TYPE_Q4_0 = 2,
    GGML_TYPE_Q4_1 = 3,
    GGML_TYPE_Q5_0 = 6,
    GGML_TYPE_Q5_1 = 7,
    GGML_TYPE_Q8_0 = 8,
    GGML_TYPE_IQ4_NL = 20,
    GGML_TYPE_BF16 = 30
};

enum ggml_log_level {
    GGML_LOG_LEVEL_NONE,
    GGML_LOG_LEVEL_DEBUG,
    GGML_LOG_LEVEL_INFO,
    GGML_LOG_LEVEL_WARN,
    GGML_LOG_LEVEL_ERROR,
    GGML_LOG_LEVEL_CONT
};

/* Receives one whole line, on the thread whose call has something to say. */
typedef void (*ggml_log_callback)(enum ggml_log_level level, const char *text, void *user_data);

/* Returning true stops the work. */
typedef bool (*ggml_abort_callback)(void *data);

/* The same logger as llama_log_set's. */
GGML_API void ggml_log_set(ggml_log_callback callback, void *user_data);
GGML_API void ggml_log_get(ggml_log_callback *callback, void **user_data);

/* A clock that never goes back. It needs no ggml_time_init. */
GGML_API void ggml_time_init(void);
GGML_API int64_t ggml_time_ms(void);
GGML_API int64_t ggml_time_us(void);

#ifdef __cplusplus
}
#endif
#endif
