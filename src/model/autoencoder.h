/* FLUX's variational autoencoder, which turns a latent into pixels and back. */
#ifndef TR_MODEL_AUTOENCODER_H
#define TR_MODEL_AUTOENCODER_H

#include "program/builder.h"

#define TR_LATENT_CELL 8 /* pixels on a side */

/* One direction, for one size. A run has a row for each cell of the latent. */
typedef struct tr_autoencoder {
    tr_program program;
    uint32_t channels;  /* of the latent */
    float scale, shift; /* a diffusion model's latent is (this one's - shift) * scale */

    /* Each has a row for each pixel or cell. Pixels run from -1 to 1. Encoding gives each channel's
     * mean, and then the logarithm of each one's variance. */
    tr_value source, result;
} tr_autoencoder;

bool tr_is_autoencoder(const tr_weights *weights);

/* The size is in cells. Errors do not name the files. */
bool tr_autoencoder_build(tr_autoencoder *vae, tr_arena *arena, const tr_weights *weights,
                          bool encodes, uint32_t columns, uint32_t rows, tare_error *err);

#endif
