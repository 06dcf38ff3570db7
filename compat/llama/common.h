/* Memory, text and the log, for every file of tare-llama. */
#ifndef TL_COMMON_H
#define TL_COMMON_H

#include <string.h>

#include "llama.h"
#include "system.h"
#include "tare.h"

#define TL_COUNT(array) (sizeof(array) / sizeof(array)[0])
#define TL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TL_MAX(a, b) ((a) > (b) ? (a) : (b))

#if defined(__GNUC__) && !defined(_WIN32)
#define TL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#else
#define TL_PRINTF(format_at)
#endif

/* Writes a line to the log, after the name of the public function that it is about. It runs the
 * host's callback, so no lock may be held. */
TL_PRINTF(3) void tl_log(enum ggml_log_level level, const char *function, const char *format, ...);

#define TL_INFORM(...) tl_log(GGML_LOG_LEVEL_INFO, __VA_ARGS__)
#define TL_WARN(...) tl_log(GGML_LOG_LEVEL_WARN, __VA_ARGS__)
#define TL_ERROR(...) tl_log(GGML_LOG_LEVEL_ERROR, __VA_ARGS__)

/* Is the condition, and logs an error if that is false. */
#define TL_REQUIRE(function, condition, ...)                                                       \
    ((condition) || (TL_ERROR(function, __VA_ARGS__), false))

/* Gives zeroed memory, or else NULL and logs that for `function`, unless that is NULL. */
void *tl_allocate(const char *function, size_t count, size_t item_bytes);
void tl_free(void *memory);

/* Text that grows. Start it as `{function}`. After a failure, which is logged, it takes no more. */
typedef struct tl_text {
    const char *function;
    char *data; /* ends in a zero, unless it is NULL */
    size_t size, capacity;
    bool has_failed;
} tl_text;

tare_text_fn tl_text_append; /* `user` is the tl_text */
void tl_text_add(tl_text *text, const char *string);

#endif
