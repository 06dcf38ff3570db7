#include "model/lora.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"

#define MAX_RANK 4096
#define MAX_KEY_BYTES 160

typedef enum role { DOWN, UP, ALPHA, ROLES } role;

/* Its key is the layer's name with underscores for dots, which is all that some trainers keep. */
typedef struct tr_lora_layer {
    tr_text key;
    const tr_tensor *tensors[ROLES];
    float factor;
    bool is_used;
} layer;

static const struct {
    char text[24];
    role role;
} endings[] = {
    {".lora_A.weight", DOWN},       {".lora_B.weight", UP},      {".lora_A.default.weight", DOWN},
    {".lora_B.default.weight", UP}, {".lora_down.weight", DOWN}, {".lora_up.weight", UP},
    {".lora.down.weight", DOWN},    {".lora.up.weight", UP},     {".alpha", ALPHA}};

/* A name may have several, in this order. */
static const char prefixes[][20] = {
    "base_model.",       "model.", "diffusion_model.", "transformer.", "lora_unet_",
    "lora_transformer_", "_"};

static tr_text with_underscores(char *name, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (name[i] == '.')
            name[i] = '_';
    return (tr_text){name, size};
}

/* ---- Reading ---- */

static bool file_tensor(tr_lora *lora, const tr_tensor *tensor, tare_error *err) {
    tr_text name = tensor->name;
    size_t kind = 0;
    while (kind < TR_COUNT(endings) && !tr_text_ends_with(name, tr_text_of(endings[kind].text)))
        kind++;
    if (kind == TR_COUNT(endings))
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "its tensor %.*s is no part of a plain LoRA, which has only down and up "
                       "matrices and their alphas",
                       TR_QUOTE(name));
    name.size -= strlen(endings[kind].text);
    for (size_t i = 0; i < TR_COUNT(prefixes); i++)
        if (tr_text_starts_with(name, tr_text_of(prefixes[i])))
            name = (tr_text){name.data + strlen(prefixes[i]), name.size - strlen(prefixes[i])};
    char *key = tr_text_copy(&lora->weights.arena, name, err);
    if (!key)
        return false;

    layer *found = (layer *)tr_name_index_find(&lora->index, with_underscores(key, name.size));
    if (!found) {
        found = &lora->layers[lora->layer_count];
        found->key = (tr_text){key, name.size};
        if (!tr_name_index_add(&lora->index, lora->layer_count++, "layer", err))
            return false;
    }
    const tr_tensor **place = &found->tensors[endings[kind].role];
    if (*place)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "its tensors %.*s and %.*s stand for the same",
                       TR_QUOTE((*place)->name), TR_QUOTE(tensor->name));
    *place = tensor;
    return true;
}

static bool is_matrix(const tr_tensor *tensor) {
    return tensor->rank == 2 && tensor->bytes && tr_type_info_of(tensor->type)->decode;
}

static bool check_layer(const tr_lora *lora, layer *l, tare_error *err) {
    const tr_tensor *down = l->tensors[DOWN], *up = l->tensors[UP];
    if (!down || !up)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "its layer %.*s has no %s matrix", TR_QUOTE(l->key),
                       down ? "up" : "down");
    if (!is_matrix(down) || !is_matrix(up) || up->shape[0] != down->shape[1] ||
        up->shape[0] > MAX_RANK)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "%.*s and %.*s are not two matrices of floats that share a rank of up to %d",
                       TR_QUOTE(down->name), TR_QUOTE(up->name), MAX_RANK);
    float rank = (float)up->shape[0], alpha = rank;
    if (l->tensors[ALPHA] && !tr_weights_scalar(&lora->weights, l->tensors[ALPHA], &alpha, err))
        return false;
    l->factor = lora->strength * alpha / rank;
    return true;
}

bool tr_lora_read(tr_lora *lora, tare_error *err) {
    tr_weights *w = &lora->weights;
    bool ok = (w->tensor_count || TR_FAIL(err, TARE_ERROR_FORMAT, "it holds no tensors")) &&
              (lora->layers = TR_NEW(&w->arena, layer, w->tensor_count, err)) &&
              tr_name_index_open(&lora->index, &w->arena, lora->layers, w->tensor_count,
                                 sizeof(layer), err);
    for (size_t i = 0; ok && i < w->tensor_count; i++)
        ok = file_tensor(lora, &w->tensors[i], err);
    for (size_t i = 0; ok && i < lora->layer_count; i++)
        ok = check_layer(lora, &lora->layers[i], err);
    return ok || TR_FAIL_IN(err, "%s", w->files[0].path);
}

bool tr_lora_check_used(const tr_lora *lora, tare_error *err) {
    for (const layer *l = lora->layers; l < lora->layers + lora->layer_count; l++)
        if (!l->is_used)
            return TR_FAIL(err, TARE_ERROR_FORMAT,
                           "%s: its tensor %.*s matches no layer of the transformer; it may be "
                           "for another model",
                           lora->weights.files[0].path, TR_QUOTE(l->tensors[DOWN]->name));
    return true;
}

/* ---- Applying ---- */

static layer *find(const tr_builder *b, const tr_lora *lora, const char *name) {
    char key[MAX_KEY_BYTES];
    if (b->layer == TR_NO_LAYER)
        snprintf(key, sizeof key, "%s", name);
    else
        snprintf(key, sizeof key, "%s%d.%s", b->naming->layer_prefix, b->layer, name);
    return (layer *)tr_name_index_find(&lora->index, with_underscores(key, strlen(key)));
}

bool tr_loras_adapt(const tr_builder *b, tr_loras loras, const char *name) {
    for (size_t i = 0; i < loras.count; i++)
        if (find(b, &loras.items[i], name))
            return true;
    return false;
}

tr_value tr_loras_apply(tr_builder *b, tr_loras loras, tr_lora_target target, tr_value x,
                        tr_value y) {
    for (size_t i = 0; i < loras.count && !b->failed; i++) {
        const tr_lora *lora = &loras.items[i];
        layer *own = find(b, lora, target.name);
        layer *other = target.other_name ? find(b, lora, target.other_name) : NULL;
        layer *l = own ? own : other;
        if (!l)
            continue;
        l->is_used = true;
        if (other)
            other->is_used = true;
        uint32_t part = own ? 0 : target.part, parts = own ? 1 : target.parts;
        uint32_t from = b->program->values[x].width, to = b->program->values[y].width * parts;
        if (l->tensors[DOWN]->shape[0] != from || l->tensors[UP]->shape[1] != to)
            tr_builder_fail(b, TARE_ERROR_FORMAT,
                            "the LoRA %s maps %" PRIu64 " values to %" PRIu64
                            " in %.*s, where this "
                            "model has %" PRIu32 " and %" PRIu32,
                            lora->weights.files[0].path, l->tensors[DOWN]->shape[0],
                            l->tensors[UP]->shape[1], TR_QUOTE(l->key), from, to);
        tr_value h = tr_product(b, x, tr_bind_foreign(b, l->tensors[DOWN], lora->files_before), 0);
        h = tr_scale(b, h, l->factor);
        tr_weight up = tr_bind_foreign(b, l->tensors[UP], lora->files_before);
        y = tr_add(b, y, tr_product(b, h, tr_bind_part(b, up, part, parts), 0));
    }
    return y;
}
