/* The kernels in plain C: the reference for all others, and what any processor can run. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/half.h"

#define PARTIAL_SUMS 8 /* independent, so that a compiler may put them in one vector */

static float bounding_size(const float sixteen[16]) {
    float size = 0, sums[4];
    for (size_t i = 0; i < 16; i += 2)
        size = fmaxf(size, fabsf(sixteen[i] + sixteen[i + 1]) * TR_PAIR_SHARE);
    for (size_t i = 0; i < 4; i++)
        sums[i] = (fabsf(sixteen[i]) + fabsf(sixteen[i + 8])) +
                  (fabsf(sixteen[i + 4]) + fabsf(sixteen[i + 12]));
    return fmaxf(size, fmaxf(sums[0] + sums[1], sums[2] + sums[3]) * TR_EIGHT_SHARE);
}

static void quantise(tr_input_format format, const float *values, size_t count, void *out) {
    size_t span = format & TR_INPUT_BY_PART ? TR_PART : TR_BLOCK;
    for (size_t at = 0; at < count; at += span) {
        tr_input_block *block =
            (tr_input_block *)((char *)out + at / TR_BLOCK * tr_input_block_bytes(format));
        float largest = 0, poison = 0; /* an infinity or NaN must reach the result */
        for (size_t i = 0; i < span; i++) {
            largest = fmaxf(largest, fabsf(values[at + i]));
            poison += values[at + i] * 0;
            if (format & TR_INPUT_BOUNDED && i % 16 == 0)
                largest = fmaxf(largest, bounding_size(values + at + i));
        }
        bool usable = largest > 0x1p-100f && poison == 0;
        for (size_t i = at; i < at + span; i++) {
            block->codes[i % TR_BLOCK] = (int8_t)(usable ? rintf(values[i] * (127 / largest)) : 0);
            block->scales[i % TR_BLOCK / TR_PART] = largest / 127 + poison;
        }
    }
}

static float dot(const float *a, const float *b, size_t count) {
    float sums[PARTIAL_SUMS] = {0}, total = 0;
    size_t at = 0;
    for (; at + PARTIAL_SUMS <= count; at += PARTIAL_SUMS)
        for (size_t i = 0; i < PARTIAL_SUMS; i++)
            sums[i] += a[at + i] * b[at + i];
    for (; at < count; at++)
        total += a[at] * b[at];
    for (size_t i = 0; i < PARTIAL_SUMS; i++)
        total += sums[i];
    return total;
}

/* Gives `count` of a token's values, from the start of a block. */
static const float *read_input(const void *input, bool quantised, size_t first, size_t count,
                               float *buffer) {
    if (!quantised)
        return (const float *)input + first;
    size_t offset = first / TR_BLOCK * tr_input_block_bytes(TR_INPUT_BY_PART);
    const tr_input_block *block = (const tr_input_block *)((const char *)input + offset);
    for (size_t part = 0; part < count / TR_PART; part++)
        for (size_t i = part * TR_PART; i < (part + 1) * TR_PART; i++)
            buffer[i] = block->scales[part] * (float)block->codes[i];
    return buffer;
}

static void matmul(const tr_matmul_job *job) {
    enum { PANEL_ROWS = TR_PANEL_BYTES / sizeof(float[TR_BLOCK]) };
    const tr_type_info *type = tr_type_info_of(job->type);
    float(*panel)[TR_BLOCK] = job->panels;
    float buffer[TR_BLOCK] = {0};
    memset(job->out, 0, job->tokens * sizeof *job->out);

    for (size_t first_row = 0; first_row < job->rows; first_row += PANEL_ROWS) {
        size_t rows = TR_MIN(job->rows - first_row, PANEL_ROWS);
        for (size_t column = 0; column < job->columns; column += TR_BLOCK) {
            size_t count = TR_MIN(job->columns - column, TR_BLOCK);
            const uint8_t *weights = job->weights + tr_type_bytes(job->type, column);
            for (size_t row = 0; row < rows; row++)
                type->decode(weights + (first_row + row) * job->row_bytes, panel[row], count);
            for (size_t token = 0; token < job->tokens; token++) {
                const float *input =
                    read_input(job->inputs[token], type->block_weights > 1, column, count, buffer);
                for (size_t row = 0; row < rows; row++)
                    job->out[token][first_row + row] += dot(panel[row], input, count);
            }
        }
    }
}

static void swiglu(const float *gate, const float *up, size_t count, float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

static void to_half(const float *values, size_t count, uint16_t *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = tr_half_from_float(
            fabsf(values[i]) > TR_HALF_MAX ? copysignf(TR_HALF_MAX, values[i]) : values[i]);
}

static void expand(const tr_byte_matrix *m, uint16_t *halves) {
    for (size_t row = 0, at = 0; row < m->rows; row++) {
        for (size_t column = 0; column < m->columns; column++, at++) {
            uint16_t scale =
                m->scales[m->down ? row / TR_PART * m->columns + column : at / TR_PART];
            halves[at] = tr_half_from_float(tr_half_to_float(scale) * (float)m->codes[at]);
        }
    }
}

static void multiply_half(const tr_half_product *p) {
    enum { WIDTH = 16 };
    for (size_t row = 0; p->overwrite && row < p->rows; row++)
        memset(p->c + row * p->c_stride, 0, p->columns * sizeof(float));
    for (size_t k = 0; k < p->depth; k++) {
        for (size_t column = 0; column < p->columns; column += WIDTH) {
            float b[WIDTH];
            for (size_t i = 0; i < WIDTH; i++)
                b[i] = tr_half_to_float(p->b[k * p->b_stride + column + i]);
            for (size_t row = 0; row < p->rows; row++) {
                float a = p->a[row * p->a_stride + k], *c = p->c + row * p->c_stride + column;
                for (size_t i = 0; i < WIDTH; i++)
                    c[i] += a * b[i];
            }
        }
    }
}

static float exponentiate(float *scores, size_t count, float *largest) {
    float sum = 0;
    *largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        *largest = fmaxf(*largest, scores[i]);
    for (size_t i = 0; i < count; i++) {
        scores[i] = expf(scores[i] - *largest);
        sum += scores[i];
    }
    return sum;
}

static uint32_t read_lines(const uint8_t *data, size_t size) {
    uint32_t sum = 0;
    for (size_t at = 0; at < size; at += 64)
        sum += data[at];
    return sum;
}

void tr_kernels_add_portable(tr_kernels *kernels) {
    *kernels = (tr_kernels){.quantise = quantise,
                            .swiglu = swiglu,
                            .to_half = to_half,
                            .expand = expand,
                            .multiply_half = multiply_half,
                            .read = read_lines,
                            .exponentiate = exponentiate};
    for (uint32_t type = 0; type < TR_TYPE_COUNT; type++) {
        const tr_type_info *info = tr_type_info_of(type);
        if (!info || !info->decode)
            continue;
        kernels->matmul[type] = matmul;
        kernels->input_format[type] = info->block_weights == 1         ? TR_INPUT_FLOAT
                                      : info->block_weights == TR_PART ? TR_INPUT_BY_PART
                                                                       : TR_INPUT_BY_BLOCK;
    }
}
