#include "model/z_image.h"

#include <math.h>

#include "model/decoder.h"

#define MAX_BLOCKS 256
#define FINAL_EPSILON 1e-6f

/* Values are cached as 16-bit floats, which this model's can outgrow. */
#define VALUE_HEADROOM 128.0f

static const tr_alias diffusers_aliases[] = {
    {"attention.q_norm", "attention.norm_q"},
    {"attention.k_norm", "attention.norm_k"},
    {"attention.out", "attention.to_out.0"},
    {"x_embedder", "all_x_embedder.2-1"},
    {"final_layer.linear", "all_final_layer.2-1.linear"},
    {"final_layer.adaLN_modulation.1", "all_final_layer.2-1.adaLN_modulation.1"},
};

typedef struct transformer {
    tr_builder *b;
    tr_naming naming;
    tr_loras loras;
    uint32_t width, head_size;
    float epsilon;
    tr_rotation rotation;
} transformer;

/* ---- Layers, with their adapters ---- */

/* An adapter may name a layer in either way, whichever the model's own file uses. */
static tr_value adapt(const transformer *t, const char *name, tr_value x, tr_value y) {
    for (size_t i = 0; i < TR_COUNT(diffusers_aliases); i++)
        if (strcmp(diffusers_aliases[i].name, name) == 0)
            return tr_loras_apply(t->b, t->loras,
                                  (tr_lora_target){diffusers_aliases[i].alias, name, 0, 1}, x, y);
    return tr_loras_apply(t->b, t->loras, (tr_lora_target){.name = name}, x, y);
}

static tr_value dense(const transformer *t, tr_value x, const char *name, uint32_t width) {
    return adapt(t, name, x, tr_linear(t->b, x, name, width));
}

static tr_value biased(const transformer *t, tr_value x, const char *name, uint32_t width) {
    t->b->needs_biases = true;
    tr_value y = dense(t, x, name, width);
    t->b->needs_biases = false;
    return y;
}

static void project(const transformer *t, tr_value x, tr_value qkv[3]) {
    static const char names[3][16] = {"attention.to_q", "attention.to_k", "attention.to_v"};
    if (tr_find_tensor(t->b, "attention.qkv"))
        tr_linear_parts(t->b, x, "attention.qkv", t->width, 3, qkv);
    else
        for (uint32_t i = 0; i < 3; i++)
            qkv[i] = tr_linear(t->b, x, names[i], t->width);
    for (uint32_t i = 0; i < 3; i++)
        qkv[i] = tr_loras_apply(t->b, t->loras, (tr_lora_target){names[i], "attention.qkv", i, 3},
                                x, qkv[i]);
}

static tr_value attend(const transformer *t, tr_value x, tr_value angles) {
    tr_builder *b = t->b;
    tr_value qkv[3];
    project(t, x, qkv);
    tr_value q = tr_head_norm(b, qkv[0], "attention.q_norm", t->head_size, t->epsilon);
    q = tr_rotary(b, q, angles, t->head_size, true);
    tr_value k = tr_head_norm(b, qkv[1], "attention.k_norm", t->head_size, t->epsilon);
    k = tr_rotary(b, k, angles, t->head_size, true);
    tr_value h =
        tr_passing_attention(b, q, k, tr_scale(b, qkv[2], 1 / VALUE_HEADROOM), t->head_size);
    return dense(t, tr_scale(b, h, VALUE_HEADROOM), "attention.out", t->width);
}

static tr_value feed_forward(const transformer *t, tr_value x) {
    const char *gate = "feed_forward.w1", *up = "feed_forward.w3";
    uint32_t hidden = tr_tensor_side(t->b, gate, 0, TR_MAX_WIDTH);
    tr_value h = 0;
    if (tr_loras_adapt(t->b, t->loras, gate) || tr_loras_adapt(t->b, t->loras, up)) {
        h = dense(t, x, gate, hidden);
        h = tr_activate(t->b, h, TR_SILU, dense(t, x, up, hidden));
    } else {
        h = tr_gated(t->b, x, gate, up, hidden);
    }
    return dense(t, h, "feed_forward.w2", t->width);
}

/* ---- The forward pass ---- */

/* The factors are a scale and a gate for attention, then the same for the feed-forward. The text's
 * own blocks have none. */
static tr_value enter(const transformer *t, tr_value x, const char *norm, tr_value factors,
                      uint32_t part) {
    tr_value h = tr_rms_norm(t->b, x, norm, t->epsilon);
    return factors ? tr_modulate(t->b, h, TR_BY_ONE_MORE, factors, part, 0) : h;
}

static tr_value leave(const transformer *t, tr_value x, tr_value h, const char *norm,
                      tr_value factors, uint32_t part) {
    h = tr_rms_norm(t->b, h, norm, t->epsilon);
    return factors ? tr_modulate(t->b, h, TR_BY_TANH, factors, part, x) : tr_add(t->b, x, h);
}

static tr_value run_blocks(transformer *t, const char *prefix, tr_value x, tr_value time) {
    tr_builder *b = t->b;
    tr_value angles = tr_angles(b, &t->rotation);
    t->naming.layer_prefix = prefix;
    for (b->layer = 0; tr_find_tensor(b, "ffn_norm1"); b->layer++) {
        if (b->layer == MAX_BLOCKS) {
            tr_builder_fail(b, TARE_ERROR_LIMIT, "it has more than %d blocks named %sN", MAX_BLOCKS,
                            prefix);
            break;
        }
        tr_value factors = time ? biased(t, time, "adaLN_modulation.0", 4 * t->width) : 0;
        tr_value h = attend(t, enter(t, x, "attention_norm1", factors, 0), angles);
        x = leave(t, x, h, "attention_norm2", factors, 1);
        h = feed_forward(t, enter(t, x, "ffn_norm1", factors, 2));
        x = leave(t, x, h, "ffn_norm2", factors, 3);
    }
    if (b->layer == 0)
        tr_bind_weight(b, "ffn_norm1", 1, t->width); /* to say that it is missing */
    b->layer = TR_NO_LAYER;
    return x;
}

static tr_value pad(const transformer *t, tr_value x, const char *token) {
    return tr_look_up(t->b, tr_bind_kernel(t->b, token, "", 1, t->width), x);
}

static void refine(transformer *t, tr_z_image *model) {
    tr_builder *b = t->b;
    model->states = tr_input(b, model->state_width);
    tr_value x = tr_rms_norm(b, model->states, "cap_embedder.0", t->epsilon);
    x = pad(t, biased(t, x, "cap_embedder.1", t->width), "cap_pad_token");
    model->refined = tr_result(b, run_blocks(t, "context_refiner.", x, 0));
}

static void step(transformer *t, tr_z_image *model, tr_scene scene) {
    tr_builder *b = t->b;
    uint32_t patch_width = TR_PATCH_SIDE * TR_PATCH_SIDE * model->channels;
    model->time = tr_with_rows(b, tr_input(b, TR_TIME_WIDTH), 1);
    model->text = tr_with_rows(b, tr_input(b, t->width), tr_scene_text_rows(scene));
    model->patches = tr_input(b, patch_width);

    tr_value time = tr_activate(b, biased(t, model->time, "t_embedder.mlp.0", 0), TR_SILU, 0);
    time = biased(t, time, "t_embedder.mlp.2", 0);
    tr_value x = pad(t, biased(t, model->patches, "x_embedder", t->width), "x_pad_token");
    x = run_blocks(t, "noise_refiner.", x, time);

    model->joint_op = model->step.op_count;
    x = run_blocks(t, "layers.", tr_concat(b, x, tr_scene_image_rows(scene), model->text), time);

    tr_value factors =
        biased(t, tr_activate(b, time, TR_SILU, 0), "final_layer.adaLN_modulation.1", t->width);
    x = tr_modulate(b, tr_layer_norm(b, x, NULL, FINAL_EPSILON), TR_BY_ONE_MORE, factors, 0, 0);
    model->change = tr_result(b, biased(t, x, "final_layer.linear", patch_width));
}

/* ---- Settings ---- */

/* A head's values go to the text's order, the rows and the columns as 2 to 3 to 3. */
static void read_rotation(transformer *t, const tr_settings *s) {
    double base = tr_setting_real(s, NULL, "rope_theta", 256), total = 0, sizes[3];
    for (size_t axis = 0; axis < 3; axis++) {
        sizes[axis] = t->head_size / 8.0 * (axis ? 3 : 2);
        tr_setting_item(s, NULL, "axes_dims", axis, &sizes[axis]);
        total += fmod(sizes[axis], 2) == 0 ? sizes[axis] : NAN;
    }
    if (total != t->head_size)
        tr_builder_fail(t->b, TARE_ERROR_FORMAT,
                        "its heads of %u values do not fall into three even axes",
                        (unsigned)t->head_size);
    tr_rotation *r = &t->rotation;
    r->magnitude = 1;
    for (uint8_t axis = 0; axis < 3 && !t->b->failed; axis++) {
        for (uint32_t i = 0; i < sizes[axis]; i += 2) {
            r->frequencies[r->pairs] = (float)pow(base, -(double)i / sizes[axis]);
            r->axes[r->pairs++] = axis;
        }
    }
}

/* The published files state nothing, so the shape is taken from the tensors. */
static void read_settings(transformer *t, tr_z_image *model) {
    tr_builder *b = t->b;
    t->naming.alias_count = tr_find_tensor(b, "x_embedder") ? 0 : TR_COUNT(diffusers_aliases);
    model->width = t->width = tr_tensor_side(b, "x_embedder", 0, TR_MAX_WIDTH);
    model->state_width = tr_tensor_side(b, "cap_embedder.1", 1, TR_MAX_WIDTH);
    model->channels = (uint32_t)tr_divide_up(tr_tensor_side(b, "x_embedder", 1, TR_MAX_WIDTH),
                                             (size_t)TR_PATCH_SIDE * TR_PATCH_SIDE);
    b->layer = 0;
    t->head_size = tr_tensor_side(b, "attention.q_norm", 0, TR_MAX_HEAD_SIZE);
    b->layer = TR_NO_LAYER;
    if (t->width % t->head_size)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "its width is no multiple of its heads' size");

    tr_settings s = tr_part_settings(b, "ZImageTransformer2DModel");
    t->epsilon = (float)tr_setting_real(&s, NULL, "norm_eps", 1e-5);
    read_rotation(t, &s);
    tr_find_tensor(b, "norm_final"); /* ComfyUI has saved one, and computes nothing with it */
}

/* A checkpoint may hold the transformer beside other models. NULL if there is none. */
static const char *find_root(const tr_weights *weights) {
    static const char *const roots[] = {"", "model.diffusion_model.", "diffusion_model.", NULL};
    return tr_weights_root(weights, roots, "cap_pad_token");
}

bool tr_is_z_image(const tr_weights *weights) {
    return find_root(weights) != NULL;
}

bool tr_z_image_build(tr_z_image *model, tr_arena *arena, const tr_weights *weights, tr_loras loras,
                      tr_scene scene, tare_error *err) {
    const char *root = find_root(weights) ? find_root(weights) : "";
    transformer t = {.naming = {root, "layers.", diffusers_aliases, 0, root, true}, .loras = loras};
    tr_builder first = tr_builder_start(&model->refine, arena, weights, &t.naming, err);
    tr_builder second = tr_builder_start(&model->step, arena, weights, &t.naming, err);
    model->refine.cache_types = model->step.cache_types = (tr_cache_types){TR_F16, TR_F16};
    model->refine.has_many_rows = model->step.has_many_rows = true;
    if (first.failed || second.failed)
        return false;
    second.used = first.used;

    t.b = &first;
    read_settings(&t, model);
    refine(&t, model);
    if (!tr_builder_end(&first))
        return false;
    t.b = &second;
    step(&t, model, scene);
    return tr_builder_finish(&second);
}

/* ---- Inputs ---- */

/* Token 0 is the padding. */
size_t tr_z_image_text_rows(tr_scene scene, tr_row *rows) {
    for (uint32_t i = 0; i < tr_scene_text_rows(scene); i++)
        rows[i] =
            (tr_row){.token = i < scene.tokens ? TR_ROW_EMBEDDED : 0, .position = {(int32_t)i + 1}};
    return tr_scene_text_rows(scene);
}

size_t tr_z_image_image_rows(tr_scene scene, tr_row *rows) {
    int32_t after_text = (int32_t)tr_scene_text_rows(scene) + 1;
    memset(rows, 0, tr_scene_image_rows(scene) * sizeof *rows);
    for (int32_t y = 0; y < (int32_t)scene.rows; y++)
        for (int32_t x = 0; x < (int32_t)scene.columns; x++)
            *rows++ = (tr_row){.token = TR_ROW_EMBEDDED, .position = {after_text, y, x}};
    return tr_scene_image_rows(scene);
}

void tr_z_image_time(float noise_level, float time[TR_TIME_WIDTH]) {
    const int half = TR_TIME_WIDTH / 2;
    for (int i = 0; i < half; i++) {
        double angle = 1000 * (1 - (double)noise_level) * pow(10000, -(double)i / half);
        time[i] = (float)cos(angle);
        time[half + i] = (float)sin(angle);
    }
}
