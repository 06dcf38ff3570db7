/* Lays out what a convolution's kernel multiplies. A thread writes the nine taps of one channel,
 * for one pixel of the result. */
#version 460
#include "common.glsl"

layout(local_size_x = TR_PICTURE_THREADS) in;

ARGUMENTS {
    uvec3 origin;
    uint flags, channels;
    uint first, count; /* pixels of the result */
    uint result_width, source_width;
    uint top;             /* -1 wraps, as any tap outside the source does */
    uint doubles, halves; /* each 0 or 1 */
    uint ends[3];         /* the source's pixels up to the end of each band */
    OPERANDS WritableFloats result;
    Floats first_band, second_band, third_band, factors;
};

float tap(uint y, uint x, uint channel) {
    uint pixel = y * source_width + x;
    if (x >= source_width || y >= ends[2] / source_width)
        return 0;
    float value = pixel < ends[0]   ? first_band.at[pixel * channels + channel]
                  : pixel < ends[1] ? second_band.at[(pixel - ends[0]) * channels + channel]
                                    : third_band.at[(pixel - ends[1]) * channels + channel];
    if (HAS(TR_WITH_NORM))
        value = silu(value * factors.at[channel] + factors.at[channels + channel]);
    return value;
}

void main() {
    uint at = PLACE.x * TR_PICTURE_THREADS + THREAD, pixel = first + at / channels;
    if (at >= count * channels)
        return;
    uint y = top + (pixel / result_width << halves),
         x = (pixel % result_width << halves) + halves - 1;
    for (uint i = 0; i < 9; i++)
        result.at[9 * at + i] = tap(y + i / 3 >> doubles, x + i % 3 >> doubles, at % channels);
}
