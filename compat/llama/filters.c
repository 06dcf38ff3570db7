/* The stages that narrow or reshape the candidates, and remember nothing. */
#include <math.h>

#include "sampler.h"

#define FIRST_SORTED 256 /* top-p seldom needs more */

typedef struct filter {
    tl_stage stage;
    float value;
    size_t count; /* top-k's k; for the others, the fewest to keep */
    float range, exponent;
} filter;

static struct llama_sampler *open_filter(const char *function, filter f) {
    return tl_stage_open(function, &f, sizeof f, 0);
}

static void apply_top_k(void *state, tl_candidates *candidates) {
    const filter *f = state;
    if (f->count)
        tl_keep_likeliest(candidates, f->count);
}

struct llama_sampler *llama_sampler_init_top_k(int32_t k) {
    return open_filter(__func__, (filter){{"top-k", .apply = apply_top_k}, .count = TL_MAX(k, 0)});
}

/* How many of the first `limit` it takes to reach the filter's share; 0 if they do not. */
static size_t count_to_share(const filter *f, const tl_candidates *candidates, size_t limit) {
    double sum = 0;
    for (size_t i = 0; i < limit; i++)
        if ((sum += candidates->data[i].p) >= f->value && i + 1 >= f->count)
            return i + 1;
    return limit == candidates->size ? limit : 0;
}

static void apply_top_p(void *state, tl_candidates *candidates) {
    const filter *f = state;
    if (f->value >= 1)
        return;
    tl_softmax(candidates);
    size_t kept = 0;
    for (size_t limit = FIRST_SORTED; !kept; limit *= 16) {
        limit = TL_MIN(limit, candidates->size);
        tl_sort_front(candidates, limit);
        kept = count_to_share(f, candidates, limit);
    }
    candidates->size = kept;
    candidates->sorted = true;
}

struct llama_sampler *llama_sampler_init_top_p(float p, size_t min_keep) {
    return open_filter(__func__, (filter){{"top-p", .apply = apply_top_p}, p, .count = min_keep});
}

/* Keeps the order that it finds, on which a seed's tokens depend. */
static void apply_min_p(void *state, tl_candidates *candidates) {
    const filter *f = state;
    llama_token_data *data = candidates->data;
    if (f->value <= 0)
        return;
    float least = data[tl_likeliest(candidates)].logit + logf(f->value);
    size_t passing = 0, fewest = TL_MAX(f->count, 1);
    for (size_t i = 0; i < candidates->size; i++)
        passing += data[i].logit >= least;
    if (passing < fewest) {
        tl_keep_likeliest(candidates, fewest);
        return;
    }
    for (size_t i = 0, kept = 0; kept < passing; i++)
        if (data[i].logit >= least)
            data[kept++] = data[i];
    candidates->size = passing;
}

struct llama_sampler *llama_sampler_init_min_p(float p, size_t min_keep) {
    return open_filter(__func__, (filter){{"min-p", .apply = apply_min_p}, p, .count = min_keep});
}

/* Meister et al. 2022: prefers tokens whose surprise is nearest to the entropy. To sort by that
 * with no more memory, the nearness takes the logit's place for a while, and the logit takes p's.
 */
static void apply_typical(void *state, tl_candidates *candidates) {
    const filter *f = state;
    llama_token_data *data = candidates->data, *end = data + candidates->size;
    if (f->value >= 1)
        return;
    tl_softmax(candidates);
    float entropy = tl_entropy(candidates);
    for (llama_token_data *c = data; c < end; c++)
        *c = (llama_token_data){c->id, -fabsf(logf(c->p) + entropy), c->logit};
    candidates->sorted = false;
    tl_sort(candidates);
    for (llama_token_data *c = data; c < end; c++)
        c->logit = c->p;
    candidates->sorted = false;
    tl_softmax(candidates);
    candidates->size = count_to_share(f, candidates, candidates->size);
}

struct llama_sampler *llama_sampler_init_typical(float p, size_t min_keep) {
    return open_filter(__func__,
                       (filter){{"typical", .apply = apply_typical}, p, .count = min_keep});
}

/* Tang et al. 2024: bans logits more than n standard deviations below the highest. */
static void apply_top_n_sigma(void *state, tl_candidates *candidates) {
    const filter *f = state;
    llama_token_data *data = candidates->data, *end = data + candidates->size;
    double count = 0, sum = 0, squares = 0, most = data[tl_likeliest(candidates)].logit;
    if (f->value <= 0)
        return;
    for (const llama_token_data *c = data; c < end; c++) {
        if (c->logit > -INFINITY) {
            count++;
            sum += c->logit - most;
            squares += (c->logit - most) * (c->logit - most);
        }
    }
    double deviation = count ? sqrt(fmax(squares - sum * sum / count, 0) / count) : 0;
    for (llama_token_data *c = data; c < end; c++)
        if (c->logit < most - f->value * deviation)
            c->logit = -INFINITY;
}

struct llama_sampler *llama_sampler_init_top_n_sigma(float n) {
    return open_filter(__func__, (filter){{"top-n-sigma", .apply = apply_top_n_sigma}, .value = n});
}

/* A temperature of 0 or less leaves only the likeliest token possible. */
static void heat(tl_candidates *candidates, float temperature) {
    size_t best = temperature > 0 ? 0 : tl_likeliest(candidates);
    for (size_t i = 0; i < candidates->size; i++) {
        if (temperature > 0)
            candidates->data[i].logit /= temperature;
        else if (i != best)
            candidates->data[i].logit = -INFINITY;
    }
}

/* With a range, the temperature rises through it with the entropy, as a share of the most. */
static void apply_temperature(void *state, tl_candidates *candidates) {
    const filter *f = state;
    if (!(f->range > 0)) {
        heat(candidates, f->value);
    } else if (candidates->size > 1) {
        tl_sort(candidates);
        tl_softmax(candidates);
        float share = tl_entropy(candidates) / logf((float)candidates->size);
        float lowest = fmaxf(f->value - f->range, 0), highest = f->value + f->range;
        heat(candidates, lowest + (highest - lowest) * powf(share, f->exponent));
        tl_softmax(candidates);
    }
}

struct llama_sampler *llama_sampler_init_temp(float temperature) {
    return open_filter(__func__,
                       (filter){{"temp", .apply = apply_temperature}, .value = temperature});
}

struct llama_sampler *llama_sampler_init_temp_ext(float temperature, float range, float exponent) {
    return open_filter(
        __func__,
        (filter){{"temp-ext", .apply = apply_temperature}, temperature, 0, range, exponent});
}
