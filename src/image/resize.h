/* Bicubic resizing with antialiasing, in the integers that PyTorch uses for 8-bit pixels. It works
 * a row at a time. Its time and memory grow no faster than the two pictures' pixels. */
#ifndef TR_IMAGE_RESIZE_H
#define TR_IMAGE_RESIZE_H

#include "base/arena.h"
#include "image/grid.h"

typedef struct tr_resizer tr_resizer;

/* For frames of the image's size. It lies in `arena`. */
tr_resizer *tr_resizer_open(tr_arena *arena, const tare_image *image, size_t width, size_t height,
                            tare_error *err);

/* Writes row `y` of the result. Ask for a frame's rows in order, from 0. */
void tr_resizer_row(tr_resizer *resizer, tr_frame frame, size_t y, uint8_t *out);

#endif
