/* Builds the layers of a convolutional network on pictures that are cut into bands.
 *
 * A band is freed once its neighbours have been read for the last time, so a layer needs little
 * more than the larger of its source and its result. The numbers are those of the uncut picture. */
#ifndef TR_PROGRAM_BANDS_H
#define TR_PROGRAM_BANDS_H

#include "program/builder.h"

#define TR_MAX_BANDS 64

typedef struct tr_bands {
    uint32_t width, height, channels;
    uint32_t count;
    uint32_t grain; /* bands begin at multiples of this many lines, which resampling scales */
    tr_value values[TR_MAX_BANDS];
} tr_bands;

/* A value with a row for each pixel, as one band; and the reverse, for any number. */
tr_bands tr_bands_of(tr_builder *b, tr_value x, uint32_t width, uint32_t height, uint32_t grain);
tr_value tr_bands_join(tr_builder *b, const tr_bands *x);

/* Gives the factors. */
tr_value tr_bands_norm(tr_builder *b, const tr_bands *x, const char *name, uint32_t groups,
                       float epsilon);

typedef struct tr_band_layer {
    const char *name;
    tr_value factors;     /* of a norm, which SiLU follows; or 0 */
    const tr_bands *plus; /* or NULL */
    tr_resampling resampling;
    uint32_t count; /* of the result's bands, where the source has only one; 0: as the source */

    /* A 1 by 1 convolution of the same source, made band by band beside it; or NULL. */
    const char *shortcut_name;
    tr_bands *shortcut;
} tr_band_layer;

tr_bands tr_bands_convolve(tr_builder *b, const tr_bands *x, tr_band_layer layer);

#endif
