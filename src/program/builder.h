/* Builds a program from a model's tensors.
 *
 * The builder keeps its first error, such as a missing tensor or a wrong shape. Later calls then do
 * nothing, and the caller checks once, at the end. C leaves the order of arguments open, so nest at
 * most one builder call in each argument list.
 *
 * Tensors are named as GGUF names them, without the layer's prefix or ".weight". */
#ifndef TR_PROGRAM_BUILDER_H
#define TR_PROGRAM_BUILDER_H

#include "program/program.h"
#include "weights/weights.h"

typedef struct tr_alias {
    const char *name;
    const char *alias; /* a '#' stands for an expert's number */
} tr_alias;

/* How one kind of container spells those names. */
typedef struct tr_naming {
    const char *layer_prefix; /* followed by the layer's number and a dot */
    const tr_alias *aliases;
    size_t alias_count;
} tr_naming;

#define TR_NO_LAYER (-1)

typedef struct tr_builder {
    tr_program *program;
    const tr_weights *weights;
    const tr_naming *naming;
    tr_arena *arena;
    tare_error *err;
    bool failed;
    int layer;  /* whose tensors the names refer to */
    bool *used; /* by tensor */
    size_t op_capacity, value_capacity, weight_capacity, constant_capacity;
} tr_builder;

tr_builder tr_builder_start(tr_program *program, tr_arena *arena, const tr_weights *weights,
                            const tr_naming *naming, tare_error *err);

/* Also fails if the files hold a tensor that nothing used: the model would be another one. */
bool tr_builder_finish(tr_builder *b, tr_value logits);

/* Records an error, unless there already is one. */
void tr_builder_fail(tr_builder *b, tare_status status, const char *format, ...) TR_PRINTF(3, 4);

/* ---- Tensors (tensors.c) ---- */

/* Finds NAME.weight, or gives NULL, and counts it as used. */
const tr_tensor *tr_find_tensor(tr_builder *b, const char *name);

/* Each adds NAME.weight to the program, or NAME.bias if there is one. 0 rows means any number. */
tr_weight tr_bind_weight(tr_builder *b, const char *name, uint32_t rows, uint32_t columns);
tr_weight tr_bind_bias(tr_builder *b, const char *name, uint32_t columns);

/* Adds a weight for each expert, from one stacked tensor or from one tensor each. */
tr_weight tr_bind_experts(tr_builder *b, const char *name, uint32_t count, uint32_t rows,
                          uint32_t columns);

/* Decodes a small vector, for use while building. */
void tr_read_vector(tr_builder *b, const char *name, float *out, uint32_t count);

/* ---- Operations ---- */

tr_value tr_embed(tr_builder *b, const char *name, uint32_t width);

/* Ends the body: from here on, only the rows that want logits. */
tr_value tr_pick(tr_builder *b, tr_value x);

tr_value tr_rms_norm(tr_builder *b, tr_value x, const char *name, float epsilon);
tr_value tr_head_norm(tr_builder *b, tr_value x, const char *name, uint32_t head_size,
                      float epsilon);
tr_value tr_add(tr_builder *b, tr_value x, tr_value y);
tr_value tr_linear(tr_builder *b, tr_value x, const char *name, uint32_t width);
tr_value tr_gated(tr_builder *b, tr_value x, const char *gate, const char *up, uint32_t width);

tr_value tr_angles(tr_builder *b, const float *frequencies, uint32_t pairs, float magnitude);
tr_value tr_rotary(tr_builder *b, tr_value x, tr_value angles, uint32_t head_size, bool adjacent);

/* Gives a layer room in the cache, and writes to it. */
tr_cache_layer tr_store(tr_builder *b, tr_value keys, tr_value values, uint32_t head_size);
tr_value tr_attention(tr_builder *b, tr_value queries, tr_cache_layer cache);

tr_value tr_route(tr_builder *b, tr_value scores, uint32_t used, bool normalise);
tr_value tr_experts(tr_builder *b, tr_value x, tr_value choices, const char *gate, const char *up,
                    const char *down, uint32_t count, uint32_t hidden_width);

#endif
