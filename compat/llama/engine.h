/* The tare models behind one llama_model.
 *
 * tare fixes the threads and the cache's types when a model loads, and llama.h when a context
 * opens. So a model loads with the usual ones, and a context that wants others loads it again, in a
 * runtime of its own. Contexts that agree share an engine, and all engines share the mapped file.
 */
#ifndef TL_ENGINE_H
#define TL_ENGINE_H

#include "placement.h"

#define TL_STEP_ROWS 512

typedef struct tl_settings {
    int32_t threads;
    tare_cache_type key_cache, value_cache;
} tl_settings;

typedef struct tl_engine {
    struct tl_engine *next;
    tare_runtime *runtime;
    tare_model *model;
    tl_settings settings;
    int users;
} tl_engine;

typedef struct tl_engines {
    tl_mutex lock;   /* guards each engine's `next` and `users` */
    tl_engine first; /* lasts as long as the llama_model, and so serves its vocabulary too */
    char *path;
    uint64_t file_stamp;
    tare_plan plan; /* of the first, which the others follow */
    bool copies_weights;
} tl_engines;

/* Start it zeroed, and close it after a failure too. These log for `function`. */
bool tl_engines_open(tl_engines *engines, const char *function, const char *path,
                     const struct llama_model_params *params);
void tl_engines_close(tl_engines *engines);

/* Gives one with these settings, or warns and gives one that differs only in its threads. */
tl_engine *tl_engine_take(tl_engines *engines, const char *function, tl_settings settings);
void tl_engine_return(tl_engines *engines, tl_engine *engine);

static inline bool tl_engines_use_cpu(const tl_engines *engines) {
    return engines->plan.gpu_layers < engines->plan.layers;
}

#endif
