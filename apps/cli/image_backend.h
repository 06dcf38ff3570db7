/* sd-cli's --backend: one device, or a list such as "te=cpu,diffusion=CUDA0". */
#ifndef TARE_APPS_CLI_IMAGE_BACKEND_H
#define TARE_APPS_CLI_IMAGE_BACKEND_H

#include "common/flags.h"

typedef enum image_part {
    PART_TRANSFORMER,
    PART_TEXT_ENCODER,
    PART_VAE,
    PART_DEFAULT, /* for each of those that is not named */
    PART_ABSENT,  /* of other models */
    PART_COUNT
} image_part;

/* In lower case, and NULL where none was named. */
typedef struct part_devices {
    const char *names[PART_COUNT];
} part_devices;

flag_parser image_parse_backend; /* part_devices */

struct image_settings;

/* Turns both lists into the settings of one device, and of the parts that stay on the CPU. */
bool image_settle_backend(struct image_settings *settings, tare_error *err);

#endif
