#include "model/autoencoder.h"

#include <stdio.h>

#include "model/settings.h"
#include "program/bands.h"

#define EPSILON 1e-6f
#define LEVELS 4
#define MAX_BLOCKS 16
#define MAX_LATENT_CHANNELS 256
#define BAND_PIXELS 65536
#define LEAST_BANDS 3 /* so that small pictures go the way of large ones */

static const tr_alias diffusers_aliases[] = {{"nin_shortcut", "conv_shortcut"},
                                             {"norm", "group_norm"},
                                             {"q", "to_q"},
                                             {"k", "to_k"},
                                             {"v", "to_v"},
                                             {"proj_out", "to_out.0"},
                                             {"upsample.conv", "upsamplers.0.conv"},
                                             {"downsample.conv", "downsamplers.0.conv"},
                                             {"norm_out", "conv_norm_out"}};

typedef struct coder {
    tr_builder b;
    tr_naming naming;
    char half[48], scope[80]; /* such as "decoder.", and that with a block's name */
    bool encodes, is_diffusers;
    uint32_t groups, bands;
} coder;

/* ---- Names ---- */

static void enter(coder *c, const char *part) {
    snprintf(c->scope, sizeof c->scope, "%s%s", c->half, part);
}

/* Levels count in the order in which they run. With a `block` of -1, it enters the level itself. */
static void enter_level(coder *c, int level, int block) {
    int number = c->encodes || c->is_diffusers ? level : LEVELS - 1 - level;
    char part[32];
    int size = snprintf(part, sizeof part, "%s%s.%d.", c->encodes ? "down" : "up",
                        c->is_diffusers ? "_blocks" : "", number);
    if (block >= 0)
        snprintf(part + size, sizeof part - (size_t)size, "%s.%d.",
                 c->is_diffusers ? "resnets" : "block", block);
    enter(c, part);
}

/* A checkpoint may hold the autoencoder beside other models. NULL if there is none. */
static const char *find_root(const tr_weights *weights) {
    static const char *const roots[] = {"", "vae.", "first_stage_model.", NULL};
    return tr_weights_root(weights, roots, "decoder.conv_in.weight");
}

bool tr_is_autoencoder(const tr_weights *weights) {
    return find_root(weights) != NULL;
}

/* ---- Layers ---- */

static tr_value norm(coder *c, const tr_bands *x, const char *name) {
    return tr_bands_norm(&c->b, x, name, c->groups, EPSILON);
}

static void residual_block(coder *c, tr_bands *x) {
    tr_bands skip = *x;
    tr_band_layer first = {"conv1", norm(c, x, "norm1"), .shortcut_name = "nin_shortcut"};
    first.shortcut = tr_find_tensor(&c->b, first.shortcut_name) ? &skip : NULL;
    tr_bands h = tr_bands_convolve(&c->b, x, first);
    *x =
        tr_bands_convolve(&c->b, &h, (tr_band_layer){"conv2", norm(c, &h, "norm2"), .plus = &skip});
}

static tr_value pointwise(tr_builder *b, tr_value x, const char *name, uint32_t channels) {
    tr_weight kernel = tr_bind_kernel(b, name, ".weight", channels, channels);
    return tr_product(b, x, kernel, tr_bind_bias(b, name, channels));
}

/* Of one head, over a picture in one band. */
static void attention_block(coder *c, tr_bands *x) {
    tr_builder *b = &c->b;
    if (x->channels > TR_MAX_HEAD_SIZE)
        tr_builder_fail(b, TARE_ERROR_LIMIT, "its attention has more than %d channels",
                        TR_MAX_HEAD_SIZE);
    tr_value h = tr_modulate(b, x->values[0], TR_AFFINE, norm(c, x, "norm"), 0, 0);
    tr_value q = pointwise(b, h, "q", x->channels);
    tr_value k = pointwise(b, h, "k", x->channels);
    tr_value v = pointwise(b, h, "v", x->channels);
    h = tr_passing_attention(b, q, k, v, x->channels);
    x->values[0] = tr_add(b, x->values[0], pointwise(b, h, "proj_out", x->channels));
}

static void middle(coder *c, tr_bands *x) {
    enter(c, c->is_diffusers ? "mid_block.resnets.0." : "mid.block_1.");
    residual_block(c, x);
    enter(c, c->is_diffusers ? "mid_block.attentions.0." : "mid.attn_1.");
    attention_block(c, x);
    enter(c, c->is_diffusers ? "mid_block.resnets.1." : "mid.block_2.");
    residual_block(c, x);
}

static void levels(coder *c, tr_bands *x) {
    for (int level = 0; level < LEVELS; level++) {
        for (int block = 0; block <= MAX_BLOCKS; block++) {
            enter_level(c, level, block);
            if (block && !tr_find_tensor(&c->b, "conv1"))
                break;
            if (block == MAX_BLOCKS)
                tr_builder_fail(&c->b, TARE_ERROR_LIMIT, "a level has more than %d blocks",
                                MAX_BLOCKS);
            residual_block(c, x);
        }
        enter_level(c, level, -1);
        tr_band_layer halve = {"downsample.conv", .resampling = TR_HALVED};
        tr_band_layer twice = {"upsample.conv", .resampling = TR_DOUBLED, .count = c->bands};
        if (level < LEVELS - 1)
            *x = tr_bands_convolve(&c->b, x, c->encodes ? halve : twice);
    }
}

static tr_value finish(coder *c, const tr_bands *x, uint32_t channels) {
    enter(c, "");
    tr_bands y =
        tr_bands_convolve(&c->b, x, (tr_band_layer){"conv_out", .factors = norm(c, x, "norm_out")});
    if (y.channels != channels)
        tr_builder_fail(&c->b, TARE_ERROR_FORMAT, "%sconv_out gives %u channels; expected %u",
                        c->half, (unsigned)y.channels, (unsigned)channels);
    return tr_result(&c->b, tr_bands_join(&c->b, &y));
}

static void decode(coder *c, tr_autoencoder *vae, uint32_t columns, uint32_t rows) {
    vae->source = tr_input(&c->b, vae->channels);
    tr_bands x = tr_bands_of(&c->b, vae->source, columns, rows, 1);
    x = tr_bands_convolve(&c->b, &x, (tr_band_layer){.name = "conv_in"});
    middle(c, &x);
    levels(c, &x);
    vae->result = finish(c, &x, 3);
}

static void encode(coder *c, tr_autoencoder *vae, uint32_t columns, uint32_t rows) {
    vae->source = tr_input(&c->b, 3);
    tr_bands x = tr_bands_of(&c->b, vae->source, columns * TR_LATENT_CELL, rows * TR_LATENT_CELL,
                             TR_LATENT_CELL);
    x = tr_bands_convolve(&c->b, &x, (tr_band_layer){"conv_in", .count = c->bands});
    levels(c, &x);
    x = tr_bands_of(&c->b, tr_bands_join(&c->b, &x), columns, rows, 1);
    middle(c, &x);
    vae->result = finish(c, &x, 2 * vae->channels);
}

/* ---- Settings ---- */

static void read_settings(coder *c, tr_autoencoder *vae, const char *root) {
    tr_builder *b = &c->b;
    snprintf(c->scope, sizeof c->scope, "%s", root);
    if (tr_find_tensor(b, "post_quant_conv"))
        tr_builder_fail(b, TARE_ERROR_UNSUPPORTED,
                        "it has a post_quant_conv, so it is not FLUX's VAE but another model's");
    vae->channels = tr_tensor_side(b, "decoder.conv_in", 1, MAX_LATENT_CHANNELS);
    c->is_diffusers = !tr_find_tensor(b, "decoder.norm_out");
    c->naming.alias_count = c->is_diffusers ? TR_COUNT(diffusers_aliases) : 0;

    tr_settings s = tr_part_settings(b, "AutoencoderKL");
    c->groups = tr_setting_count(&s, NULL, "norm_num_groups", 32, TR_MAX_HEAD_SIZE);
    vae->scale = (float)tr_setting_real(&s, NULL, "scaling_factor", 0.3611);
    double shift = s.config ? 0 : 0.1159;
    tr_json_number(tr_setting(&s, NULL, "shift_factor"), &shift);
    vae->shift = (float)shift;
}

bool tr_autoencoder_build(tr_autoencoder *vae, tr_arena *arena, const tr_weights *weights,
                          bool encodes, uint32_t columns, uint32_t rows, tare_error *err) {
    coder c = {.encodes = encodes};
    c.naming = (tr_naming){c.scope, "", diffusers_aliases, 0, c.half, true};
    c.b = tr_builder_start(&vae->program, arena, weights, &c.naming, err);
    c.b.needs_biases = true;
    vae->program.cache_types = (tr_cache_types){TR_F16, TR_F16};
    vae->program.has_many_rows = true;
    size_t bands =
        tr_divide_up((size_t)columns * rows * TR_LATENT_CELL * TR_LATENT_CELL, BAND_PIXELS);
    c.bands = (uint32_t)TR_MIN(TR_MAX(bands, LEAST_BANDS), TR_MIN(rows, TR_MAX_BANDS));

    const char *root = find_root(weights);
    read_settings(&c, vae, root ? root : "");
    snprintf(c.half, sizeof c.half, "%s%s.", root ? root : "", encodes ? "encoder" : "decoder");
    enter(&c, "");
    (encodes ? encode : decode)(&c, vae, columns, rows);
    return tr_builder_finish(&c.b);
}
