/* What the built-in samplers share.
 *
 * tare's own sampler has one fixed order. A chain has any, may hold the program's own stages, and
 * shows them its candidates, so the stages are written here. */
#ifndef TL_SAMPLER_H
#define TL_SAMPLER_H

#include "common.h"

typedef llama_token_data_array tl_candidates;

/* Opens the state of each built-in sampler, which is one block with no pointer into itself. */
typedef struct tl_stage {
    const char *name;
    void (*apply)(void *state, tl_candidates *candidates); /* given at least one */
    void (*accept)(void *state, llama_token token);        /* these two may be NULL */
    void (*reset)(void *state);
    uint32_t (*seed)(const void *state); /* NULL unless llama_sampler_get_seed tells of it */
    size_t size;
} tl_stage;

/* Makes a sampler from a copy of `state`, followed by `more_bytes` of zeros, and resets it. */
struct llama_sampler *tl_stage_open(const char *function, const void *state, size_t size,
                                    size_t more_bytes);

/* LLAMA_DEFAULT_SEED for anything but a built-in sampler that draws. */
uint32_t tl_stage_seed(const struct llama_sampler *sampler);

/* ---- Candidates ---- */

size_t tl_likeliest(const tl_candidates *candidates);

/* Brings the `count` likeliest to the front, in order. The rest stay behind them. */
void tl_sort_front(tl_candidates *candidates, size_t count);
void tl_sort(tl_candidates *candidates);
void tl_keep_likeliest(tl_candidates *candidates, size_t count);

/* Sets each `p` from the logits, so that they sum to 1. */
void tl_softmax(tl_candidates *candidates);
float tl_entropy(const tl_candidates *candidates);

/* ---- Random numbers: the standard's mt19937, so that seeds mean what they do in llama.cpp ---- */

#define TL_RANDOM_WORDS 624

typedef struct tl_random {
    uint32_t given_seed, seed;
    uint32_t words[TL_RANDOM_WORDS];
    size_t next;
} tl_random;

/* Starts again from `given_seed`, or from a new one if that is LLAMA_DEFAULT_SEED. */
void tl_random_restart(tl_random *random);

/* From 0 up to 1, made of one word and of two. */
float tl_random_float(tl_random *random);
double tl_random_double(tl_random *random);

#endif
