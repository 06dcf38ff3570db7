/* The files that `tare image` writes. */
#ifndef TARE_APPS_CLI_IMAGE_FILES_H
#define TARE_APPS_CLI_IMAGE_FILES_H

#include "base/arena.h"

/* Puts the number in place of each %d or %03d, or else, for one of several pictures, before the
 * ending; adds ".png" if that is missing. Fails unless such a file could be written. */
const char *image_file_path(tr_arena *arena, const char *pattern, int32_t number,
                            bool is_one_of_several, tare_error *err);

/* Writes all of a PNG, or nothing. `parameters` may be NULL. */
bool image_file_write(tr_account *account, const char *path, const tare_image *image,
                      const char *parameters, tare_error *err);

#endif
