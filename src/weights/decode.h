/* The reference decoders. Each turns one block into floats, and is written to be read: the kernels
 * are tested against these. In their comments, d and m are 16-bit floats and sizes are in bytes. */
#ifndef TR_WEIGHTS_DECODE_H
#define TR_WEIGHTS_DECODE_H

#include "base/common.h"

typedef void tr_decode_block_fn(const uint8_t *block, float *out);

/* 32 weights */
tr_decode_block_fn tr_decode_q4_0, tr_decode_q4_1, tr_decode_q5_0, tr_decode_q5_1, tr_decode_q8_0,
    tr_decode_iq4_nl, tr_decode_mxfp4;

/* 256 weights, in groups with a scale each */
tr_decode_block_fn tr_decode_q2_k, tr_decode_q3_k, tr_decode_q4_k, tr_decode_q5_k, tr_decode_q6_k,
    tr_decode_iq4_xs;

/* 256 weights, as points of a grid */
tr_decode_block_fn tr_decode_iq1_s, tr_decode_iq1_m, tr_decode_iq2_xxs, tr_decode_iq2_xs,
    tr_decode_iq2_s, tr_decode_iq3_xxs, tr_decode_iq3_s;

#endif
