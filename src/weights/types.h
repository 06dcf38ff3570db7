/* Tensor types, and their reference decoders. */
#ifndef TR_WEIGHTS_TYPES_H
#define TR_WEIGHTS_TYPES_H

#include "base/sizes.h"

/* The values are GGUF's. */
typedef enum tr_type {
    TR_F32 = 0,
    TR_F16 = 1,
    TR_Q4_0 = 2,
    TR_Q4_1 = 3,
    TR_Q5_0 = 6,
    TR_Q5_1 = 7,
    TR_Q8_0 = 8,
    TR_Q2_K = 10,
    TR_Q3_K = 11,
    TR_Q4_K = 12,
    TR_Q5_K = 13,
    TR_Q6_K = 14,
    TR_IQ2_XXS = 16,
    TR_IQ2_XS = 17,
    TR_IQ3_XXS = 18,
    TR_IQ1_S = 19,
    TR_IQ4_NL = 20,
    TR_IQ3_S = 21,
    TR_IQ2_S = 22,
    TR_IQ4_XS = 23,
    TR_IQ1_M = 29,
    TR_BF16 = 30,
    TR_MXFP4 = 39,
    TR_F8_E4M3 = 43,
    TR_F8_E5M2 = 48,
    TR_TYPE_COUNT = 64
} tr_type;

/* Decodes `count` weights, a multiple of the block, from data of any alignment. */
typedef void tr_decode_fn(const uint8_t *data, float *out, size_t count);

typedef struct tr_type_info {
    const char *name;
    uint32_t block_weights;
    uint32_t block_bytes;
    tr_decode_fn *decode; /* NULL for a type that can be listed but not computed on */
} tr_type_info;

/* NULL for a number that names no known type. */
const tr_type_info *tr_type_info_of(uint32_t type);

/* Numbers from here on are tare's own, for types that only safetensors has. */
#define TR_FIRST_SAFETENSORS_TYPE TR_F8_E5M2

static inline bool tr_type_is_fp8(tr_type type) {
    return type == TR_F8_E4M3 || type == TR_F8_E5M2;
}

/* Finds a type by its name, which GGUF and safetensors spell alike. */
struct tr_text;
bool tr_type_named(struct tr_text name, tr_type *type);

/* The size of `count` weights, a multiple of the block, of a known type. */
static inline size_t tr_type_bytes(tr_type type, size_t count) {
    const tr_type_info *info = tr_type_info_of(type);
    return count / info->block_weights * info->block_bytes;
}

#endif
