/* tare bench: turns lists of sizes into tests, and runs each. */
#include "cli/bench.h"

#include "cli/commands.h"

#define LATENCY_CONTEXT_TOKENS 4096 /* for --first-token and --cancel, without -c */

typedef struct bench_settings {
    model_settings model;
    number_list prompts, generations, depths, threads, sessions, gpu_layers, cpu_expert_layers;
    int32_t repetitions;
    int format; /* a bench_format */
    bool first_token, cancel, no_warm_up, json;
    bench_limits limits; /* no flag: for the threads now in use */
} bench_settings;

#define AT(field) offsetof(bench_settings, field)

static const flag_spec flags[] = {
    {"-p --n-prompt", "N,...", flag_numbers, AT(prompts), .most = MAX_CONTEXT_TOKENS,
     .help = "prompt tokens; 0 for no such test [512]"},
    {"-n --n-gen", "N,...", flag_numbers, AT(generations), .most = MAX_CONTEXT_TOKENS,
     .help = "generated tokens; 0 for no such test [128]"},
    {"-d --n-depth", "N,...", flag_numbers, AT(depths), .most = MAX_CONTEXT_TOKENS,
     .help = "tokens in the cache beforehand [0]"},
    {"-t --threads", "N,...", flag_numbers, AT(threads), .most = MAX_THREADS,
     .help = "threads [one for each usable core]"},
    {"-np --parallel", "N,...", flag_numbers, AT(sessions), .least = 1, .most = MAX_SESSIONS,
     .help = "sessions that generate in one batch [1]"},
    {"-ngl --gpu-layers --n-gpu-layers", "N,...", flag_amounts, AT(gpu_layers), .least = -2,
     .most = AMOUNT_ALL, .help = "layers on the GPU, or all [auto: what fits]"},
    {"-ncmoe --n-cpu-moe", "N,...", flag_amounts, AT(cpu_expert_layers), .most = AMOUNT_ALL,
     .help = "layers whose experts run on the CPU [auto]"},
    {"--first-token", NULL, flag_set, AT(first_token),
     .help = "time from opening a runtime to a first token"},
    {"--cancel", NULL, flag_set, AT(cancel),
     .help = "time to cancel in the middle of a long prompt"},
    {"-c --ctx-size", "N", flag_integer, AT(model.context_tokens), .most = MAX_CONTEXT_TOKENS,
     .help = "tokens of context [what the test needs; 4096 for those two]"},
    {"-r --repetitions", "N", flag_integer, AT(repetitions), .least = 1, .most = 1e6,
     .help = "repetitions of each test [5]"},
    {"--no-warmup", NULL, flag_set, AT(no_warm_up),
     .help = "skip the untimed run before each test"},
    {"--profile", NULL, flag_set, AT(model.profile),
     .help = "give the time in each kind of operation"},
    {"-o --output", "md|csv|json|jsonl", flag_choice, AT(format), .help = "the format [md]"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

static void default_to(number_list *list, int32_t value) {
    if (!list->count)
        list->items[list->count++] = value;
}

static bool run_test(bench_settings *s, bench_report *report, bench_test test, tare_error *err) {
    model_settings model = s->model;
    bool is_latency = !bench_has_rate(&test);
    if (!is_latency && !test.tokens)
        return true;
    if (!model.context_tokens)
        model.context_tokens = test.depth + (is_latency ? LATENCY_CONTEXT_TOKENS : test.tokens);
    if (test.kind == BENCH_CANCEL)
        test.tokens = TR_MAX(model.context_tokens - test.depth - 1, 2);
    if (test.depth + test.tokens > model.context_tokens)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "-c: a test needs %d tokens of context, but found %d",
                       test.depth + test.tokens, model.context_tokens);
    model.sessions = test.sessions = TR_MAX(test.sessions, 1);
    test.repetitions = s->repetitions;
    test.warms_up = !s->no_warm_up;
    bench_result result;
    return bench_measure(report->app, &model, &test, &s->limits, &result, err) &&
           bench_report_add(report, &result, err);
}

static bool run_depth(bench_settings *s, bench_report *report, int32_t depth, tare_error *err) {
    bool ok = true;
    for (size_t p = 0; ok && p < s->prompts.count; p++)
        ok = run_test(
            s, report,
            (bench_test){.kind = BENCH_PROMPT, .tokens = s->prompts.items[p], .depth = depth}, err);
    for (size_t n = 0; ok && n < s->generations.count; n++) {
        bench_test test = {
            .kind = BENCH_GENERATE, .tokens = s->generations.items[n], .depth = depth};
        for (size_t i = 0; ok && i < s->sessions.count; i++) {
            test.sessions = s->sessions.items[i];
            ok = run_test(s, report, test, err);
        }
    }
    return ok && (!s->cancel ||
                  run_test(s, report, (bench_test){.kind = BENCH_CANCEL, .depth = depth}, err));
}

static bool run_placement(bench_settings *s, bench_report *report, tare_error *err) {
    bool ok = !s->first_token ||
              run_test(s, report, (bench_test){.kind = BENCH_FIRST_TOKEN, .tokens = 1}, err);
    for (size_t d = 0; ok && d < s->depths.count; d++)
        ok = run_depth(s, report, s->depths.items[d], err);
    return ok;
}

static bool run_placements(bench_settings *s, bench_report *report, tare_error *err) {
    device_settings *device = &s->model.device;
    bool ok = true;
    for (size_t g = 0; ok && g < s->gpu_layers.count; g++) {
        device->gpu_layers = (given_amount){true, s->gpu_layers.items[g]};
        for (size_t e = 0; ok && e < s->cpu_expert_layers.count; e++) {
            device->cpu_expert_layers = (given_amount){true, s->cpu_expert_layers.items[e]};
            ok = run_placement(s, report, err);
        }
    }
    return ok;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    bench_settings *s = settings;
    bool only_latency = s->first_token || s->cancel;
    default_to(&s->prompts, only_latency ? 0 : 512);
    default_to(&s->generations, only_latency ? 0 : 128);
    default_to(&s->depths, 0);
    default_to(&s->threads, 0);
    default_to(&s->sessions, 1);
    default_to(&s->gpu_layers, AMOUNT_AUTO);
    default_to(&s->cpu_expert_layers,
               s->model.device.cpu_expert_layers.is_given ? AMOUNT_ALL : AMOUNT_AUTO); /* -cmoe */
    if (!model_locate(app, &s->model, err))
        return false;

    bench_report report;
    bench_report_start(&report, app, s->json ? BENCH_OBJECT : (bench_format)s->format, err);
    bool ok = true;
    for (size_t t = 0; ok && t < s->threads.count; t++) {
        s->model.threads = s->threads.items[t];
        s->limits.is_measured = false;
        ok = run_placements(s, &report, err);
    }
    if (ok && !report.count)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "there is nothing to measure: -p and -n are both 0");
    return ok && bench_report_finish(&report, err);
}

static const flag_group groups[] = {{"Model", model_source_flags, AT(model)},
                                    {"Tests", flags, 0},
                                    {"Loading", model_loading_flags, AT(model)},
                                    {"GPU", device_placement_flags, AT(model.device)},
                                    {"Its driver", device_driver_flags, AT(model.device)},
                                    {NULL, llama_flags, 0},
                                    {0}};

static const bench_settings defaults = {.repetitions = 5};

const command_spec bench_command = {
    .name = "bench",
    .summary = "Measure the speed of prompts, generation, loading and cancelling",
    .usage = "-m MODEL [-p N,...] [-n N,...] [FLAGS]",
    .groups = groups,
    .settings_size = sizeof defaults,
    .defaults = &defaults,
    .run = run};
