/* The stages that select a token, or that draw random numbers. */
#include <math.h>

#include "sampler.h"

static void apply_greedy(void *state, tl_candidates *candidates) {
    (void)state;
    candidates->selected = (int64_t)tl_likeliest(candidates);
}

struct llama_sampler *llama_sampler_init_greedy(void) {
    tl_stage stage = {"greedy", .apply = apply_greedy};
    return tl_stage_open(__func__, &stage, sizeof stage, 0);
}

typedef struct drawer {
    tl_stage stage;
    tl_random random;
    float target, rate, limit; /* mirostat's tau, eta and mu, in bits of surprise */
    int32_t vocabulary_size, fitted_count;
    float chance, threshold; /* XTC's */
    size_t min_keep;
} drawer;

static void reset_drawer(void *state) {
    drawer *d = state;
    d->limit = 2 * d->target;
    tl_random_restart(&d->random);
}

static uint32_t seed_of(const void *state) {
    return ((const drawer *)state)->random.seed;
}

static struct llama_sampler *open_drawer(const char *function, drawer *d, uint32_t seed) {
    d->stage.reset = reset_drawer;
    d->random.given_seed = seed;
    return tl_stage_open(function, d, sizeof *d, 0);
}

/* Selects the candidate in whose share `point` falls. Rounding never selects a banned one. */
static void select_at(tl_candidates *candidates, double point) {
    tl_softmax(candidates);
    candidates->selected = 0;
    for (size_t i = 0; i < candidates->size && point >= 0; i++) {
        if (candidates->data[i].p > 0)
            candidates->selected = (int64_t)i;
        point -= candidates->data[i].p;
    }
}

static void apply_dist(void *state, tl_candidates *candidates) {
    select_at(candidates, tl_random_double(&((drawer *)state)->random));
}

struct llama_sampler *llama_sampler_init_dist(uint32_t seed) {
    drawer d = {.stage = {"dist", .apply = apply_dist, .seed = seed_of}};
    return open_drawer(__func__, &d, seed);
}

/* ---- Mirostat (Basu et al. 2020) steers the surprise of its tokens toward a target ---- */

static void draw_and_learn(drawer *d, tl_candidates *candidates, size_t count) {
    tl_keep_likeliest(candidates, TL_MAX(count, 1));
    select_at(candidates, candidates->size > 1 ? tl_random_double(&d->random) : 0);
    d->limit -= d->rate * (-log2f(candidates->data[candidates->selected].p) - d->target);
}

/* Fits the exponent of Zipf's law to the likeliest tokens, by least squares. */
static double fit_exponent(tl_candidates *candidates, size_t count) {
    double products = 0, squares = 0;
    tl_sort_front(candidates, count);
    for (size_t rank = 1; rank < count; rank++) {
        double step = log((double)(rank + 1) / (double)rank);
        products += step * (candidates->data[rank - 1].logit - candidates->data[rank].logit);
        squares += step * step;
    }
    return squares > 0 ? products / squares : 1;
}

static void apply_mirostat(void *state, tl_candidates *candidates) {
    drawer *d = state;
    double s = fit_exponent(candidates, TL_MIN((size_t)d->fitted_count, candidates->size));
    double k = pow((s - 1) * exp2f(d->limit) / (1 - pow(d->vocabulary_size, 1 - s)), 1 / s);
    draw_and_learn(d, candidates, k >= 1 ? (size_t)fmin(k, (double)candidates->size) : 1);
}

struct llama_sampler *llama_sampler_init_mirostat(int32_t n_vocab, uint32_t seed, float tau,
                                                  float eta, int32_t m) {
    drawer d = {.stage = {"mirostat", .apply = apply_mirostat, .seed = seed_of},
                .target = tau,
                .rate = eta,
                .vocabulary_size = n_vocab,
                .fitted_count = m};
    return open_drawer(__func__, &d, seed);
}

/* Also sets each `p`. */
static size_t count_as_likely_as(tl_candidates *candidates, float least) {
    size_t count = 0;
    tl_softmax(candidates);
    for (size_t i = 0; i < candidates->size; i++)
        count += candidates->data[i].p >= least;
    return count;
}

static void apply_mirostat_v2(void *state, tl_candidates *candidates) {
    drawer *d = state;
    draw_and_learn(d, candidates, count_as_likely_as(candidates, exp2f(-d->limit)));
}

struct llama_sampler *llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta) {
    drawer d = {.stage = {"mirostat-v2", .apply = apply_mirostat_v2, .seed = seed_of},
                .target = tau,
                .rate = eta};
    return open_drawer(__func__, &d, seed);
}

/* ---- XTC, now and then, drops every likely token but the least likely of them ---- */

static void apply_xtc(void *state, tl_candidates *candidates) {
    drawer *d = state;
    if (d->chance <= 0 || d->threshold > 0.5f || candidates->size < 2 ||
        tl_random_float(&d->random) > d->chance)
        return;
    tl_sort(candidates);
    size_t likely = count_as_likely_as(candidates, d->threshold);
    size_t dropped = likely ? likely - 1 : 0;
    if (candidates->size - dropped >= d->min_keep) {
        candidates->data += dropped;
        candidates->size -= dropped;
    }
}

struct llama_sampler *llama_sampler_init_xtc(float chance, float threshold, size_t min_keep,
                                             uint32_t seed) {
    drawer d = {.stage = {"xtc", .apply = apply_xtc},
                .chance = chance,
                .threshold = threshold,
                .min_keep = min_keep};
    return open_drawer(__func__, &d, seed);
}
