#include "program/bands.h"

#include <inttypes.h>

#define MAX_CHANNELS 4096

/* The first line of a band, or past the last band the height. */
static uint32_t top_of(const tr_bands *x, uint32_t band) {
    return x->height / x->grain * band / x->count * x->grain;
}

static uint32_t pixels_in(const tr_bands *x, uint32_t band) {
    return (top_of(x, band + 1) - top_of(x, band)) * x->width;
}

tr_bands tr_bands_of(tr_builder *b, tr_value x, uint32_t width, uint32_t height, uint32_t grain) {
    uint32_t channels = b->failed ? 1 : b->program->values[x].width;
    return (tr_bands){width, height, channels, 1, grain, {tr_with_rows(b, x, width * height)}};
}

tr_value tr_bands_join(tr_builder *b, const tr_bands *x) {
    tr_value whole = x->values[0];
    for (uint32_t band = 1; band < x->count; band++) {
        whole = tr_concat(b, whole, top_of(x, band) * x->width, x->values[band]);
        tr_with_rows(b, whole, top_of(x, band + 1) * x->width);
    }
    return whole;
}

tr_value tr_bands_norm(tr_builder *b, const tr_bands *x, const char *name, uint32_t groups,
                       float epsilon) {
    if (x->channels % groups)
        tr_builder_fail(b, TARE_ERROR_FORMAT,
                        "its %" PRIu32 " channels do not fall into %" PRIu32 " groups", x->channels,
                        groups);
    tr_weight gains = tr_bind_weight(b, name, 1, x->channels);
    tr_weight biases = tr_bind_bias(b, name, x->channels);
    tr_value factors = 0;
    for (uint32_t band = 0; band < x->count; band++) {
        float share = (float)(top_of(x, band + 1) - top_of(x, band)) / (float)top_of(x, band + 1);
        factors = tr_group_norm(b, x->values[band], factors, (tr_grouping){groups, epsilon, share},
                                gains, biases);
    }
    return factors;
}

/* Gives the operation the bands under one of the result's, and says where in them that begins. */
static void choose_source(tr_op *op, const tr_bands *x, const tr_bands *y, uint32_t band) {
    tr_resampling resampling = op->convolution.resampling;
    uint32_t own = x->count > 1 ? band : 0, first = own - (own && resampling != TR_HALVED);
    for (uint32_t i = 0; i < TR_SOURCE_BANDS; i++)
        op->in[i] = first + i < TR_MIN(own + 2, x->count) ? x->values[first + i] : 0;
    int32_t top = (int32_t)top_of(y, band), source_top = first ? (int32_t)top_of(x, first) : 0;
    op->convolution.top = resampling == TR_HALVED    ? 2 * top - source_top
                          : resampling == TR_DOUBLED ? top - 1 - 2 * source_top
                                                     : top - 1 - source_top;
}

tr_bands tr_bands_convolve(tr_builder *b, const tr_bands *x, tr_band_layer layer) {
    tr_bands y = {
        tr_resampled(layer.resampling, x->width), tr_resampled(layer.resampling, x->height),
        tr_tensor_side(b, layer.name, 0, MAX_CHANNELS), layer.count ? layer.count : x->count,
        .grain = tr_resampled(layer.resampling, x->grain)};
    if (layer.plus && layer.plus->channels != y.channels)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "%s%s gives %" PRIu32 " channels; expected %" PRIu32,
                        b->naming->root, layer.name, y.channels, layer.plus->channels);
    tr_op op = {.in[TR_CONVOLVE_FACTORS] = layer.factors,
                .convolution = {x->width, 0, layer.resampling}};
    op.weights[0] = tr_bind_kernel(b, layer.name, ".weight", y.channels, x->channels * TR_TAPS);
    op.weights[1] = tr_bind_bias(b, layer.name, y.channels);

    tr_weight mixer = 0, bias = 0;
    if (layer.shortcut) {
        mixer = tr_bind_kernel(b, layer.shortcut_name, ".weight", y.channels, x->channels);
        bias = tr_bind_bias(b, layer.shortcut_name, y.channels);
        *layer.shortcut = y;
    }
    for (uint32_t band = 0; band < y.count; band++) {
        if (layer.shortcut)
            layer.shortcut->values[band] = tr_product(b, x->values[band], mixer, bias);
        choose_source(&op, x, &y, band);
        op.in[TR_CONVOLVE_PLUS] = layer.plus ? layer.plus->values[band] : 0;
        y.values[band] = tr_convolve(b, op, pixels_in(&y, band));
    }
    return y;
}
