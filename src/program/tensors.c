/* Finds the tensors that a program names, checks them, and adds them to its table of weights. */
#include <inttypes.h>
#include <stdio.h>

#include "program/builder.h"

#define MAX_ROWS (1u << 24)
#define MAX_NAME_BYTES 160
#define SHAPE_TEXT_BYTES 128

typedef struct full_name {
    char text[MAX_NAME_BYTES];
    bool per_expert;
} full_name;

static full_name spell(const tr_builder *b, const char *name, uint32_t expert, const char *suffix) {
    for (size_t i = 0; i < b->naming->alias_count; i++) {
        if (strcmp(b->naming->aliases[i].name, name) == 0) {
            name = b->naming->aliases[i].alias;
            break;
        }
    }
    char layer[MAX_NAME_BYTES / 2] = "";
    if (b->layer != TR_NO_LAYER)
        snprintf(layer, sizeof layer, "%s%d.", b->naming->layer_prefix, b->layer);
    const char *mark = strchr(name, '#');
    full_name full = {.per_expert = mark != NULL};
    if (mark)
        snprintf(full.text, sizeof full.text, "%s%.*s%" PRIu32 "%s%s", layer, (int)(mark - name),
                 name, expert, mark + 1, suffix);
    else
        snprintf(full.text, sizeof full.text, "%s%s%s", layer, name, suffix);
    return full;
}

static const tr_tensor *find(tr_builder *b, full_name name) {
    const tr_tensor *tensor =
        b->failed ? NULL : tr_weights_tensor(b->weights, tr_text_of(name.text));
    if (tensor)
        b->used[tensor - b->weights->tensors] = true;
    return tensor;
}

const tr_tensor *tr_find_tensor(tr_builder *b, const char *name) {
    return find(b, spell(b, name, 0, ".weight"));
}

/* Outermost first, as people write shapes. */
static const char *format_shape(const uint64_t shape[TR_MAX_RANK], char out[SHAPE_TEXT_BYTES]) {
    int axis = TR_MAX_RANK - 1, size = 0;
    while (axis > 0 && shape[axis] == 1)
        axis--;
    for (; axis >= 0; axis--)
        size += snprintf(out + size, (size_t)(SHAPE_TEXT_BYTES - size), "%" PRIu64 "%s",
                         shape[axis], axis ? " x " : "");
    return out;
}

static const tr_tensor *require(tr_builder *b, full_name name, uint32_t count, uint32_t rows,
                                uint32_t columns) {
    const tr_tensor *tensor = find(b, name);
    if (!tensor) {
        tr_builder_fail(b, TARE_ERROR_FORMAT, "the tensor %s is missing", name.text);
        return NULL;
    }
    uint64_t wanted[TR_MAX_RANK] = {columns, rows, count, 1, 1};
    if (!rows)
        wanted[1] = TR_MAX(1, TR_MIN(tensor->shape[1], MAX_ROWS));
    char found_text[SHAPE_TEXT_BYTES], wanted_text[SHAPE_TEXT_BYTES];
    const tr_type_info *type = tr_type_info_of(tensor->type);
    if (!type->decode)
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "the tensor %s has the type %s, which tare cannot compute on", name.text,
                        type->name);
    if (memcmp(wanted, tensor->shape, sizeof wanted) != 0)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "the tensor %s has the shape %s; expected %s",
                        name.text, format_shape(tensor->shape, found_text),
                        format_shape(wanted, wanted_text));
    return b->failed ? NULL : tensor;
}

/* Adds each matrix of the tensor, and returns the first. */
static tr_weight add_weights(tr_builder *b, const tr_tensor *tensor) {
    tr_program *p = b->program;
    if (!tensor)
        return 0;
    size_t first = p->weight_count, count = tensor->shape[2];
    tr_weight_info *weights =
        tr_grow(b->arena, p->weights, &b->weight_capacity, first + count, sizeof *weights, b->err);
    if (!weights) {
        b->failed = true;
        return 0;
    }
    p->weights = weights;
    for (size_t i = 0; i < count; i++)
        weights[p->weight_count++] =
            (tr_weight_info){tensor->offset + i * (tensor->bytes / count), tensor->file,
                             tensor->type, (uint32_t)tensor->shape[1], (uint32_t)tensor->shape[0]};
    return (tr_weight)first;
}

tr_weight tr_bind_weight(tr_builder *b, const char *name, uint32_t rows, uint32_t columns) {
    return add_weights(b, require(b, spell(b, name, 0, ".weight"), 1, rows, columns));
}

tr_weight tr_bind_bias(tr_builder *b, const char *name, uint32_t columns) {
    full_name bias = spell(b, name, 0, ".bias");
    return find(b, bias) ? add_weights(b, require(b, bias, 1, 1, columns)) : 0;
}

tr_weight tr_bind_experts(tr_builder *b, const char *name, uint32_t count, uint32_t rows,
                          uint32_t columns) {
    full_name stacked = spell(b, name, 0, ".weight");
    if (!stacked.per_expert)
        return add_weights(b, require(b, stacked, count, rows, columns));
    tr_weight first = (tr_weight)b->program->weight_count;
    for (uint32_t i = 0; i < count && !b->failed; i++) {
        full_name expert = spell(b, name, i, ".weight");
        tr_weight added = add_weights(b, require(b, expert, 1, rows, columns));
        if (added && b->program->weights[added].type != b->program->weights[first].type)
            tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                            "the tensor %s differs in type from the layer's other experts",
                            expert.text);
    }
    return first;
}

void tr_read_vector(tr_builder *b, const char *name, float *out, uint32_t count) {
    const tr_tensor *tensor = require(b, spell(b, name, 0, ".weight"), 1, 1, count);
    if (tensor)
        tr_type_info_of(tensor->type)
            ->decode(b->weights->files[tensor->file].data + tensor->offset, out, count);
}
