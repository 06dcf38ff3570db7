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
    p->values[p->value_count] = (tr_value_info){.width = width, .in_head = p->body_ops > 0};
    return (tr_value)p->value_count++;
}

/* A width of 0 means that the operation has no result. */
static tr_value emit(tr_builder *b, tr_op op, uint32_t width) {
    tr_program *p = b->program;
    op.out = width ? add_value(b, width) : 0;
    p->ops = grow(b, p->ops, &b->op_capacity, p->op_count + 1, sizeof op);
    if (!b->failed)
        p->ops[p->op_count++] = op;
    return op.out;
}

tr_builder tr_builder_start(tr_program *program, tr_arena *arena, const tr_weights *weights,
                            const tr_naming *naming, tare_error *err) {
    tr_builder b = {program, weights, naming, arena, err, .layer = TR_NO_LAYER};
    *program = (tr_program){.value_count = 1, .weight_count = 1};
    b.used = TR_NEW(arena, bool, weights->tensor_count, err);
    b.failed = !b.used;
    program->rows = add_value(&b, sizeof(tr_row) / sizeof(float));
    program->picks = add_value(&b, 1);
    return b;
}

bool tr_builder_finish(tr_builder *b, tr_value logits) {
    b->program->logits = logits;
    for (size_t i = 0; !b->failed && i < b->weights->tensor_count; i++) {
        tr_text name = b->weights->tensors[i].name;
        /* Old checkpoints store the rotary frequencies, which follow from the configuration. */
        if (!b->used[i] && !tr_text_ends_with(name, tr_text_of("rotary_emb.inv_freq")))
            tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                            "it has a tensor, %.*s, that is no part of this architecture",
                            TR_QUOTE(name));
    }
    return !b->failed;
}

tr_value tr_embed(tr_builder *b, const char *name, uint32_t width) {
    tr_program *p = b->program;
    p->embeddings = add_value(b, width);
    tr_op op = {.kind = TR_OP_EMBED, .in = {p->rows, p->embeddings}};
    op.weights[0] = tr_bind_weight(b, name, 0, width);
    return emit(b, op, width);
}

tr_value tr_pick(tr_builder *b, tr_value x) {
    tr_program *p = b->program;
    if (!p->body_ops)
        p->body_ops = p->op_count;
    return emit(b, (tr_op){.kind = TR_OP_PICK, .in = {p->picks, x}}, width_of(b, x));
}

tr_value tr_head_norm(tr_builder *b, tr_value x, const char *name, uint32_t head_size,
                      float epsilon) {
    tr_op op = {.kind = TR_OP_RMS_NORM, .in = {x}, .epsilon = epsilon};
    op.weights[0] = tr_bind_weight(b, name, 1, head_size);
    return emit(b, op, width_of(b, x));
}

tr_value tr_rms_norm(tr_builder *b, tr_value x, const char *name, float epsilon) {
    return tr_head_norm(b, x, name, width_of(b, x), epsilon);
}

tr_value tr_add(tr_builder *b, tr_value x, tr_value y) {
    return emit(b, (tr_op){.kind = TR_OP_ADD, .in = {x, y}}, width_of(b, x));
}

tr_value tr_linear(tr_builder *b, tr_value x, const char *name, uint32_t width) {
    tr_op op = {.kind = TR_OP_LINEAR, .in = {x}};
    op.weights[0] = tr_bind_weight(b, name, width, width_of(b, x));
    op.weights[1] = tr_bind_bias(b, name, rows_of(b, op.weights[0]));
    return emit(b, op, rows_of(b, op.weights[0]));
}

tr_value tr_gated(tr_builder *b, tr_value x, const char *gate, const char *up, uint32_t width) {
    tr_op op = {.kind = TR_OP_GATED, .in = {x}};
    op.weights[0] = tr_bind_weight(b, gate, width, width_of(b, x));
    op.weights[1] = tr_bind_weight(b, up, width, width_of(b, x));
    return emit(b, op, width);
}

tr_value tr_angles(tr_builder *b, const float *frequencies, uint32_t pairs, float magnitude) {
    tr_program *p = b->program;
    uint32_t first = (uint32_t)p->constant_count;
    p->constants = grow(b, p->constants, &b->constant_capacity, first + pairs, sizeof(float));
    if (b->failed)
        return 0;
    memcpy(p->constants + first, frequencies, pairs * sizeof(float));
    p->constant_count += pairs;
    return emit(b, (tr_op){.kind = TR_OP_ANGLES, .in = {p->rows}, .angles = {first, magnitude}},
                2 * pairs);
}

tr_value tr_rotary(tr_builder *b, tr_value x, tr_value angles, uint32_t head_size, bool adjacent) {
    tr_op op = {.kind = TR_OP_ROTARY, .in = {x, angles}, .rotary = {head_size, adjacent}};
    return emit(b, op, width_of(b, x));
}

tr_cache_layer tr_store(tr_builder *b, tr_value keys, tr_value values, uint32_t head_size) {
    tr_program *p = b->program;
    tr_cache_layer cache = {p->page_bytes, width_of(b, keys) / head_size, head_size,
                            p->cache_types};
    if ((cache.types.keys == TR_Q8_0 || cache.types.values == TR_Q8_0) && head_size % 32)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "its heads have %" PRIu32
                        " values, and a Q8_0 cache needs a multiple of 32",
                        head_size);
    p->page_bytes += tr_cache_head_bytes(&cache) * cache.heads;
    emit(b, (tr_op){.kind = TR_OP_STORE, .in = {p->rows, keys, values}, .cache = cache}, 0);
    return cache;
}

tr_value tr_attention(tr_builder *b, tr_value queries, tr_cache_layer cache) {
    tr_op op = {.kind = TR_OP_ATTENTION, .in = {b->program->rows, queries}, .cache = cache};
    return emit(b, op, width_of(b, queries));
}

tr_value tr_route(tr_builder *b, tr_value scores, uint32_t used, bool normalise) {
    uint32_t count = width_of(b, scores);
    if (used > count)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "it uses %" PRIu32 " experts, but has %" PRIu32, used,
                        count);
    tr_op op = {.kind = TR_OP_ROUTE, .in = {scores}, .experts = {count, used, normalise}};
    return emit(b, op, used * (uint32_t)(sizeof(tr_choice) / sizeof(float)));
}

tr_value tr_experts(tr_builder *b, tr_value x, tr_value choices, const char *gate, const char *up,
                    const char *down, uint32_t count, uint32_t hidden_width) {
    uint32_t width = width_of(b, x);
    uint32_t used = width_of(b, choices) / (uint32_t)(sizeof(tr_choice) / sizeof(float));
    tr_op op = {.kind = TR_OP_EXPERTS, .in = {x, choices}, .experts = {count, used, false}};
    op.weights[0] = tr_bind_experts(b, gate, count, hidden_width, width);
    op.weights[1] = tr_bind_experts(b, up, count, hidden_width, width);
    op.weights[2] = tr_bind_experts(b, down, count, width, hidden_width);
    return emit(b, op, width);
}
