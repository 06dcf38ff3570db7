/* The stages that change the logits of particular tokens. */
#include "sampler.h"

/* NULL if an earlier stage has dropped the token. It is quick until one has reordered them. */
static llama_token_data *find(const tl_candidates *candidates, llama_token token) {
    if (token >= 0 && (size_t)token < candidates->size && candidates->data[token].id == token)
        return &candidates->data[token];
    for (size_t i = 0; i < candidates->size; i++)
        if (candidates->data[i].id == token)
            return &candidates->data[i];
    return NULL;
}

/* ---- Biases ---- */

typedef struct biaser {
    tl_stage stage;
    size_t count; /* of the llama_logit_bias that follow */
} biaser;

static void apply_biases(void *state, tl_candidates *candidates) {
    const biaser *b = state;
    const llama_logit_bias *biases = (const llama_logit_bias *)(b + 1);
    for (size_t i = 0; i < b->count; i++) {
        llama_token_data *candidate = find(candidates, biases[i].token);
        if (candidate) {
            candidate->logit += biases[i].bias;
            candidates->sorted = false;
        }
    }
}

struct llama_sampler *llama_sampler_init_logit_bias(int32_t n_vocab, int32_t count,
                                                    const llama_logit_bias *biases) {
    (void)n_vocab;
    if (!TL_REQUIRE(__func__, biases || count <= 0, "the biases are NULL"))
        return NULL;
    biaser b = {{"logit-bias", .apply = apply_biases}, TL_MAX(count, 0)};
    size_t bytes = b.count * sizeof *biases;
    struct llama_sampler *sampler = tl_stage_open(__func__, &b, sizeof b, bytes);
    if (sampler && count > 0)
        memcpy((biaser *)sampler->ctx + 1, biases, bytes);
    return sampler;
}

/* ---- Penalties ---- */

/* A recent token. Its latest sighting holds how many there are, and the earlier ones 0. */
typedef struct sighting {
    llama_token token;
    int32_t count;
} sighting;

typedef struct penalizer {
    tl_stage stage;
    float repeat, frequency, presence;
    size_t capacity; /* of the ring of sightings that follows */
    size_t count, next;
} penalizer;

static sighting *ring_of(penalizer *p) {
    return (sighting *)(p + 1);
}

static sighting *find_latest(penalizer *p, llama_token token) {
    for (sighting *s = ring_of(p); s < ring_of(p) + p->count; s++)
        if (s->token == token && s->count)
            return s;
    return NULL;
}

static void accept_token(void *state, llama_token token) {
    penalizer *p = state;
    if (!p->capacity)
        return;
    sighting *slot = &ring_of(p)[p->next];
    sighting *leaving = p->count == p->capacity ? find_latest(p, slot->token) : NULL;
    if (leaving)
        leaving->count--;
    sighting *before = find_latest(p, token);
    int32_t count = before ? before->count + 1 : 1;
    if (before)
        before->count = 0;
    *slot = (sighting){token, count};
    p->next = (p->next + 1) % p->capacity;
    p->count += p->count < p->capacity;
}

static void apply_penalties(void *state, tl_candidates *candidates) {
    penalizer *p = state;
    for (const sighting *s = ring_of(p); s < ring_of(p) + p->count; s++) {
        llama_token_data *candidate = s->count ? find(candidates, s->token) : NULL;
        if (!candidate)
            continue;
        float logit = candidate->logit;
        candidate->logit = (logit > 0 ? logit / p->repeat : logit * p->repeat) -
                           ((float)s->count * p->frequency + p->presence);
        candidates->sorted = false;
    }
}

static void forget_tokens(void *state) {
    penalizer *p = state;
    p->count = p->next = 0;
}

/* The parentheses keep llama.h's macro of this name away. */
struct llama_sampler *(llama_sampler_init_penalties)(int32_t n_vocab, int32_t last_n, float repeat,
                                                     float frequency, float presence) {
    (void)n_vocab;
    bool is_off = repeat == 1 && frequency == 0 && presence == 0;
    if (last_n < 0 && !is_off)
        TL_WARN(__func__, "a negative last_n turns penalties off; pass the size of the context");
    penalizer p = {{"penalties", apply_penalties, accept_token, .reset = forget_tokens},
                   repeat,
                   frequency,
                   presence,
                   .capacity = is_off ? 0 : TL_MAX(last_n, 0)};
    return tl_stage_open(__func__, &p, sizeof p, p.capacity * sizeof(sighting));
}
