#include "cli/scores.h"

#include <stdlib.h>

#include "cli/saved_run.h"

static size_t likeliest(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best])
            best = i;
    return best;
}

bool log_softmax(float *values, size_t count) {
    float highest = values[likeliest(values, count)];
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += expf(values[i] - highest);
    double shift = highest + log(sum);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] - shift);
    return isfinite(shift);
}

void scores_add(scores *s, const float *row, tare_token next) {
    series_add(&s->loss, -row[next]);
}

void scores_compare(scores *s, const float *row, const float *base, size_t count, tare_token next) {
    /* Tokens that the file may have raised to its floor are left out, as llama-perplexity does. */
    double divergence = 0;
    for (size_t i = 0; i < count; i++)
        if (base[i] > -SAVED_RUN_RANGE)
            divergence += expf(base[i]) * (base[i] - row[i]);
    s->divergences[s->divergence.count] = (float)divergence;
    series_add(&s->divergence, divergence);
    series_add(&s->base_loss, -base[next]);
    series_add(&s->loss_difference, base[next] - row[next]);
    series_add(&s->same_top, likeliest(row, count) == likeliest(base, count));
}

/* ---- Reports ---- */

static int compare_floats(const void *a, const void *b) {
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static double quantile(const scores *s, double share) {
    size_t last = s->divergence.count - 1;
    double place = share * (double)last;
    size_t below = (size_t)place, above = TR_MIN(below + 1, last);
    return s->divergences[below] +
           (place - (double)below) * (s->divergences[above] - s->divergences[below]);
}

typedef struct figure {
    const char *label, *key;
    double value, error; /* NAN if it has no error */
} figure;

static figure mean_of(const char *label, const char *key, const series *s, double scale) {
    return (figure){label, key, scale * s->mean, scale * series_error(s)};
}

static figure exponential_of(const char *label, const char *key, const series *s) {
    return (figure){label, key, exp(s->mean), exp(s->mean) * series_error(s)};
}

static void report(output *out, json_writer *json, figure f) {
    if (json) {
        char key[64];
        snprintf(key, sizeof key, "%s_error", f.key);
        json_put(json, f.key, json_real(f.value));
        if (!isnan(f.error))
            json_put(json, key, json_real(f.error));
    } else if (isnan(f.error)) {
        output_print(out, "%s: %10.6f\n", f.label, f.value);
    } else {
        output_print(out, "%s: %10.6f ± %10.6f\n", f.label, f.value, f.error);
    }
}

/* The labels are those that scripts look for in llama-perplexity's output. */
static void report_comparison(scores *s, output *out, json_writer *json) {
    qsort(s->divergences, s->divergence.count, sizeof *s->divergences, compare_floats);
    report(out, json, exponential_of("Mean PPL(base)       ", "base_perplexity", &s->base_loss));
    report(out, json,
           exponential_of("Mean PPL(Q)/PPL(base)", "perplexity_ratio", &s->loss_difference));
    report(out, json, mean_of("Mean    KLD", "kl_divergence", &s->divergence, 1));
    report(out, json, (figure){"Median  KLD", "kl_divergence_median", quantile(s, 0.5), NAN});
    report(out, json, (figure){"99.0%   KLD", "kl_divergence_p99", quantile(s, 0.99), NAN});
    report(out, json, (figure){"Maximum KLD", "kl_divergence_max", quantile(s, 1), NAN});
    report(out, json, mean_of("Same top p", "same_top_percent", &s->same_top, 100));
}

bool scores_print(scores *s, app_context *app, int32_t chunks, const placement *where, bool as_json,
                  tare_error *err) {
    figure perplexity = exponential_of("PPL", "perplexity", &s->loss);
    if (!as_json) {
        output_print(&app->out, "Final estimate: PPL = %.4f +/- %.5f\n", perplexity.value,
                     perplexity.error);
        if (s->divergence.count)
            report_comparison(s, &app->out, NULL);
        return true;
    }
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "chunks", json_integer(chunks));
    json_put(&json, "scored_tokens", json_size(s->loss.count));
    report(NULL, &json, perplexity);
    if (s->divergence.count)
        report_comparison(s, NULL, &json);
    placement_put(where, &json);
    json_close(&json, '}');
    return json_print(&json, &app->out);
}
