/* The parts of `tare bench`: bench.c lists the tests, bench_measure.c times them, and
 * bench_report.c prints them. */
#ifndef TARE_APPS_CLI_BENCH_H
#define TARE_APPS_CLI_BENCH_H

#include "common/json_writer.h"
#include "common/model_settings.h"

typedef enum bench_kind {
    BENCH_PROMPT,
    BENCH_GENERATE,
    BENCH_FIRST_TOKEN,
    BENCH_CANCEL
} bench_kind;

typedef struct bench_test {
    bench_kind kind;
    int32_t tokens; /* for each session */
    int32_t depth;  /* tokens that each session holds beforehand */
    int32_t sessions;
    int32_t repetitions;
    bool warms_up;
} bench_test;

/* What rates are set against. It holds for one model and one number of threads. */
typedef struct bench_limits {
    bool is_measured;
    tare_limits machine;
    double cache_bytes_per_token;
} bench_limits;

#define BENCH_MAX_OPS 32

typedef struct bench_op {
    const char *name;
    double seconds; /* in all the timed repetitions */
} bench_op;

static inline bool bench_has_rate(const bench_test *test) {
    return test->kind == BENCH_PROMPT || test->kind == BENCH_GENERATE;
}

typedef struct bench_result {
    bench_test test;
    const char *path, *architecture, *kernels;
    uint64_t weight_bytes, parameters;
    int32_t threads, batch_rows, context_tokens;
    placement placement;
    tare_traffic traffic;          /* in all the timed repetitions */
    uint64_t *samples_ns;          /* one for each repetition */
    tare_limits limits;            /* these three are zero with no rate, and on a GPU */
    double multiplies, bytes_read; /* in one repetition */
    bench_op ops[BENCH_MAX_OPS]; /* with a profile; in a test with no rate, only the names count */
    size_t op_count;
} bench_result;

/* Loads the model afresh, so that no test inherits another's state. The result lies in the app's
 * arena. The first test with a rate on the CPU measures `limits`, and later ones reuse them. */
bool bench_measure(app_context *app, const model_settings *settings, const bench_test *test,
                   bench_limits *limits, bench_result *result, tare_error *err);

/* In the order of the choices of -o. */
typedef enum bench_format {
    BENCH_MARKDOWN,
    BENCH_CSV,
    BENCH_JSON,
    BENCH_JSONL,
    BENCH_OBJECT
} bench_format;

typedef struct bench_report {
    app_context *app;
    bench_format format;
    char processor[128];
    size_t count;
    json_writer json;
    tr_buffer traffic, profile; /* Markdown rows, to follow the results */
    char gpu[160];              /* that the traffic went to */
} bench_report;

/* Formats of lines print each result as it is added; the others print all at the end. */
void bench_report_start(bench_report *report, app_context *app, bench_format format,
                        tare_error *err);
bool bench_report_add(bench_report *report, const bench_result *result, tare_error *err);
bool bench_report_finish(bench_report *report, tare_error *err);

#endif
