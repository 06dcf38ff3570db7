/* Chains of samplers, and sampling from a context. */
#include "sampler.h"

typedef struct llama_sampler *member_handle;

typedef struct chain {
    member_handle *members;
    int32_t count;
    bool is_broken; /* it lacks a member, and so must not answer */
    bool is_timed;
    struct llama_perf_sampler_data perf;
    llama_token_data *room; /* for candidates, kept from one token to the next */
    int32_t room_size;
} chain;

static const char *name_chain(const struct llama_sampler *sampler) {
    (void)sampler;
    return "chain";
}

static void accept_in_chain(struct llama_sampler *sampler, llama_token token) {
    chain *c = sampler->ctx;
    for (int32_t i = 0; i < c->count; i++)
        llama_sampler_accept(c->members[i], token);
    c->perf.n_sample += c->is_timed && c->perf.n_sample < INT32_MAX;
}

static void apply_chain(struct llama_sampler *sampler, tl_candidates *candidates) {
    chain *c = sampler->ctx;
    int64_t start_ns = tl_now_ns();
    if (!TL_REQUIRE("llama_sampler_apply", !c->is_broken, "the chain could not take a member")) {
        candidates->selected = -1;
        return;
    }
    for (int32_t i = 0; i < c->count; i++)
        llama_sampler_apply(c->members[i], candidates);
    if (c->is_timed)
        c->perf.t_sample_ms += (double)(tl_now_ns() - start_ns) / 1e6;
}

static void reset_chain(struct llama_sampler *sampler) {
    chain *c = sampler->ctx;
    for (int32_t i = 0; i < c->count; i++)
        llama_sampler_reset(c->members[i]);
}

static struct llama_sampler *clone_chain(const struct llama_sampler *sampler) {
    const chain *c = sampler->ctx;
    struct llama_sampler *copy =
        llama_sampler_chain_init((llama_sampler_chain_params){.no_perf = !c->is_timed});
    for (int32_t i = 0; copy && i < c->count; i++)
        llama_sampler_chain_add(copy, llama_sampler_clone(c->members[i]));
    if (!c->is_broken && llama_sampler_chain_n(copy) == c->count)
        return copy;
    llama_sampler_free(copy);
    return NULL;
}

static void free_chain(struct llama_sampler *sampler) {
    chain *c = sampler->ctx;
    for (int32_t i = 0; i < c->count; i++)
        llama_sampler_free(c->members[i]);
    tl_free(c->members);
    tl_free(c->room);
    tl_free(c);
}

static const struct llama_sampler_i chain_interface = {.name = name_chain,
                                                       .accept = accept_in_chain,
                                                       .apply = apply_chain,
                                                       .reset = reset_chain,
                                                       .clone = clone_chain,
                                                       .free = free_chain};

/* NULL if the sampler is not a chain. */
static chain *chain_of(const struct llama_sampler *sampler) {
    return sampler && sampler->iface == &chain_interface ? sampler->ctx : NULL;
}

llama_sampler_chain_params llama_sampler_chain_default_params(void) {
    return (llama_sampler_chain_params){.no_perf = true};
}

struct llama_sampler *llama_sampler_chain_init(llama_sampler_chain_params params) {
    chain *c = tl_allocate(__func__, 1, sizeof *c);
    struct llama_sampler *sampler = c ? llama_sampler_init(&chain_interface, c) : NULL;
    if (sampler)
        c->is_timed = !params.no_perf;
    else
        tl_free(c);
    return sampler;
}

void llama_sampler_chain_add(struct llama_sampler *sampler, struct llama_sampler *member) {
    chain *c = chain_of(sampler);
    member_handle *members = NULL;
    if (!TL_REQUIRE(__func__, c, "'%s' is not a chain", llama_sampler_name(sampler)) ||
        !TL_REQUIRE(__func__, member, "the member is NULL") ||
        !(members = tl_allocate(__func__, (size_t)c->count + 1, sizeof(member_handle)))) {
        if (c)
            c->is_broken = true;
        llama_sampler_free(member);
        return;
    }
    for (int32_t i = 0; i < c->count; i++)
        members[i] = c->members[i];
    members[c->count++] = member;
    tl_free(c->members);
    c->members = members;
}

int32_t llama_sampler_chain_n(const struct llama_sampler *sampler) {
    const chain *c = chain_of(sampler);
    return c ? c->count : 0;
}

struct llama_sampler *llama_sampler_chain_get(struct llama_sampler *sampler, int32_t index) {
    const chain *c = chain_of(sampler);
    if (!c || index < -1 || index >= c->count)
        return NULL;
    return index < 0 ? sampler : c->members[index];
}

struct llama_sampler *llama_sampler_chain_remove(struct llama_sampler *sampler, int32_t index) {
    chain *c = chain_of(sampler);
    if (!c || index < 0 || index >= c->count)
        return NULL;
    struct llama_sampler *member = c->members[index];
    for (c->count--; index < c->count; index++)
        c->members[index] = c->members[index + 1];
    return member;
}

uint32_t llama_sampler_get_seed(const struct llama_sampler *sampler) {
    const chain *c = chain_of(sampler);
    uint32_t seed = tl_stage_seed(sampler);
    for (int32_t i = c ? c->count : 0; seed == LLAMA_DEFAULT_SEED && i-- > 0;)
        seed = llama_sampler_get_seed(c->members[i]);
    return seed;
}

/* ---- Sampling ---- */

static llama_token select_from(struct llama_sampler *sampler, const char *function,
                               const float *logits, llama_token_data *room, int32_t size) {
    for (llama_token token = 0; token < size; token++)
        room[token] = (llama_token_data){token, logits[token], 0};
    tl_candidates candidates = {room, (size_t)size, -1, false};
    llama_sampler_apply(sampler, &candidates);
    if (!TL_REQUIRE(function,
                    candidates.selected >= 0 && (size_t)candidates.selected < candidates.size,
                    "no token was selected; end the chain with greedy, dist or mirostat"))
        return LLAMA_TOKEN_NULL;
    llama_token token = candidates.data[candidates.selected].id;
    llama_sampler_accept(sampler, token);
    return token;
}

llama_token llama_sampler_sample(struct llama_sampler *sampler, struct llama_context *context,
                                 int32_t index) {
    const float *logits = llama_get_logits_ith(context, index);
    if (!logits || !TL_REQUIRE(__func__, sampler, "the sampler is NULL"))
        return LLAMA_TOKEN_NULL;
    int32_t size = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    chain passing = {0}, *owner = chain_of(sampler);
    owner = owner ? owner : &passing;
    if (!owner->room || owner->room_size < size) {
        tl_free(owner->room);
        owner->room = tl_allocate(__func__, (size_t)size, sizeof *owner->room);
        owner->room_size = size;
    }
    llama_token token =
        owner->room ? select_from(sampler, __func__, logits, owner->room, size) : LLAMA_TOKEN_NULL;
    tl_free(passing.room);
    return token;
}

/* ---- Timings ---- */

struct llama_perf_sampler_data llama_perf_sampler(const struct llama_sampler *sampler) {
    const chain *c = chain_of(sampler);
    return c ? c->perf : (struct llama_perf_sampler_data){0};
}

void llama_perf_sampler_print(const struct llama_sampler *sampler) {
    struct llama_perf_sampler_data perf = llama_perf_sampler(sampler);
    TL_INFORM(__func__, "sampling: %d tokens in %.2f ms", (int)perf.n_sample, perf.t_sample_ms);
}

void llama_perf_sampler_reset(struct llama_sampler *sampler) {
    chain *c = chain_of(sampler);
    if (c)
        c->perf = (struct llama_perf_sampler_data){0};
}
