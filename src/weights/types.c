/* The table of tensor types. */
#include "weights/types.h"

#include "base/text.h"
#include "weights/bytes.h"
#include "weights/decode.h"

static void f32(const uint8_t *data, float *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = tr_float_from_bits(tr_u32_at(data + i * 4));
}

static void f16(const uint8_t *data, float *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = tr_half_at(data + i * 2);
}

static void bf16(const uint8_t *data, float *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = tr_bfloat_to_float(tr_u16_at(data + i * 2));
}

/* Its bits are those of a 16-bit float 256 times as small, but that only the last code is NaN. */
static void f8_e4m3(const uint8_t *data, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned size = (data[i] & 0x7f) == 0x7f ? 0x7e00 : (data[i] & 0x7fu) << 7;
        out[i] = 256 * tr_half_to_float((uint16_t)((data[i] & 0x80u) << 8 | size));
    }
}

static void f8_e5m2(const uint8_t *data, float *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = tr_half_to_float((uint16_t)(data[i] << 8));
}

static void decode_blocks(tr_type type, tr_decode_block_fn *decode, const uint8_t *data, float *out,
                          size_t count) {
    const tr_type_info *info = tr_type_info_of(type);
    for (size_t at = 0; at < count; at += info->block_weights, data += info->block_bytes)
        decode(data, out + at);
}

#define BLOCK_BY_BLOCK(name, type)                                                                 \
    static void name(const uint8_t *data, float *out, size_t count) {                              \
        decode_blocks(type, tr_decode_##name, data, out, count);                                   \
    }

BLOCK_BY_BLOCK(q4_0, TR_Q4_0)
BLOCK_BY_BLOCK(q4_1, TR_Q4_1)
BLOCK_BY_BLOCK(q5_0, TR_Q5_0)
BLOCK_BY_BLOCK(q5_1, TR_Q5_1)
BLOCK_BY_BLOCK(q8_0, TR_Q8_0)
BLOCK_BY_BLOCK(q2_k, TR_Q2_K)
BLOCK_BY_BLOCK(q3_k, TR_Q3_K)
BLOCK_BY_BLOCK(q4_k, TR_Q4_K)
BLOCK_BY_BLOCK(q5_k, TR_Q5_K)
BLOCK_BY_BLOCK(q6_k, TR_Q6_K)
BLOCK_BY_BLOCK(iq1_s, TR_IQ1_S)
BLOCK_BY_BLOCK(iq1_m, TR_IQ1_M)
BLOCK_BY_BLOCK(iq2_xxs, TR_IQ2_XXS)
BLOCK_BY_BLOCK(iq2_xs, TR_IQ2_XS)
BLOCK_BY_BLOCK(iq2_s, TR_IQ2_S)
BLOCK_BY_BLOCK(iq3_xxs, TR_IQ3_XXS)
BLOCK_BY_BLOCK(iq3_s, TR_IQ3_S)
BLOCK_BY_BLOCK(iq4_nl, TR_IQ4_NL)
BLOCK_BY_BLOCK(iq4_xs, TR_IQ4_XS)
BLOCK_BY_BLOCK(mxfp4, TR_MXFP4)

static const tr_type_info types[TR_TYPE_COUNT] = {
    [TR_F32] = {"F32", 1, 4, f32},
    [TR_F16] = {"F16", 1, 2, f16},
    [TR_BF16] = {"BF16", 1, 2, bf16},
    [TR_F8_E4M3] = {"F8_E4M3", 1, 1, f8_e4m3},
    [TR_F8_E5M2] = {"F8_E5M2", 1, 1, f8_e5m2},
    [TR_Q4_0] = {"Q4_0", 32, 18, q4_0},
    [TR_Q4_1] = {"Q4_1", 32, 20, q4_1},
    [TR_Q5_0] = {"Q5_0", 32, 22, q5_0},
    [TR_Q5_1] = {"Q5_1", 32, 24, q5_1},
    [TR_Q8_0] = {"Q8_0", 32, 34, q8_0},
    [TR_Q2_K] = {"Q2_K", 256, 84, q2_k},
    [TR_Q3_K] = {"Q3_K", 256, 110, q3_k},
    [TR_Q4_K] = {"Q4_K", 256, 144, q4_k},
    [TR_Q5_K] = {"Q5_K", 256, 176, q5_k},
    [TR_Q6_K] = {"Q6_K", 256, 210, q6_k},
    [TR_IQ1_S] = {"IQ1_S", 256, 50, iq1_s},
    [TR_IQ1_M] = {"IQ1_M", 256, 56, iq1_m},
    [TR_IQ2_XXS] = {"IQ2_XXS", 256, 66, iq2_xxs},
    [TR_IQ2_XS] = {"IQ2_XS", 256, 74, iq2_xs},
    [TR_IQ2_S] = {"IQ2_S", 256, 82, iq2_s},
    [TR_IQ3_XXS] = {"IQ3_XXS", 256, 98, iq3_xxs},
    [TR_IQ3_S] = {"IQ3_S", 256, 110, iq3_s},
    [TR_IQ4_NL] = {"IQ4_NL", 32, 18, iq4_nl},
    [TR_IQ4_XS] = {"IQ4_XS", 256, 136, iq4_xs},
    [TR_MXFP4] = {"MXFP4", 32, 17, mxfp4},

    /* The rest can only be listed. */
    [9] = {"Q8_1", 32, 36, NULL},
    [15] = {"Q8_K", 256, 292, NULL},
    [24] = {"I8", 1, 1, NULL},
    [25] = {"I16", 1, 2, NULL},
    [26] = {"I32", 1, 4, NULL},
    [27] = {"I64", 1, 8, NULL},
    [28] = {"F64", 1, 8, NULL},
    [34] = {"TQ1_0", 256, 54, NULL},
    [35] = {"TQ2_0", 256, 66, NULL},
    [40] = {"NVFP4", 64, 36, NULL},
    [41] = {"Q1_0", 128, 18, NULL},
    [42] = {"Q2_0", 64, 18, NULL},
    [TR_FIRST_SAFETENSORS_TYPE + 1] = {"BOOL", 1, 1, NULL},
    {"U8", 1, 1, NULL},
    {"U16", 1, 2, NULL},
    {"U32", 1, 4, NULL},
    {"U64", 1, 8, NULL},
    {"C64", 1, 8, NULL},
    {"F4", 2, 1, NULL},
    {"F6_E2M3", 4, 3, NULL},
    {"F6_E3M2", 4, 3, NULL},
    {"F8_E4M3FNUZ", 1, 1, NULL},
    {"F8_E5M2FNUZ", 1, 1, NULL},
    {"F8_E8M0", 1, 1, NULL},
};

const tr_type_info *tr_type_info_of(uint32_t type) {
    return type < TR_TYPE_COUNT && types[type].name ? &types[type] : NULL;
}

bool tr_type_named(tr_text name, tr_type *type) {
    for (size_t i = 0; i < TR_TYPE_COUNT; i++) {
        if (types[i].name && tr_text_is(name, types[i].name)) {
            *type = (tr_type)i;
            return true;
        }
    }
    return false;
}
