/* Little-endian numbers at any alignment, and the bit fields that quantised blocks pack. */
#ifndef TR_WEIGHTS_BYTES_H
#define TR_WEIGHTS_BYTES_H

#include "base/half.h"

static inline uint16_t tr_u16_at(const uint8_t *data) {
    return (uint16_t)(data[0] | data[1] << 8);
}

static inline uint32_t tr_u32_at(const uint8_t *data) {
    return tr_u16_at(data) | (uint32_t)tr_u16_at(data + 2) << 16;
}

static inline uint64_t tr_u64_at(const uint8_t *data) {
    return tr_u32_at(data) | (uint64_t)tr_u32_at(data + 4) << 32;
}

static inline float tr_half_at(const uint8_t *data) {
    return tr_half_to_float(tr_u16_at(data));
}

/* Field `index` of fields that fill each byte in turn, from its low bits. `bits` divides 8. */
static inline int tr_packed_field(const uint8_t *data, size_t bits, size_t index) {
    return data[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

/* Field `index` of fields laid out for vector code: they fill the low bits of a run of `stripe`
 * bytes, then the next bits of the same bytes, and go on to the next run once those are full. */
static inline int tr_striped_field(const uint8_t *data, size_t bits, size_t stripe, size_t index) {
    size_t pass = index / stripe, passes = 8 / bits;
    return data[pass / passes * stripe + index % stripe] >> pass % passes * bits &
           ((1 << bits) - 1);
}

#endif
