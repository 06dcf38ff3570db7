/* From the flags of `tare image` to the library's calls. Their errors come back naming the flag. */
#ifndef TARE_APPS_CLI_IMAGE_JOB_H
#define TARE_APPS_CLI_IMAGE_JOB_H

#include "cli/image_settings.h"

/* It points into itself, so it stays where it was prepared. */
typedef struct image_job {
    image_settings *settings;
    const char *path; /* of the transformer, or the folder */
    tare_picture_options options;
    tare_image source;

    /* While it is open. */
    tare_runtime *runtime;
    tare_diffuser *diffuser;
    placement where;
} image_job;

/* Checks the settings, and reads the prompts and the source. Sets the seed if it is random. */
bool image_prepare(image_job *job, app_context *app, image_settings *settings, tare_error *err);

/* Sets the path, downloading the model if -hf named it. */
bool image_locate(image_job *job, app_context *app, tare_error *err);

/* Opens a runtime, loads the diffuser and plans a picture. Close it, even if this fails. */
bool image_open(image_job *job, tare_error *err);
void image_close(image_job *job);

/* Fails if the plan does not fit. */
bool image_check_fit(const image_job *job, tare_error *err);

static inline size_t image_pixel_bytes(const image_job *job) {
    return 3 * (size_t)job->options.width * (size_t)job->options.height;
}

/* `result` may be NULL. */
bool image_generate(image_job *job, uint8_t *pixels, tare_picture_result *result, tare_error *err);

/* The prompt and the settings, in the form that sd-cli and AUTOMATIC1111's web UI put in a PNG. */
const char *image_parameters(const image_job *job, tr_arena *arena, tare_error *err);

/* Sets the options' prompt to this one without its <lora:NAME:WEIGHT> tags, and their adapters. */
bool image_take_loras(tr_arena *arena, const char *prompt, const char *folder,
                      tare_picture_options *options, tare_error *err);

#endif
