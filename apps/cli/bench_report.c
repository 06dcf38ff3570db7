/* Prints the results of `tare bench`. Fields that llama-bench also has keep its names. */
#include <inttypes.h>

#include "cli/bench.h"
#include "common/statistics.h"

typedef struct summary {
    char name[64];
    series ns, rate; /* a latency has no rate */
} summary;

static double tokens_per_second(const bench_test *test, uint64_t ns) {
    return 1e9 * test->tokens * test->sessions / (double)TR_MAX(ns, 1);
}

static summary summarise(const bench_result *result) {
    static const char *const kinds[] = {"pp", "tg", "first token", "cancel"};
    const bench_test *test = &result->test;
    bool has_rate = test->kind == BENCH_PROMPT || test->kind == BENCH_GENERATE;
    summary s = {0};
    /* With a precision of 0, a zero prints as nothing. */
    snprintf(s.name, sizeof s.name, "%s%.0d%s%.0d%s%.0d", kinds[test->kind],
             has_rate ? test->tokens : 0, test->sessions > 1 ? " x" : "",
             test->sessions > 1 ? test->sessions : 0, test->depth ? " @ d" : "", test->depth);
    for (int32_t i = 0; i < test->repetitions; i++) {
        series_add(&s.ns, (double)result->samples_ns[i]);
        if (has_rate)
            series_add(&s.rate, tokens_per_second(test, result->samples_ns[i]));
    }
    return s;
}

/* ---- Markdown ---- */

static void print_markdown(const bench_report *report, const bench_result *result,
                           const summary *s) {
    output *out = &report->app->out;
    if (!report->count) {
        output_print(out, "%s: %s, %.2f B parameters, %s\n\n%s, %s kernels\n\n", result->path,
                     result->architecture, (double)result->parameters / 1e9,
                     size_text(result->weight_bytes).text, report->processor, result->kernels);
        output_print(out, "| threads | test                 |                t/s |                 "
                          "ms |  worst ms |\n"
                          "| ------: | :------------------- | -----------------: | "
                          "-----------------: | --------: |\n");
    }
    output_print(out, "| %7d | %-20s | ", result->threads, s->name);
    if (s->rate.count)
        output_print(out, "%9.2f ± %6.2f", s->rate.mean, series_deviation(&s->rate));
    else
        output_print(out, "%18s", "");
    output_print(out, " | %9.2f ± %6.2f | %9.2f |\n", s->ns.mean / 1e6,
                 series_deviation(&s->ns) / 1e6, s->ns.most / 1e6);
}

/* ---- Records, for CSV and JSON ---- */

typedef struct field {
    const char *key;
    tr_json value;
} field;

typedef struct record {
    field fields[24]; /* up to the first with no key */
} record;

static record make_record(const bench_report *report, const bench_result *result,
                          const summary *s) {
    const bench_test *test = &result->test;
    tr_json none = {.kind = TR_JSON_NULL};
    return (record){{{"version", json_string(tare_version())},
                     {"cpu_info", json_string(report->processor)},
                     {"cpu_kernels", json_string(result->kernels)},
                     {"model_filename", json_string(result->path)},
                     {"model_type", json_string(result->architecture)},
                     {"model_size", json_size(result->weight_bytes)},
                     {"model_n_params", json_size(result->parameters)},
                     {"n_batch", json_integer(result->batch_rows)},
                     {"n_ctx", json_integer(result->context_tokens)},
                     {"n_threads", json_integer(result->threads)},
                     {"test", json_string(s->name)},
                     {"n_prompt", json_integer(test->kind == BENCH_GENERATE ? 0 : test->tokens)},
                     {"n_gen", json_integer(test->kind == BENCH_GENERATE ? test->tokens : 0)},
                     {"n_depth", json_integer(test->depth)},
                     {"n_parallel", json_integer(test->sessions)},
                     {"avg_ns", json_integer(llround(s->ns.mean))},
                     {"stddev_ns", json_integer(llround(series_deviation(&s->ns)))},
                     {"max_ns", json_integer(llround(s->ns.most))},
                     {"avg_ts", s->rate.count ? json_real(s->rate.mean) : none},
                     {"stddev_ts", s->rate.count ? json_real(series_deviation(&s->rate)) : none}}};
}

static void print_csv_value(output *out, const tr_json *value) {
    if (value->kind == TR_JSON_INTEGER) {
        output_print(out, "%" PRId64, value->integer);
    } else if (value->kind == TR_JSON_REAL) {
        output_print(out, "%f", value->real);
    } else if (value->kind == TR_JSON_STRING) {
        output_print(out, "\"");
        for (const char *c = value->string; *c;) {
            size_t size = strcspn(c, "\"");
            output_write(out, (tr_text){c, size});
            output_print(out, "%s", c[size] ? "\"\"" : "");
            c += size + (c[size] != '\0');
        }
        output_print(out, "\"");
    }
}

static void print_csv(const bench_report *report, const record *r) {
    output *out = &report->app->out;
    for (const field *f = r->fields; f->key && !report->count; f++)
        output_print(out, "%s%s", f->key, f[1].key ? "," : "\n");
    for (const field *f = r->fields; f->key; f++) {
        print_csv_value(out, &f->value);
        output_print(out, "%s", f[1].key ? "," : "\n");
    }
}

static void put_record(json_writer *json, const record *r, const bench_result *result,
                       const summary *s) {
    json_open(json, NULL, '{');
    for (const field *f = r->fields; f->key; f++)
        json_put(json, f->key, f->value);
    json_open(json, "samples_ns", '[');
    for (size_t i = 0; i < s->ns.count; i++)
        json_put(json, NULL, json_size(result->samples_ns[i]));
    json_close(json, ']');
    json_open(json, "samples_ts", '[');
    for (size_t i = 0; i < s->rate.count; i++)
        json_put(json, NULL, json_real(tokens_per_second(&result->test, result->samples_ns[i])));
    json_close(json, ']');
    json_close(json, '}');
}

/* ---- The report ---- */

void bench_report_start(bench_report *report, app_context *app, bench_format format,
                        tare_error *err) {
    *report = (bench_report){.app = app, .format = format, .json = json_start(&app->arena, err)};
    os_processor_name(report->processor, sizeof report->processor);
    if (format == BENCH_OBJECT)
        json_open(&report->json, NULL, '{');
    json_open(&report->json, format == BENCH_OBJECT ? "results" : NULL, '[');
}

bool bench_report_add(bench_report *report, const bench_result *result, tare_error *err) {
    summary s = summarise(result);
    record r = make_record(report, result, &s);
    if (report->format == BENCH_JSONL)
        report->json = json_start(&report->app->arena, err);
    switch (report->format) {
    case BENCH_MARKDOWN: print_markdown(report, result, &s); break;
    case BENCH_CSV: print_csv(report, &r); break;
    default: put_record(&report->json, &r, result, &s); break;
    }
    report->count++;
    return report->format == BENCH_JSONL ? json_print(&report->json, &report->app->out)
                                         : output_flush(&report->app->out, err);
}

bool bench_report_finish(bench_report *report) {
    if (report->format != BENCH_JSON && report->format != BENCH_OBJECT)
        return true;
    json_close(&report->json, ']');
    if (report->format == BENCH_OBJECT)
        json_close(&report->json, '}');
    return json_print(&report->json, &report->app->out);
}
