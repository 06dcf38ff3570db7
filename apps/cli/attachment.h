/* An image or a video for a prompt: probed first, so that its tokens can be counted, and decoded
 * only once they are known to fit. It is then held at the size that the model sees. */
#ifndef TARE_APPS_CLI_ATTACHMENT_H
#define TARE_APPS_CLI_ATTACHMENT_H

#include "common/app.h"
#include "common/flags.h"
#include "media/media.h"

#define MANY_IMAGE_TOKENS 4096 /* past this, users are told how to save time */

typedef struct attachment {
    const char *path;
    bool is_video;
    video clip;           /* of a still image, only `image` is used */
    tare_image_grid grid; /* once measured */
    tr_arena pixels;      /* once read */
} attachment;

/* Starts zeroed. */
typedef struct attachment_settings {
    attachment *items; /* in the order of their flags */
    size_t count, capacity;
    video_sampling sampling;
} attachment_settings;

extern const flag_spec attachment_flags[];

bool attachments_probe(attachment_settings *settings, tr_arena *arena, tare_error *err);

/* `arena` must outlive the attachment and its copies. */
bool attachment_probe(attachment *a, tr_arena *arena, video_sampling sampling, tare_error *err);
bool attachment_measure(attachment *a, tare_model *model, tare_error *err);

/* Release it whether or not this succeeds. */
bool attachment_read(attachment *a, tare_model *model, app_context *app, tare_error *err);
void attachment_release(attachment *a);

/* How to make images, or a video, take fewer tokens. */
const char *attachment_remedy(bool is_video);

/* Tells the user of one that takes many tokens. */
void attachment_note_size(const attachment *a, app_context *app);

/* Fails, with a remedy if there is one, unless the model takes images. */
bool model_check_sees(tare_model *model, tare_error *err);

#endif
