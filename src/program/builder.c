/* Appends operations to a program. */
#include "program/builder.h"

#include <inttypes.h>

#include "base/error.h"

void tr_builder_fail(tr_builder *b, tare_status status, const char *format, ...) {
    if (b->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    tr_error_set_list(b->err, status, format, arguments);
    va_end(arguments);
    b->failed = true;
}

static void *grow(tr_builder *b, void *items, size_t *capacity, size_t needed, size_t size) {
    void *grown = b->failed ? NULL : tr_grow(b->arena, items, capacity, needed, size, b->err);
    b->failed = !grown;
    return grown ? grown : items;
}

static uint32_t width_of(const tr_builder *b, tr_value value) {
    return b->failed ? 0 : b->program->values[value].width;
}

static uint32_t rows_of(const tr_builder *b, tr_weight weight) {
    return b->failed ? 0 : b->program->weights[weight].rows;
}

static tr_value add_value(tr_builder *b, uint32_t width) {
    tr_program *p = b->program;
    p->values = grow(b, p->values, &b->value_capacity, p->value_count + 1, sizeof *p->values);
    if (b->failed)
        return 0;
    p->values[p->value_count] =
        (tr_value_info){.width = width, .joined = 1, .in_head = p->body_ops > 0};
    return (tr_value)p->value_count++;
}

/* A width of 0 means that the operation has no result. */
static tr_value emit(tr_builder *b, tr_op op, uint32_t width) {
    tr_program *p = b->program;
    op.layer = b->layer;
    op.out = width ? add_value(b, width) : 0;
    p->ops = grow(b, p->ops, &b->op_capacity, p->op_count + 1, sizeof op);
    if (b->failed)
        return 0;
    p->ops[p->op_count++] = op;
    if (op.out) {
        p->values[op.out].joined = p->values[op.in[0]].joined;
        p->values[op.out].fixed_rows = p->values[op.in[0]].fixed_rows;
    }
    return op.out;
}

tr_value tr_with_rows(tr_builder *b, tr_value x, uint32_t rows) {
    if (!b->failed)
        b->program->values[x].fixed_rows = rows;
    return x;
}

tr_value tr_input(tr_builder *b, uint32_t width) {
    tr_value value = add_value(b, width);
    if (value)
        b->program->values[value].is_input = true;
    return value;
}

tr_value tr_result(tr_builder *b, tr_value x) {
    if (!b->failed)
        b->program->values[x].is_result = true;
    return x;
}

tr_builder tr_builder_start(tr_program *program, tr_arena *arena, const tr_weights *weights,
                            const tr_naming *naming, tare_error *err) {
    tr_builder b = {program, weights, naming, arena, err, .gating = TR_SILU, .layer = TR_NO_LAYER};
    *program = (tr_program){.value_count = 1, .weight_count = 1};
    b.used = TR_NEW(arena, bool, weights->tensor_count, err);
    b.failed = !b.used;
    program->rows = tr_input(&b, sizeof(tr_row) / sizeof(float));
    return b;
}

static bool needs_using(const tr_naming *naming, tr_text name) {
    if (naming->shared_prefix &&
        tr_text_starts_with(name, tr_text_of(naming->shared_prefix)) != naming->owns_prefix)
        return false;
    /* Old checkpoints store the rotary frequencies, which follow from the configuration. The rest
     * tell ComfyUI how to round a layer's inputs to 8 bits. */
    static const char needless[][20] = {"rotary_emb.inv_freq", "scaled_fp8", ".comfy_quant",
                                        ".input_scale", ".scale_input"};
    for (size_t i = 0; i < TR_COUNT(needless); i++)
        if (tr_text_ends_with(name, tr_text_of(needless[i])))
            return false;
    return true;
}

/* The GPUs' kernels have these in no other place, and would silently apply another. */
static void check_activation(tr_builder *b, const tr_op *op) {
    if (op->activation == TR_GELU && op->kind != TR_OP_LINEAR)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "exact GELU is supported only directly after a linear layer");
    if (op->activation == TR_SIGMOID && op->kind != TR_OP_ACTIVATE)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "a sigmoid is supported only as an operation of its own");
}

bool tr_builder_end(tr_builder *b) {
    for (size_t i = 0; i < b->program->op_count; i++)
        check_activation(b, &b->program->ops[i]);
    if (!b->program->body_ops)
        b->program->body_ops = b->program->op_count;
    return !b->failed;
}

bool tr_builder_finish(tr_builder *b) {
    for (size_t i = 0; !b->failed && i < b->weights->tensor_count; i++) {
        tr_text name = b->weights->tensors[i].name;
        if (!b->used[i] && needs_using(b->naming, name))
            tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                            "it has a tensor, %.*s, that is no part of this architecture",
                            TR_QUOTE(name));
    }
    return tr_builder_end(b);
}

static tr_value rows_in_hand(tr_builder *b) {
    tr_program *p = b->program;
    if (p->picks && !p->picked_rows)
        p->picked_rows = tr_input(b, sizeof(tr_row) / sizeof(float));
    return p->picks ? p->picked_rows : p->rows;
}

tr_value tr_embed(tr_builder *b, const char *name, uint32_t width) {
    tr_program *p = b->program;
    if (tr_read_scale(b, name) != 1)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "its token embeddings have a scale, which is not supported");
    p->embeddings = tr_input(b, width);
    return tr_look_up(b, tr_bind_weight(b, name, 0, width), p->embeddings);
}

tr_value tr_look_up(tr_builder *b, tr_weight table, tr_value embeddings) {
    tr_op op = {.kind = TR_OP_EMBED, .in = {rows_in_hand(b), embeddings}, .weights = {table}};
    return emit(b, op,
                b->failed || embeddings ? width_of(b, embeddings)
                                        : b->program->weights[table].columns);
}

tr_value tr_inject(tr_builder *b, tr_value x, uint32_t part, uint32_t parts) {
    tr_program *p = b->program;
    if (!p->deep_embeddings)
        p->deep_embeddings = tr_input(b, parts * width_of(b, x));
    tr_op op = {.kind = TR_OP_INJECT, .in = {p->rows, x, p->deep_embeddings}, .part = part};
    return emit(b, op, width_of(b, x));
}

tr_value tr_interpolate(tr_builder *b, tr_value places, const char *name, uint32_t grid_side,
                        uint32_t width) {
    tr_op op = {.kind = TR_OP_INTERPOLATE, .in = {places}, .grid_side = grid_side};
    op.weights[0] = tr_bind_weight(b, name, grid_side * grid_side, width);
    return emit(b, op, width);
}

tr_value tr_join(tr_builder *b, tr_value x, uint32_t rows) {
    tr_value joined = emit(b, (tr_op){.kind = TR_OP_JOIN, .in = {x}}, rows * width_of(b, x));
    if (joined)
        b->program->values[joined].joined *= rows;
    return joined;
}

tr_value tr_pick(tr_builder *b, tr_value x) {
    tr_program *p = b->program;
    if (!p->picks) {
        p->body_ops = p->op_count;
        p->picks = tr_input(b, 1);
    }
    return emit(b, (tr_op){.kind = TR_OP_PICK, .in = {p->picks, x}}, width_of(b, x));
}

tr_value tr_normalise(tr_builder *b, tr_value x, tr_weight gains, tr_norm norm) {
    tr_op op = {.kind = TR_OP_RMS_NORM, .in = {x}, .weights = {gains}, .norm = norm};
    return emit(b, op, width_of(b, x));
}

tr_value tr_head_norm(tr_builder *b, tr_value x, const char *name, uint32_t head_size,
                      float epsilon) {
    return tr_normalise(b, x, tr_bind_weight(b, name, 1, head_size),
                        (tr_norm){epsilon, head_size, b->norm_offset, 1});
}

tr_value tr_rms_norm(tr_builder *b, tr_value x, const char *name, float epsilon) {
    return tr_head_norm(b, x, name, width_of(b, x), epsilon);
}

tr_value tr_layer_norm(tr_builder *b, tr_value x, const char *name, float epsilon) {
    tr_op op = {.kind = TR_OP_LAYER_NORM, .in = {x}, .norm = {epsilon, width_of(b, x), 0, 1}};
    op.weights[0] = name ? tr_bind_weight(b, name, 1, width_of(b, x)) : 0;
    op.weights[1] = name ? tr_bind_bias(b, name, width_of(b, x)) : 0;
    return emit(b, op, width_of(b, x));
}

tr_value tr_add(tr_builder *b, tr_value x, tr_value y) {
    return emit(b, (tr_op){.kind = TR_OP_ADD, .in = {x, y}}, width_of(b, x));
}

tr_value tr_scale(tr_builder *b, tr_value x, float factor) {
    tr_op op = {.kind = TR_OP_SCALE, .in = {x}, .factor = factor};
    return factor == 1 ? x : emit(b, op, width_of(b, x));
}

tr_value tr_soft_cap(tr_builder *b, tr_value x, float cap) {
    return emit(b, (tr_op){.kind = TR_OP_SOFT_CAP, .in = {x}, .factor = cap}, width_of(b, x));
}

tr_value tr_columns(tr_builder *b, tr_value x, uint32_t run, uint32_t first, uint32_t count) {
    tr_op op = {.kind = TR_OP_SLICE, .in = {x}, .slice = {run, first, count}};
    return emit(b, op, b->failed ? 0 : width_of(b, x) / run * count);
}

tr_value tr_activate(tr_builder *b, tr_value x, tr_activation activation, tr_value times) {
    tr_op op = {.kind = TR_OP_ACTIVATE, .in = {x, times}, .activation = activation};
    return emit(b, op, width_of(b, times ? times : x));
}

tr_value tr_modulate(tr_builder *b, tr_value x, tr_modulation kind, tr_value factors, uint32_t part,
                     tr_value plus) {
    tr_op op = {.kind = TR_OP_MODULATE, .in = {x, factors, plus}, .modulation = {kind, part}};
    return emit(b, op, width_of(b, x));
}

tr_value tr_concat(tr_builder *b, tr_value x, uint32_t first_rows, tr_value y) {
    tr_op op = {.kind = TR_OP_CONCAT, .in = {x, y}, .first_rows = first_rows};
    return emit(b, op, width_of(b, x));
}

tr_value tr_group_norm(tr_builder *b, tr_value x, tr_value earlier, tr_grouping grouping,
                       tr_weight gains, tr_weight biases) {
    tr_op op = {.kind = TR_OP_GROUP_NORM,
                .in = {x, earlier},
                .weights = {gains, biases},
                .grouping = grouping};
    return tr_with_rows(b, emit(b, op, 2 * (width_of(b, x) + grouping.groups)), 1);
}

tr_value tr_convolve(tr_builder *b, tr_op op, uint32_t pixels) {
    op.kind = TR_OP_CONVOLVE;
    return tr_with_rows(b, emit(b, op, rows_of(b, op.weights[0])), pixels);
}

tr_value tr_product(tr_builder *b, tr_value x, tr_weight weight, tr_weight bias) {
    tr_op op = {.kind = TR_OP_LINEAR, .in = {x}, .weights = {weight, bias}};
    return emit(b, op, rows_of(b, weight));
}

tr_value tr_linear(tr_builder *b, tr_value x, const char *name, uint32_t width) {
    tr_weight weight = tr_bind_weight(b, name, width, width_of(b, x));
    x = tr_scale(b, x, tr_read_scale(b, name));
    return tr_product(b, x, weight, tr_bind_bias(b, name, rows_of(b, weight)));
}

tr_value tr_activated(tr_builder *b, tr_value x, const char *name, uint32_t width,
                      tr_activation activation) {
    tr_value out = tr_linear(b, x, name, width);
    if (out)
        b->program->ops[b->program->op_count - 1].activation = activation;
    return out;
}

void tr_linear_parts(tr_builder *b, tr_value x, const char *name, uint32_t width, uint32_t count,
                     tr_value *parts) {
    tr_weight weight = tr_bind_weight(b, name, count * width, width_of(b, x));
    tr_weight bias = tr_bind_bias(b, name, count * width);
    x = tr_scale(b, x, tr_read_scale(b, name));
    for (uint32_t i = 0; i < count; i++) {
        tr_weight rows = tr_bind_part(b, weight, i, count);
        parts[i] = tr_product(b, x, rows, tr_bind_part(b, bias, i, count));
    }
}

tr_value tr_gated(tr_builder *b, tr_value x, const char *gate, const char *up, uint32_t width) {
    if (tr_read_scale(b, gate) != 1 || tr_read_scale(b, up) != 1) {
        tr_value gates = tr_linear(b, x, gate, width);
        return tr_activate(b, gates, b->gating, tr_linear(b, x, up, width));
    }
    tr_op op = {.kind = TR_OP_GATED, .in = {x}, .activation = b->gating};
    op.weights[0] = tr_bind_weight(b, gate, width, width_of(b, x));
    op.weights[1] = tr_bind_weight(b, up, width, width_of(b, x));
    return emit(b, op, width);
}

/* Gives the index of the first. */
static uint32_t add_constants(tr_builder *b, const float *values, size_t count) {
    tr_program *p = b->program;
    size_t first = p->constant_count;
    p->constants = grow(b, p->constants, &b->constant_capacity, first + count, sizeof(float));
    for (size_t i = 0; !b->failed && i < count; i++)
        p->constants[p->constant_count++] = values[i];
    return (uint32_t)first;
}

tr_value tr_angles(tr_builder *b, const tr_rotation *rotation) {
    uint32_t pairs = rotation->pairs, first = add_constants(b, rotation->frequencies, pairs);
    for (uint32_t i = 0; i < pairs; i++)
        add_constants(b, &(float){rotation->axes[i]}, 1);
    tr_op op = {
        .kind = TR_OP_ANGLES, .in = {rows_in_hand(b)}, .angles = {first, rotation->magnitude}};
    return emit(b, op, 2 * pairs);
}

tr_value tr_rotary(tr_builder *b, tr_value x, tr_value angles, uint32_t head_size, bool adjacent) {
    tr_op op = {.kind = TR_OP_ROTARY, .in = {x, angles}, .rotary = {head_size, adjacent}};
    return emit(b, op, width_of(b, x));
}

/* Emits an operation that has a share of each page of a cache. */
static tr_value emit_with_room(tr_builder *b, tr_op op, uint32_t width) {
    tr_program *p = b->program;
    tr_value out = emit(b, op, width);
    if (!b->failed)
        tr_give_room(p, &p->ops[p->op_count - 1]);
    return out;
}

tr_cache_layer tr_store(tr_builder *b, tr_value keys, tr_value values, uint32_t head_size,
                        uint32_t window) {
    tr_program *p = b->program;
    tr_cache_kind kind = window ? TR_SLIDING : TR_WHOLE;
    tr_cache_layer cache = {p->page_bytes[kind], width_of(b, keys) / head_size, head_size,
                            p->cache_types, kind};
    if (window && p->window && window != p->window)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED, "its sliding windows differ in size");
    p->window = TR_MAX(p->window, window);
    if ((cache.types.keys == TR_Q8_0 || cache.types.values == TR_Q8_0) && head_size % 32)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "its heads have %" PRIu32
                        " values, and a Q8_0 cache needs a multiple of 32",
                        head_size);
    emit_with_room(b, (tr_op){.kind = TR_OP_STORE, .in = {p->rows, keys, values}, .cache = cache},
                   0);
    return cache;
}

tr_value tr_attention(tr_builder *b, tr_value queries, tr_cache_layer cache) {
    tr_op op = {.kind = TR_OP_ATTENTION, .in = {rows_in_hand(b), queries}, .cache = cache};
    return emit(b, op, width_of(b, queries));
}

tr_value tr_passing_attention(tr_builder *b, tr_value queries, tr_value keys, tr_value values,
                              uint32_t head_size) {
    uint64_t *page_bytes = &b->program->page_bytes[TR_WHOLE], before = *page_bytes;
    *page_bytes = 0;
    tr_cache_layer cache = tr_store(b, keys, values, head_size, 0);
    *page_bytes = TR_MAX(*page_bytes, before);
    return tr_attention(b, queries, cache);
}

tr_value tr_blend_past(tr_builder *b, tr_value x, tr_weight kernel, uint32_t taps) {
    if (taps < 2 || taps > TR_MAX_PAST_TAPS)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "its convolution has %" PRIu32 " taps; tare takes 2 to %d", taps,
                        TR_MAX_PAST_TAPS);
    tr_op op = {.kind = TR_OP_BLEND_PAST,
                .in = {b->program->rows, x},
                .weights = {kernel},
                .past = {0, taps}};
    return emit_with_room(b, op, width_of(b, x));
}

tr_value tr_delta_rule(tr_builder *b, tr_value heads, tr_value decays, tr_value strengths,
                       tr_delta delta, const float *rates, const float *biases) {
    if (TR_MAX(delta.key_size, delta.value_size) > TR_MAX_STATE_SIDE)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED, "its recurrent heads have over %d values",
                        TR_MAX_STATE_SIDE);
    if (!delta.key_heads || delta.value_heads % delta.key_heads)
        tr_builder_fail(b, TARE_ERROR_FORMAT,
                        "its %" PRIu32 " recurrent heads cannot share %" PRIu32 " keys evenly",
                        delta.value_heads, delta.key_heads);
    delta.rates = add_constants(b, rates, delta.value_heads);
    add_constants(b, biases, delta.value_heads);
    tr_op op = {
        .kind = TR_OP_DELTA, .in = {b->program->rows, heads, decays, strengths}, .delta = delta};
    return emit_with_room(b, op, delta.value_heads * delta.value_size);
}

tr_value tr_route(tr_builder *b, tr_value scores, uint32_t used, bool normalise,
                  tr_weight factors) {
    uint32_t count = width_of(b, scores);
    if (used > count)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "it uses %" PRIu32 " experts, but has %" PRIu32, used,
                        count);
    tr_op op = {.kind = TR_OP_ROUTE,
                .in = {scores},
                .weights = {factors},
                .experts = {count, used, normalise}};
    return emit(b, op, used * (uint32_t)(sizeof(tr_choice) / sizeof(float)));
}

tr_value tr_experts(tr_builder *b, tr_value x, tr_value choices, uint32_t count,
                    uint32_t hidden_width) {
    uint32_t width = width_of(b, x);
    uint32_t used = width_of(b, choices) / (uint32_t)(sizeof(tr_choice) / sizeof(float));
    tr_op op = {.kind = TR_OP_EXPERTS,
                .in = {x, choices},
                .activation = b->gating,
                .experts = {count, used, false}};
    tr_bind_experts(b, count, width, hidden_width, op.weights);
    return emit(b, op, width);
}
