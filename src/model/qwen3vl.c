/* Qwen3-VL's vision encoder: a transformer over patches, and mergers that join them four to a
 * token. Besides the last block, a few earlier ones have a merger too (DeepStack). Its text model
 * is Qwen3. */
#include <math.h>

#include "model/architectures.h"

#define EPSILON 1e-6f
#define MAX_BLOCKS 256
#define MAX_VISION_WIDTH 16384
#define MAX_TABLE_SIDE 1024

static const tr_alias gguf_aliases[] = {{"merger_norm", "post_ln"}, {"merger_up", "/mm.0"},
                                        {"merger_down", "/mm.2"},   {"deep_norm", "norm"},
                                        {"deep_up", "fc1"},         {"deep_down", "fc2"}};

static const tr_alias folder_aliases[] = {
    {"patch_embd", "patch_embed.proj"},
    {"position_embd", "pos_embed"},
    {"ln1", "norm1"},
    {"attn_qkv", "attn.qkv"},
    {"attn_out", "attn.proj"},
    {"ln2", "norm2"},
    {"ffn_up", "mlp.linear_fc1"},
    {"ffn_down", "mlp.linear_fc2"},
    {"merger_norm", "merger.norm"},
    {"merger_up", "merger.linear_fc1"},
    {"merger_down", "merger.linear_fc2"},
    {"deep_norm", "norm"},
    {"deep_up", "linear_fc1"},
    {"deep_down", "linear_fc2"},
};

static const tr_naming gguf_naming = {"v.", "blk.", gguf_aliases, TR_COUNT(gguf_aliases),
                                      NULL, false};
static const tr_naming folder_naming = {TR_FOLDER_VISION_ROOT, "blocks.",
                                        folder_aliases,        TR_COUNT(folder_aliases),
                                        TR_FOLDER_VISION_ROOT, true};

/* As the published folders have it. A projector file states no limits. */
static const tr_tiling published_tiling = {.mean = {0.5f, 0.5f, 0.5f},
                                           .deviation = {0.5f, 0.5f, 0.5f},
                                           .still = {65536, 16777216},
                                           .video = {4096, 25165824}};

typedef struct vision {
    tr_encoder *encoder;
    bool is_folder;
    uint32_t blocks, width, hidden_width, head_size;
    tr_rotation rotation;
    uint32_t deep_place[MAX_BLOCKS]; /* for each block, its merger's place from 1; or 0 */
} vision;

/* ---- Settings ---- */

static void mark_deep_block(tr_builder *b, vision *v, int64_t block) {
    uint32_t *count = &v->encoder->feature_count;
    if (block < 0 || block >= v->blocks || v->deep_place[block] || *count > TR_MAX_DEEP_FEATURES)
        tr_builder_fail(b, TARE_ERROR_FORMAT,
                        "its DeepStack must name at most %d different blocks that it has",
                        TR_MAX_DEEP_FEATURES);
    else
        v->deep_place[block] = (*count)++;
}

static void read_deep_blocks(const tr_settings *s, vision *v) {
    v->encoder->feature_count = 1;
    const tr_json *listed = tr_setting(s, NULL, "deepstack_visual_indexes");
    for (size_t i = 0; tr_json_is(listed, TR_JSON_ARRAY) && i < listed->count; i++)
        mark_deep_block(s->builder, v,
                        listed->items[i].kind == TR_JSON_INTEGER ? listed->items[i].integer : -1);

    const tr_gguf_array *flags =
        tr_weights_array(s->builder->weights, "clip.vision.is_deepstack_layers");
    tr_gguf_array rest = flags ? *flags : (tr_gguf_array){0};
    for (int64_t block = 0; rest.count && !s->builder->failed; block++) {
        tr_json flag = tr_gguf_array_next(&rest);
        if (tr_json_is_true(&flag))
            mark_deep_block(s->builder, v, block);
    }
}

/* The first half of a head's pairs turn with a patch's row, and the rest with its column. */
static void read_rotation(const tr_settings *s, vision *v) {
    tr_settings rope = *s;
    rope.section = tr_setting(s, NULL, "rope_parameters");
    double base = tr_setting_real(&rope, NULL, "rope_theta", 10000);
    uint32_t half = v->head_size / 4;
    v->rotation = (tr_rotation){.pairs = 2 * half, .magnitude = 1};
    for (uint32_t i = 0; i < 2 * half; i++) {
        v->rotation.frequencies[i] = 1 / (float)pow(base, (double)(i % half) / half);
        v->rotation.axes[i] = (uint8_t)(1 + i / half);
    }
}

static void read_tiling(const tr_settings *s, tr_encoder *e) {
    tr_tiling *tiling = &e->tiling;
    *tiling = published_tiling;
    tiling->patch_side = tr_setting_count(s, "patch_size", "patch_size", 16, 64);
    tiling->merge_side = tr_setting_count(s, "spatial_merge_size", "spatial_merge_size", 2, 4);
    tr_tiling_read(s->builder, tiling);
    if (tr_setting_count(s, NULL, "temporal_patch_size", TR_SLICE_FRAMES, 64) != TR_SLICE_FRAMES)
        tr_builder_fail(s->builder, TARE_ERROR_UNSUPPORTED, "its temporal_patch_size is not 2");

    uint32_t pixels = tr_setting_count(s, "image_size", NULL, 48 * tiling->patch_side,
                                       MAX_TABLE_SIDE * tiling->patch_side);
    uint32_t side = TR_MAX(pixels / tiling->patch_side, 1);
    e->table_side = (uint32_t)sqrt(tr_setting_count(s, NULL, "num_position_embeddings", side * side,
                                                    MAX_TABLE_SIDE * MAX_TABLE_SIDE));
}

static void read_settings(tr_builder *b, vision *v) {
    const tr_settings s = {b, "clip.vision", tr_json_get(b->weights->config, "vision_config"),
                           NULL};
    v->blocks = tr_setting_count(&s, "block_count", "depth", TR_REQUIRED, MAX_BLOCKS);
    v->width =
        tr_setting_count(&s, "embedding_length", "hidden_size", TR_REQUIRED, MAX_VISION_WIDTH);
    v->hidden_width =
        tr_setting_count(&s, "feed_forward_length", "intermediate_size", TR_REQUIRED, TR_MAX_WIDTH);
    v->encoder->feature_width =
        tr_setting_count(&s, "projection_dim", "out_hidden_size", TR_REQUIRED, TR_MAX_WIDTH);
    uint32_t heads =
        tr_setting_count(&s, "attention.head_count", "num_heads", TR_REQUIRED, v->width);
    v->head_size = v->width / heads;
    if (v->width % (4 * heads) || v->head_size > TR_MAX_HEAD_SIZE)
        tr_builder_fail(b, TARE_ERROR_FORMAT,
                        "its vision heads must each have a multiple of 4 values, up to %d",
                        TR_MAX_HEAD_SIZE);
    tr_text activation = tr_json_text(tr_setting(&s, NULL, "hidden_act"));
    if (activation.size && !tr_text_is(activation, "gelu_pytorch_tanh"))
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "its vision hidden_act is '%.*s', and not gelu_pytorch_tanh",
                        TR_QUOTE(activation));
    if (b->failed)
        return;
    read_deep_blocks(&s, v);
    read_rotation(&s, v);
    read_tiling(&s, v->encoder);
}

/* ---- The forward pass ---- */

/* The convolution's stride is its size, so it is a linear layer. GGUF splits it by frame. */
static tr_value embed_patches(tr_builder *b, const vision *v) {
    static const char *const suffixes[TR_SLICE_FRAMES] = {".weight", ".weight.1"};
    tr_encoder *e = v->encoder;
    uint32_t kernels = v->is_folder ? 1 : TR_SLICE_FRAMES;
    uint32_t values = 3 * e->tiling.patch_side * e->tiling.patch_side * TR_SLICE_FRAMES / kernels;
    e->places = tr_input(b, 2);
    tr_value x = tr_interpolate(b, e->places, "position_embd", e->table_side, v->width);
    for (uint32_t i = 0; i < kernels; i++) {
        e->pixels[i] = tr_input(b, values);
        tr_weight kernel = tr_bind_kernel(b, "patch_embd", suffixes[i], v->width, values);
        tr_weight bias = i ? 0 : tr_bind_bias(b, "patch_embd", v->width);
        x = tr_add(b, x, tr_product(b, e->pixels[i], kernel, bias));
    }
    return x;
}

static tr_value run_block(tr_builder *b, const vision *v, tr_value x, tr_value angles) {
    tr_value qkv[3], h = tr_layer_norm(b, x, "ln1", EPSILON);
    tr_linear_parts(b, h, "attn_qkv", v->width, 3, qkv);
    tr_value q = tr_rotary(b, qkv[0], angles, v->head_size, false);
    tr_value k = tr_rotary(b, qkv[1], angles, v->head_size, false);
    h = tr_passing_attention(b, q, k, qkv[2], v->head_size);
    x = tr_add(b, x, tr_linear(b, h, "attn_out", v->width));

    h = tr_layer_norm(b, x, "ln2", EPSILON);
    h = tr_activated(b, h, "ffn_up", v->hidden_width, TR_GELU_TANH);
    return tr_add(b, x, tr_linear(b, h, "ffn_down", v->width));
}

static tr_value project(tr_builder *b, const vision *v, tr_value joined, const char *up,
                        const char *down) {
    uint32_t width = v->width * tr_token_patches(&v->encoder->tiling);
    tr_value h = tr_activated(b, joined, up, width, TR_GELU);
    return tr_result(b, tr_linear(b, h, down, v->encoder->feature_width));
}

/* GGUF numbers these mergers by their block, and a folder from 0. They normalise after joining. */
static tr_value merge_deep(tr_builder *b, const vision *v, tr_value x, uint32_t block) {
    const tr_naming *usual = b->naming;
    tr_naming deep = *usual;
    deep.layer_prefix = v->is_folder ? "deepstack_merger_list." : "deepstack.";
    b->naming = &deep;
    b->layer = (int)(v->is_folder ? v->deep_place[block] - 1 : block);
    tr_value h = tr_join(b, x, tr_token_patches(&v->encoder->tiling));
    h = tr_layer_norm(b, h, "deep_norm", EPSILON);
    h = project(b, v, h, "deep_up", "deep_down");
    b->naming = usual;
    return h;
}

static void forward(tr_builder *b, const vision *v) {
    tr_value x = embed_patches(b, v);
    tr_value angles = tr_angles(b, &v->rotation);
    for (uint32_t block = 0, feature = 1; block < v->blocks; block++) {
        b->layer = (int)block;
        x = run_block(b, v, x, angles);
        if (v->deep_place[block])
            v->encoder->features[feature++] = merge_deep(b, v, x, block);
    }
    b->layer = TR_NO_LAYER;
    tr_value h = tr_layer_norm(b, x, "merger_norm", EPSILON);
    h = tr_join(b, h, tr_token_patches(&v->encoder->tiling));
    v->encoder->features[0] = project(b, v, h, "merger_up", "merger_down");
}

bool tr_encoder_qwen3vl(tr_encoder *encoder, tr_arena *arena, const tr_weights *weights,
                        tare_error *err) {
    vision v = {encoder, .is_folder = weights->container == TR_CONTAINER_FOLDER};
    tr_builder b = tr_builder_start(&encoder->program, arena, weights,
                                    v.is_folder ? &folder_naming : &gguf_naming, err);
    b.needs_biases = true;
    encoder->program.cache_types = (tr_cache_types){TR_F16, TR_F16};
    encoder->program.has_many_rows = true;
    encoder->marks =
        (tr_image_marks){"<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"};
    read_settings(&b, &v);
    if (!b.failed)
        forward(&b, &v);
    return tr_builder_finish(&b);
}
