/* A card's small instructions. As calls, they keep the kernels quick to compile. */
#include "base/half.h"
#include "emulator.h"

float emulator_from_half(uint16_t bits) {
    return tr_half_to_float(bits);
}

uint16_t emulator_to_half(float value) {
    return tr_half_from_float(value);
}

int32_t emulator_dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}
