/* The interface of any sampler, and its one implementation for all the built-in stages. */
#include "sampler.h"

struct llama_sampler *llama_sampler_init(const struct llama_sampler_i *iface,
                                         llama_sampler_context_t ctx) {
    struct llama_sampler *sampler = NULL;
    if (TL_REQUIRE(__func__, iface && iface->apply, "the interface has no apply") &&
        (sampler = tl_allocate(__func__, 1, sizeof *sampler)))
        *sampler = (struct llama_sampler){(struct llama_sampler_i *)iface, ctx};
    return sampler;
}

struct llama_sampler *llama_sampler_clone(const struct llama_sampler *sampler) {
    if (!sampler)
        return NULL;
    if (sampler->iface->clone)
        return sampler->iface->clone(sampler);
    if (!TL_REQUIRE(__func__, !sampler->ctx, "'%s' has no clone", llama_sampler_name(sampler)))
        return NULL;
    return llama_sampler_init(sampler->iface, NULL);
}

void llama_sampler_free(struct llama_sampler *sampler) {
    if (sampler && sampler->iface->free)
        sampler->iface->free(sampler);
    tl_free(sampler);
}

const char *llama_sampler_name(const struct llama_sampler *sampler) {
    return sampler && sampler->iface->name ? sampler->iface->name(sampler) : "(null)";
}

void llama_sampler_accept(struct llama_sampler *sampler, llama_token token) {
    if (sampler && sampler->iface->accept)
        sampler->iface->accept(sampler, token);
}

void llama_sampler_apply(struct llama_sampler *sampler, llama_token_data_array *candidates) {
    if (sampler && candidates)
        sampler->iface->apply(sampler, candidates);
}

void llama_sampler_reset(struct llama_sampler *sampler) {
    if (sampler && sampler->iface->reset)
        sampler->iface->reset(sampler);
}

/* ---- Built-in stages ---- */

static const char *name_stage(const struct llama_sampler *sampler) {
    return ((const tl_stage *)sampler->ctx)->name;
}

static void accept_in_stage(struct llama_sampler *sampler, llama_token token) {
    tl_stage *stage = sampler->ctx;
    if (stage->accept)
        stage->accept(stage, token);
}

static void apply_stage(struct llama_sampler *sampler, tl_candidates *candidates) {
    tl_stage *stage = sampler->ctx;
    if (candidates->size)
        stage->apply(stage, candidates);
}

static void reset_stage(struct llama_sampler *sampler) {
    tl_stage *stage = sampler->ctx;
    if (stage->reset)
        stage->reset(stage);
}

static struct llama_sampler *copy_state(const char *function, const struct llama_sampler_i *iface,
                                        const void *state, size_t size, size_t more_bytes) {
    tl_stage *stage = tl_allocate(function, size + more_bytes, 1);
    struct llama_sampler *sampler = stage ? llama_sampler_init(iface, stage) : NULL;
    if (!sampler) {
        tl_free(stage);
        return NULL;
    }
    memcpy(stage, state, size);
    stage->size = size + more_bytes;
    return sampler;
}

static struct llama_sampler *clone_stage(const struct llama_sampler *sampler) {
    const tl_stage *stage = sampler->ctx;
    return copy_state("llama_sampler_clone", sampler->iface, stage, stage->size, 0);
}

static void free_stage(struct llama_sampler *sampler) {
    tl_free(sampler->ctx);
}

static const struct llama_sampler_i stage_interface = {.name = name_stage,
                                                       .accept = accept_in_stage,
                                                       .apply = apply_stage,
                                                       .reset = reset_stage,
                                                       .clone = clone_stage,
                                                       .free = free_stage};

struct llama_sampler *tl_stage_open(const char *function, const void *state, size_t size,
                                    size_t more_bytes) {
    struct llama_sampler *sampler = copy_state(function, &stage_interface, state, size, more_bytes);
    llama_sampler_reset(sampler);
    return sampler;
}

uint32_t tl_stage_seed(const struct llama_sampler *sampler) {
    const tl_stage *stage = sampler && sampler->iface == &stage_interface ? sampler->ctx : NULL;
    return stage && stage->seed ? stage->seed(stage) : LLAMA_DEFAULT_SEED;
}
