/* Tells slices apart by their content. */
#ifndef TR_IMAGE_FINGERPRINT_H
#define TR_IMAGE_FINGERPRINT_H

#include "image/patches.h"

/* Never 0. Someone who lacks the key cannot make two slices that agree, other than by a chance of
 * one in 2^63. */
bool tr_slice_fingerprint(const tr_slice *slice, const uint64_t key[2],
                          const atomic_bool *cancelled, uint64_t *fingerprint, tare_error *err);

#endif
