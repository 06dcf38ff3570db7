/* Normal noise from a seed, the same as other programs draw, so that a seed names one picture. */
#ifndef TR_IMAGE_NOISE_H
#define TR_IMAGE_NOISE_H

#include "base/common.h"

/* `count` is a multiple of 16. */
void tr_noise_write(tare_noise kind, uint64_t seed, float *out, size_t count);

#endif
