/* One picture, from its options to its pixels. picture.c prepares and plans it, and paint.c runs
 * it. */
#ifndef TR_ENGINE_PICTURE_H
#define TR_ENGINE_PICTURE_H

#include "engine/stage.h"
#include "image/resize.h"
#include "image/schedule.h"
#include "model/autoencoder.h"
#include "model/text_encoder.h"
#include "model/z_image.h"

/* In the order in which they run, but that previews are decoded between the steps. */
typedef enum tr_stage_kind {
    TR_STAGE_READ,
    TR_STAGE_REFINE,
    TR_STAGE_ENCODE,
    TR_STAGE_PREVIEW,
    TR_STAGE_STEP,
    TR_STAGE_DECODE,
    TR_STAGE_COUNT
} tr_stage_kind;

/* A prompt, or a negative one. */
typedef struct tr_cue {
    tr_tokens tokens;
    tr_scene scene;
    float *states; /* the text encoder's */
    float *text;   /* those, refined */
    float *change; /* a latent: where the last step would take the picture for it */
} tr_cue;

/* The size of a latent. */
typedef struct tr_cells {
    size_t columns, rows;
} tr_cells;

typedef struct tr_picture {
    tr_call call;
    tr_studio studio;
    tare_picture_options options;
    tare_picture_result result;

    tr_cells cells, preview_cells;
    size_t latent_count;
    tr_schedule schedule;
    int32_t first_step;
    tr_cue cues[2];
    size_t cue_count;
    tr_loras loras;
    tr_resizer *resizer; /* of the source */

    tr_text_encoder reader;
    tr_z_image transformer;
    tr_autoencoder encoder, previewer, decoder;
    tr_stage stages[TR_STAGE_COUNT];

    tr_region memory; /* of the cues' floats, and of these */
    float *latent;
    uint8_t *line, *preview_pixels;
} tr_picture;

/* The two passes of one step, for one cue. */
static inline tr_pass tr_image_pass(const tr_picture *p, const tr_cue *cue) {
    return (tr_pass){0, p->transformer.joint_op, tr_scene_image_rows(cue->scene)};
}

static inline tr_pass tr_joint_pass(const tr_picture *p, const tr_cue *cue) {
    return (tr_pass){p->transformer.joint_op, p->transformer.step.op_count,
                     (size_t)tr_scene_image_rows(cue->scene) + tr_scene_text_rows(cue->scene)};
}

/* Runs the stages of a picture that has its memory. The caller unloads what a failure leaves. */
bool tr_picture_paint(tr_picture *picture, uint8_t *pixels);

#endif
