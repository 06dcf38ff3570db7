/* Prints the results of `tare bench`. Fields that llama-bench also has keep its names. */
#include <inttypes.h>

#include "cli/bench.h"
#include "common/statistics.h"

#define TRAFFIC_COUNT 6

typedef struct summary {
    char name[64];
    char where[64];
    bool has_traffic;
    double traffic[TRAFFIC_COUNT];         /* for each token, in the order of tare_traffic */
    series ns, rate;                       /* a latency has no rate */
    double arithmetic_share, memory_share; /* of the limits; 0 where there is none */
    char op_keys[BENCH_MAX_OPS][32];
} summary;

static double tokens_per_second(const bench_test *test, uint64_t ns) {
    return 1e9 * test->tokens * test->sessions / (double)TR_MAX(ns, 1);
}

static double share_of(double limit_per_second, double work, double ns) {
    return limit_per_second > 0 ? 1e9 * work / TR_MAX(ns, 1) / limit_per_second : 0;
}

static double op_ns(const bench_result *result, size_t op) {
    return 1e9 * result->ops[op].seconds / result->test.repetitions;
}

static void summarise_placement(const bench_result *result, summary *s) {
    const tare_plan *plan = &result->placement.plan;
    const bench_test *test = &result->test;
    if (!placement_has_gpu(&result->placement)) {
        snprintf(s->where, sizeof s->where, "%s", plan->device);
        return;
    }
    snprintf(s->where, sizeof s->where, "%s ngl %d%s%.0d", plan->device, plan->gpu_layers,
             plan->cpu_expert_layers ? " ncmoe " : "", plan->cpu_expert_layers);
    const tare_traffic *t = &result->traffic;
    const uint64_t counts[TRAFFIC_COUNT] = {t->submissions, t->recordings, t->dispatches,
                                            t->barriers,    t->sent_bytes, t->received_bytes};
    s->has_traffic = bench_has_rate(test);
    for (size_t i = 0; i < TRAFFIC_COUNT; i++)
        s->traffic[i] = (double)counts[i] / test->tokens / test->sessions / test->repetitions;
}

static summary summarise(const bench_result *result) {
    static const char *const kinds[] = {"pp", "tg", "first token", "cancel"};
    const bench_test *test = &result->test;
    bool has_rate = bench_has_rate(test);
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
    s.arithmetic_share =
        share_of(result->limits.multiplies_per_second, result->multiplies, s.ns.mean);
    s.memory_share = share_of(result->limits.bytes_per_second, result->bytes_read, s.ns.mean);
    for (size_t i = 0; i < result->op_count; i++)
        snprintf(s.op_keys[i], sizeof s.op_keys[i], "op_%s_ns", result->ops[i].name);
    summarise_placement(result, &s);
    return s;
}

/* ---- Markdown ---- */

static void print_share(output *out, double share, double limit, const char *unit) {
    if (limit > 0)
        output_print(out, " %3.0f%% of %7.1f %-4s |", 100 * share, limit / 1e9, unit);
    else
        output_print(out, " %20s |", "");
}

static void print_markdown(const bench_report *report, const bench_result *result,
                           const summary *s) {
    output *out = &report->app->out;
    if (!report->count) {
        output_print(out, "%s: %s, %.2f B parameters, %s\n\n%s, %s kernels\n\n", result->path,
                     result->architecture, (double)result->parameters / 1e9,
                     size_text(result->weight_bytes).text, report->processor, result->kernels);
        output_print(
            out, "| threads | test                 |                t/s |                 "
                 "ms |  worst ms |           arithmetic |               memory | device            "
                 "      |\n"
                 "| ------: | :------------------- | -----------------: | "
                 "-----------------: | --------: | -------------------: | -------------------: | "
                 ":---------------------- |\n");
    }
    output_print(out, "| %7d | %-20s | ", result->threads, s->name);
    if (s->rate.count)
        output_print(out, "%9.2f ± %6.2f", s->rate.mean, series_deviation(&s->rate));
    else
        output_print(out, "%18s", "");
    output_print(out, " | %9.2f ± %6.2f | %9.2f |", s->ns.mean / 1e6,
                 series_deviation(&s->ns) / 1e6, s->ns.most / 1e6);
    print_share(out, s->arithmetic_share, result->limits.multiplies_per_second, "G/s");
    print_share(out, s->memory_share, result->limits.bytes_per_second, "GB/s");
    output_print(out, " %-23s |\n", s->where);
}

static bool add_traffic(bench_report *report, const bench_result *result, const summary *s,
                        tare_error *err) {
    if (!s->has_traffic)
        return true;
    const tare_device *device = &result->placement.device;
    snprintf(report->gpu, sizeof report->gpu, "%s (%s)", device->name, device->description);
    const double *t = s->traffic;
    return tr_buffer_format(
        &report->traffic, err,
        "| %7d | %-20s | %11.3f | %10.3f | %10.2f | %8.2f | %10s | %10s | %-23s |\n",
        result->threads, s->name, t[0], t[1], t[2], t[3], size_text((uint64_t)t[4]).text,
        size_text((uint64_t)t[5]).text, s->where);
}

static void print_traffic(const bench_report *report) {
    output *out = &report->app->out;
    output_print(out,
                 "\nFor each token, on %s:\n\n"
                 "| threads | test                 | submissions | recordings | dispatches | "
                 "barriers |       sent |   received | device                  |\n"
                 "| ------: | :------------------- | ----------: | ---------: | ---------: | "
                 "-------: | ---------: | ---------: | :---------------------- |\n",
                 report->gpu);
    output_write(out, tr_buffer_text(&report->traffic));
}

static bool add_profile(tr_buffer *rows, const bench_result *result, const summary *s,
                        tare_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && s->rate.count && i < result->op_count; i++) {
        double ns = op_ns(result, i);
        ok = ns <= 0 ||
             tr_buffer_format(rows, err, "| %7d | %-20s | %-10s | %9.2f | %5.1f%% | %-23s |\n",
                              result->threads, s->name, result->ops[i].name, ns / 1e6,
                              100 * ns / s->ns.mean, s->where);
    }
    return ok;
}

static void print_profile(const bench_report *report) {
    output *out = &report->app->out;
    output_print(out, "\n| threads | test                 | operation  |        ms |  share | "
                      "device                  |\n"
                      "| ------: | :------------------- | :--------- | --------: | -----: | "
                      ":---------------------- |\n");
    output_write(out, tr_buffer_text(&report->profile));
}

/* ---- Records, for CSV and JSON ---- */

typedef struct field {
    const char *key;
    tr_json value;
} field;

typedef struct record {
    field fields[32 + TRAFFIC_COUNT + BENCH_MAX_OPS]; /* up to the first with no key */
} record;

static tr_json real_or_null(double value) {
    return value > 0 ? json_real(value) : (tr_json){.kind = TR_JSON_NULL};
}

static record make_record(const bench_report *report, const bench_result *result,
                          const summary *s) {
    static const char *const traffic_keys[TRAFFIC_COUNT] = {
        "submissions_per_token", "recordings_per_token", "dispatches_per_token",
        "barriers_per_token",    "sent_bytes_per_token", "received_bytes_per_token"};
    const bench_test *test = &result->test;
    const placement *where = &result->placement;
    tr_json none = {.kind = TR_JSON_NULL};
    record r = {
        {{"version", json_string(tare_version())},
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
         {"stddev_ts", s->rate.count ? json_real(series_deviation(&s->rate)) : none},
         {"limit_multiplies_per_second", real_or_null(result->limits.multiplies_per_second)},
         {"limit_bytes_per_second", real_or_null(result->limits.bytes_per_second)},
         {"arithmetic_share", real_or_null(s->arithmetic_share)},
         {"memory_share", real_or_null(s->memory_share)},
         {"devices", json_string(where->plan.device)},
         {"gpu_info", placement_has_gpu(where) ? json_string(where->device.description) : none},
         {"n_gpu_layers", json_integer(where->plan.gpu_layers)},
         {"n_cpu_moe", json_integer(where->plan.cpu_expert_layers)},
         {"streams_weights", json_integer(where->plan.streams_weights)},
         {"imports_weights", json_integer(where->plan.imports_weights)}}};
    field *next = r.fields;
    while (next->key)
        next++;
    for (size_t i = 0; i < TRAFFIC_COUNT; i++)
        *next++ = (field){traffic_keys[i], s->has_traffic ? json_real(s->traffic[i]) : none};
    for (size_t i = 0; i < result->op_count; i++)
        next[i] =
            (field){s->op_keys[i], s->rate.count ? json_integer(llround(op_ns(result, i))) : none};
    return r;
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
    report->traffic.arena = report->profile.arena = &app->arena;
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
    if (report->format == BENCH_MARKDOWN &&
        (!add_traffic(report, result, &s, err) || !add_profile(&report->profile, result, &s, err)))
        return false;
    return report->format == BENCH_JSONL ? json_print(&report->json, &report->app->out)
                                         : output_flush(&report->app->out, err);
}

bool bench_report_finish(bench_report *report, tare_error *err) {
    if (report->traffic.size)
        print_traffic(report);
    if (report->profile.size)
        print_profile(report);
    if (report->format != BENCH_JSON && report->format != BENCH_OBJECT)
        return output_flush(&report->app->out, err);
    json_close(&report->json, ']');
    if (report->format == BENCH_OBJECT)
        json_close(&report->json, '}');
    return json_print(&report->json, &report->app->out);
}
