/* Z-Image's diffusion transformer, as two programs: one refines a prompt's states, once, and the
 * other takes a step. */
#ifndef TR_MODEL_Z_IMAGE_H
#define TR_MODEL_Z_IMAGE_H

#include "model/lora.h"

#define TR_PROMPT_BEFORE "<|im_start|>user\n"
#define TR_PROMPT_AFTER "<|im_end|>\n<|im_start|>assistant\n"
#define TR_MAX_PROMPT_TOKENS 512 /* with those */

#define TR_PATCH_SIDE 2 /* cells of the latent */
#define TR_ROW_GRAIN 32 /* the text and the image are each padded to a multiple of this */
#define TR_TIME_WIDTH 256

/* The patches of a picture, and the tokens of its prompt. */
typedef struct tr_scene {
    uint32_t columns, rows, tokens;
} tr_scene;

static inline uint32_t tr_scene_text_rows(tr_scene scene) {
    return (uint32_t)tr_round_up(scene.tokens, TR_ROW_GRAIN);
}

static inline uint32_t tr_scene_image_rows(tr_scene scene) {
    return (uint32_t)tr_round_up((size_t)scene.columns * scene.rows, TR_ROW_GRAIN);
}

typedef struct tr_z_image {
    uint32_t width, state_width, channels;

    tr_program refine; /* runs on the text's rows */
    tr_value states, refined;

    /* Runs on the image's rows up to `joint_op`, and from there on those and then the text's. */
    tr_program step;
    size_t joint_op;
    tr_value time, patches, text;
    tr_value change; /* of the patches, as the noise level falls by 1 */
} tr_z_image;

bool tr_is_z_image(const tr_weights *weights);

/* For this picture, and prompts of up to its tokens. Errors do not name the model's files. */
bool tr_z_image_build(tr_z_image *model, tr_arena *arena, const tr_weights *weights, tr_loras loras,
                      tr_scene scene, tare_error *err);

/* These write the token and the position of each row, and return how many there are. */
size_t tr_z_image_text_rows(tr_scene scene, tr_row *rows);
size_t tr_z_image_image_rows(tr_scene scene, tr_row *rows);

void tr_z_image_time(float noise_level, float time[TR_TIME_WIDTH]);

#endif
