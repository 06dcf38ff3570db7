#include "reference.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"

/* Deviations, relative to the number that is rounded. Each is half a unit in the last place, which
 * also covers a device that rounds toward zero. */
#define FLOAT_ERROR 0x1p-24
#define HALF_ERROR 0x1p-11
#define FUNCTION_ERROR 0x1p-21 /* Vulkan allows exp, division and roots two or three units */

#define SMALLEST_HALF 0x1p-24
#define SCALED_VALUES 32 /* that share the scale of their 8-bit codes */

/* Of SiLU and of both GELUs: anywhere, and far below zero. */
#define STEEPEST_SLOPE 1.13
#define FLAT_SLOPE 0.003
#define FLAT_BELOW (-8)

typedef void row_fn(reference *r, const tr_op *op, size_t row, estimate *out);

/* ---- Arithmetic ---- */

static double square(double x) {
    return x * x;
}

static estimate rounded(estimate x, double relative_error) {
    return (estimate){x.value, x.variance + square(x.value * relative_error)};
}

static estimate exactly(double value) {
    return (estimate){value, 0};
}

static estimate plus(estimate a, estimate b) {
    return rounded((estimate){a.value + b.value, a.variance + b.variance}, FLOAT_ERROR);
}

static estimate negated(estimate x) {
    return (estimate){-x.value, x.variance};
}

static estimate times(estimate a, estimate b) {
    double variance =
        square(a.value) * b.variance + square(b.value) * a.variance + a.variance * b.variance;
    return rounded((estimate){a.value * b.value, variance}, FLOAT_ERROR);
}

/* A sum in any order. No partial sum is larger than the terms' sizes together. */
typedef struct sum {
    double value, variance, size, terms;
} sum;

static void add_term(sum *s, estimate term) {
    *s = (sum){s->value + term.value, s->variance + term.variance, s->size + fabs(term.value),
               s->terms + 1};
}

static estimate total_of(sum s) {
    return (estimate){s.value, s.variance + s.terms * square(s.size * FLOAT_ERROR)};
}

static estimate mean_of(sum s) {
    return times(total_of(s), rounded(exactly(1 / s.terms), FUNCTION_ERROR));
}

static estimate inverse_root(estimate x) {
    double root = 1 / sqrt(x.value);
    return rounded((estimate){root, square(root / x.value / 2) * x.variance}, FUNCTION_ERROR);
}

/* The error of exp grows with its argument. */
static estimate exponential(estimate x) {
    double value = exp(x.value);
    return rounded((estimate){value, square(value) * x.variance},
                   FUNCTION_ERROR * (1 + fabs(x.value)));
}

/* x times a factor from 0 to 1 that depends on it, as each activation is. */
static estimate faded(estimate x, double factor) {
    bool is_flat = x.value + ALLOWED_DEVIATIONS * sqrt(x.variance) < FLAT_BELOW;
    double slope = is_flat ? FLAT_SLOPE : STEEPEST_SLOPE;
    return (estimate){x.value * factor,
                      square(slope) * x.variance + square(x.value * FUNCTION_ERROR)};
}

static estimate activated(estimate x, tr_activation activation) {
    double v = x.value;
    switch (activation) {
    case TR_GELU: return faded(x, (1 + erf(v / sqrt(2))) / 2);
    case TR_GELU_TANH:
        return faded(x, (1 + tanh(sqrt(2 / acos(-1)) * (v + 0.044715 * v * v * v))) / 2);
    default: return x;
    }
}

/* What the largest code must stand for, if sums of some codes among sixteen have to fit 16 bits. */
static double bounded_size(const estimate *sixteen) {
    double size = 0, eights[2] = {0, 0};
    for (size_t i = 0; i < 16; i += 2) {
        size = fmax(size, fabs(sixteen[i].value + sixteen[i + 1].value));
        eights[i / 2 % 2] += fabs(sixteen[i].value) + fabs(sixteen[i + 1].value);
    }
    return fmax(size, fmax(eights[0], eights[1]) * 127 / 251);
}

/* Rounding to a step errs evenly within half of it, and leaves a zero alone. */
static void round_to_bytes(estimate *x, size_t count, size_t span, bool is_bounded) {
    for (size_t first = 0; first < count; first += span) {
        double largest = 0;
        for (size_t i = first; i < first + span; i++)
            largest = fmax(largest, fabs(x[i].value));
        for (size_t i = first; is_bounded && i < first + span; i += 16)
            largest = fmax(largest, bounded_size(x + i));
        for (size_t i = first; i < first + span; i++)
            x[i].variance += x[i].value != 0 ? square(largest / 127) / 12 : 0;
    }
}

/* ---- Weights and values ---- */

void *must_have(void *memory) {
    if (!memory) {
        fputs("backend_suite: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

static estimate *new_estimates(size_t count) {
    return must_have(calloc(count, sizeof(estimate)));
}

static void *allocate(const reference *r, size_t count, size_t size) {
    tare_error err;
    return must_have(tr_alloc(r->arena, count, size, &err));
}

static void decode(reference *r, tr_weight weight) {
    const tr_weight_info *w = &r->program->weights[weight];
    const uint8_t *data = r->files[w->file] + w->offset;
    const tr_type_info *type = tr_type_info_of(w->type);
    size_t count = (size_t)w->rows * w->columns;
    float *out = r->weights[weight] = allocate(r, count, sizeof *out);
    if (!w->column_stride)
        type->decode(data, out, count);
    for (size_t i = 0; w->column_stride && i < count; i++) {
        size_t item = i % w->columns * w->column_stride + i / w->columns;
        type->decode(data + item * type->block_bytes, out + i, 1);
    }
}

static const float *weights_of(const reference *r, tr_weight weight, size_t row) {
    return r->weights[weight] + row * r->program->weights[weight].columns;
}

static size_t width_of(const reference *r, tr_value value) {
    return r->program->values[value].width;
}

static estimate *row_of(const reference *r, tr_value value, size_t row) {
    return r->values[value] + row * width_of(r, value);
}

static const tr_row *description_of(const reference *r, const tr_op *op, size_t row) {
    return (const tr_row *)r->inputs[op->in[0]] + row;
}

static void add_weights(const reference *r, tr_weight weight, size_t row, estimate factor,
                        estimate *out) {
    const float *weights = weights_of(r, weight, row);
    for (size_t i = 0; i < r->program->weights[weight].columns; i++)
        out[i] = plus(out[i], times(factor, exactly(weights[i])));
}

/* ---- Products ---- */

/* A kernel may take a block's codes and their zero apart, so floats round as if each weight were
 * its block's largest. */
static estimate dot(const float *weights, const estimate *x, size_t count, size_t block,
                    double weight_error) {
    sum s = {.terms = (double)count};
    for (size_t first = 0; first < count; first += block) {
        double largest = 0, input_size = 0;
        for (size_t i = first; i < first + block; i++) {
            double weight = weights[i];
            s.value += weight * x[i].value;
            s.variance += square(weight) * (x[i].variance + square(x[i].value * weight_error));
            largest = TR_MAX(largest, fabs(weight));
            input_size += fabs(x[i].value);
        }
        s.size += largest * input_size;
    }
    return total_of(s);
}

static void multiply(const reference *r, tr_weight weight, const estimate *input, estimate *out) {
    const tr_weight_info *w = &r->program->weights[weight];
    const arithmetic *a = &r->arithmetic;
    size_t block = tr_type_info_of(w->type)->block_weights;
    double half_error = block > 1 && a->rounds_to_halves ? HALF_ERROR : 0;
    estimate *x = new_estimates(w->columns);
    for (size_t i = 0; i < w->columns; i++)
        x[i] = rounded(input[i], half_error);
    if (block > 1 && a->rounds_to_bytes)
        round_to_bytes(x, w->columns, a->scales_by_block ? block : SCALED_VALUES,
                       a->bounded_types >> w->type & 1);
    for (size_t row = 0; row < w->rows; row++)
        out[row] = dot(weights_of(r, weight, row), x, w->columns, block, half_error);
    free(x);
}

static void linear(reference *r, const tr_op *op, size_t row, estimate *out) {
    multiply(r, op->weights[0], row_of(r, op->in[0], row), out);
    if (op->weights[1])
        add_weights(r, op->weights[1], 0, exactly(1), out);
    for (size_t i = 0; i < width_of(r, op->out); i++)
        out[i] = activated(out[i], op->activation);
}

static void swiglu(const reference *r, tr_weight gate, tr_weight up, const estimate *x,
                   estimate *out) {
    size_t width = r->program->weights[gate].rows;
    estimate *ups = new_estimates(width);
    multiply(r, gate, x, out);
    multiply(r, up, x, ups);
    for (size_t i = 0; i < width; i++) {
        estimate open = faded(out[i], 1 / (1 + exp(-out[i].value)));
        out[i] = times(open, ups[i]);
        /* The two share the rounding of their input, so their errors may point the same way. */
        out[i].variance += 2 * fabs(out[i].value) * sqrt(open.variance * ups[i].variance);
    }
    free(ups);
}

static void gated(reference *r, const tr_op *op, size_t row, estimate *out) {
    swiglu(r, op->weights[0], op->weights[1], row_of(r, op->in[0], row), out);
}

/* Of equal scores, the first wins. With a NaN any experts will do, and their weights are NaN. */
static void route(reference *r, const tr_op *op, size_t row, estimate *out) {
    const estimate *scores = row_of(r, op->in[0], row);
    size_t count = op->experts.count, chosen = 0;
    double largest = -INFINITY;
    bool has_nan = false;
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, scores[i].value);
        has_nan |= isnan(scores[i].value);
    }
    for (size_t i = 0; has_nan && i < width_of(r, op->out); i++)
        out[i] = exactly(NAN);

    sum all = {0};
    for (size_t i = 0; !has_nan && i < count; i++) {
        size_t rank = 0;
        for (size_t k = 0; k < count; k++)
            rank += k < i ? scores[k].value >= scores[i].value : scores[k].value > scores[i].value;
        estimate share = exponential(plus(scores[i], exactly(-largest)));
        if (rank < op->experts.used || !op->experts.normalise)
            add_term(&all, share);
        if (rank < op->experts.used) {
            out[2 * chosen] = exactly((double)i);
            out[2 * chosen++ + 1] = share;
        }
    }
    /* Equal terms all round the same way, so this sum gets its worst case. */
    estimate root =
        inverse_root(rounded(total_of(all), all.terms * FLOAT_ERROR / ALLOWED_DEVIATIONS));
    for (size_t k = 0; k < chosen; k++)
        out[2 * k + 1] = times(out[2 * k + 1], times(root, root));
}

static void experts(reference *r, const tr_op *op, size_t row, estimate *out) {
    size_t width = width_of(r, op->out);
    estimate *hidden = new_estimates(r->program->weights[op->weights[0]].rows);
    estimate *part = new_estimates(width);
    for (size_t k = 0; k < op->experts.used; k++) {
        const estimate *choice = row_of(r, op->in[1], row) + 2 * k;
        tr_weight expert = isnan(choice[0].value) ? 0 : (tr_weight)choice[0].value;
        swiglu(r, op->weights[0] + expert, op->weights[1] + expert, row_of(r, op->in[0], row),
               hidden);
        multiply(r, op->weights[2] + expert, hidden, part);
        for (size_t i = 0; i < width; i++)
            out[i] = plus(out[i], times(choice[1], part[i]));
    }
    free(part);
    free(hidden);
}

/* ---- Small operations ---- */

static void copy(const reference *r, const tr_op *op, const estimate *from, estimate *out) {
    memcpy(out, from, width_of(r, op->out) * sizeof *out);
}

static void embed(reference *r, const tr_op *op, size_t row, estimate *out) {
    int32_t token = description_of(r, op, row)->token;
    if (token < 0) {
        copy(r, op, row_of(r, op->in[1], row), out);
        return;
    }
    /* A weight is a difference of products, each up to the size of the largest in its block. */
    size_t block = tr_type_info_of(r->program->weights[op->weights[0]].type)->block_weights;
    const float *weights = weights_of(r, op->weights[0], (size_t)token);
    for (size_t first = 0; first < width_of(r, op->out); first += block) {
        double largest = 0;
        for (size_t i = first; block > 1 && i < first + block; i++)
            largest = fmax(largest, fabsf(weights[i]));
        for (size_t i = first; i < first + block; i++)
            out[i] = (estimate){weights[i], square(2 * largest * FLOAT_ERROR)};
    }
}

static void pick(reference *r, const tr_op *op, size_t row, estimate *out) {
    int32_t picked = ((const int32_t *)r->inputs[op->in[0]])[row];
    copy(r, op, row_of(r, op->in[1], (size_t)picked), out);
}

static void join(reference *r, const tr_op *op, size_t row, estimate *out) {
    copy(r, op, r->values[op->in[0]] + row * width_of(r, op->out), out);
}

static void add(reference *r, const tr_op *op, size_t row, estimate *out) {
    for (size_t i = 0; i < width_of(r, op->out); i++)
        out[i] = plus(row_of(r, op->in[0], row)[i], row_of(r, op->in[1], row)[i]);
}

static void inject(reference *r, const tr_op *op, size_t row, estimate *out) {
    size_t width = width_of(r, op->out);
    copy(r, op, row_of(r, op->in[1], row), out);
    for (size_t i = 0; description_of(r, op, row)->token == TR_ROW_DEEP && i < width; i++)
        out[i] = plus(out[i], row_of(r, op->in[2], row)[op->part * width + i]);
}

static void normalise(const reference *r, const tr_op *op, estimate *x) {
    size_t size = r->program->weights[op->weights[0]].columns;
    sum squares = {0};
    for (size_t i = 0; i < size; i++)
        add_term(&squares, times(x[i], x[i]));
    estimate scale = inverse_root(plus(mean_of(squares), exactly(op->epsilon)));
    const float *gains = weights_of(r, op->weights[0], 0);
    for (size_t i = 0; i < size; i++)
        x[i] = times(times(x[i], scale), rounded(exactly(gains[i]), FLOAT_ERROR));
}

static void rms_norm(reference *r, const tr_op *op, size_t row, estimate *out) {
    size_t size = r->program->weights[op->weights[0]].columns;
    copy(r, op, row_of(r, op->in[0], row), out);
    for (size_t at = 0; at < width_of(r, op->out); at += size)
        normalise(r, op, out + at);
}

static void layer_norm(reference *r, const tr_op *op, size_t row, estimate *out) {
    const estimate *x = row_of(r, op->in[0], row);
    sum all = {0};
    for (size_t i = 0; i < width_of(r, op->out); i++)
        add_term(&all, x[i]);
    for (size_t i = 0; i < width_of(r, op->out); i++)
        out[i] = plus(x[i], negated(mean_of(all)));
    normalise(r, op, out);
    if (op->weights[1])
        add_weights(r, op->weights[1], 0, exactly(1), out);
}

static void interpolate(reference *r, const tr_op *op, size_t row, estimate *out) {
    const estimate *place = row_of(r, op->in[0], row);
    for (size_t y = 0; y < op->grid_side; y++) {
        for (size_t x = 0; x < op->grid_side; x++) {
            double down = 1 - fabs(place[0].value - (double)y);
            double across = 1 - fabs(place[1].value - (double)x);
            if (down >= 0 && across >= 0)
                add_weights(r, op->weights[0], y * op->grid_side + x,
                            (estimate){down * across, 3 * square(FLOAT_ERROR)}, out);
        }
    }
}

/* As in transformers, the angle itself is a product of floats, however large. */
static void angles(reference *r, const tr_op *op, size_t row, estimate *out) {
    const float *frequencies = r->program->constants + op->angles.frequencies;
    const int32_t *position = description_of(r, op, row)->position;
    estimate magnitude = exactly(op->angles.magnitude);
    for (size_t i = 0, pairs = width_of(r, op->out) / 2; i < pairs; i++) {
        float angle = (float)position[(size_t)frequencies[pairs + i]] * frequencies[i];
        out[i] = times((estimate){cos((double)angle), square(FUNCTION_ERROR)}, magnitude);
        out[pairs + i] = times((estimate){sin((double)angle), square(FUNCTION_ERROR)}, magnitude);
    }
}

static void rotary(reference *r, const tr_op *op, size_t row, estimate *out) {
    size_t pairs = width_of(r, op->in[1]) / 2;
    const estimate *cosines = row_of(r, op->in[1], row), *sines = cosines + pairs;
    copy(r, op, row_of(r, op->in[0], row), out);
    for (size_t head = 0; head < width_of(r, op->out); head += op->rotary.head_size) {
        for (size_t i = 0; i < pairs; i++) {
            estimate *first = out + head + (op->rotary.adjacent ? 2 * i : i);
            estimate *second = first + (op->rotary.adjacent ? 1 : pairs);
            estimate a = *first, b = *second;
            *first = plus(times(a, cosines[i]), negated(times(b, sines[i])));
            *second = plus(times(b, cosines[i]), times(a, sines[i]));
        }
    }
}

/* ---- The cache ---- */

static estimate *slot_of(const reference *r, const tr_op *op, tr_handle cache, size_t slot) {
    size_t index = 0;
    while (r->caches[index].handle != cache)
        index++;
    return r->caches[index].layers[op->layer] + slot * reference_slot_size(&op->cache);
}

/* What is too large for a 16-bit float becomes the largest. Codes may be widened to those too. */
static void remember(const estimate *x, size_t count, tr_type type, estimate *out) {
    for (size_t i = 0; i < count; i++) {
        double value =
            fabs(x[i].value) > TR_HALF_MAX ? copysign(TR_HALF_MAX, x[i].value) : x[i].value;
        out[i] = rounded((estimate){value, x[i].variance + square(SMALLEST_HALF)}, HALF_ERROR);
    }
    if (type == TR_Q8_0)
        round_to_bytes(out, count, SCALED_VALUES, false);
}

static void store(reference *r, const tr_op *op, size_t row, estimate *no_result) {
    const tr_row *described = description_of(r, op, row);
    estimate *slot = slot_of(r, op, described->cache, (size_t)described->slot);
    size_t width = width_of(r, op->in[1]);
    (void)no_result;
    remember(row_of(r, op->in[1], row), width, op->cache.types.keys, slot);
    remember(row_of(r, op->in[2], row), width, op->cache.types.values, slot + width);
}

/* `keys` and `values` are one head's, in the first slot. */
static void attend(const tr_cache_layer *layer, const estimate *query, const estimate *keys,
                   const estimate *values, size_t seen, estimate *out) {
    size_t size = layer->head_size, stride = reference_slot_size(layer);
    estimate *shares = new_estimates(seen);
    estimate scale = inverse_root(exactly((double)size));
    double largest = -INFINITY, total = 0;
    for (size_t slot = 0; slot < seen; slot++) {
        sum score = {0};
        for (size_t i = 0; i < size; i++)
            add_term(&score, times(query[i], keys[slot * stride + i]));
        shares[slot] = times(total_of(score), scale);
        largest = fmax(largest, shares[slot].value);
    }
    for (size_t slot = 0; slot < seen; slot++) {
        shares[slot] = exponential(plus(shares[slot], exactly(-largest)));
        total += shares[slot].value;
    }

    /* An error in a share moves the mean toward that slot's value. */
    for (size_t i = 0; i < size; i++) {
        sum mean = {0};
        for (size_t slot = 0; slot < seen; slot++)
            add_term(&mean, times(exactly(shares[slot].value / total), values[slot * stride + i]));
        for (size_t slot = 0; slot < seen; slot++)
            mean.variance += square((values[slot * stride + i].value - mean.value) / total) *
                             shares[slot].variance;
        out[i] = rounded(total_of(mean), FUNCTION_ERROR);
    }
    free(shares);
}

static void attention(reference *r, const tr_op *op, size_t row, estimate *out) {
    const tr_row *described = description_of(r, op, row);
    size_t size = op->cache.head_size, heads = width_of(r, op->out) / size;
    for (size_t head = 0; head < heads; head++) {
        size_t key_head = head / (heads / op->cache.heads);
        const estimate *keys = slot_of(r, op, described->cache, 0) + key_head * size;
        attend(&op->cache, row_of(r, op->in[1], row) + head * size, keys,
               keys + op->cache.heads * size, (size_t)described->seen, out + head * size);
    }
}

/* ---- Running ---- */

void reference_open(reference *r) {
    const tr_program *p = r->program;
    r->weights = allocate(r, p->weight_count, sizeof(float *));
    r->inputs = allocate(r, p->value_count, sizeof(void *));
    r->values = allocate(r, p->value_count, sizeof(estimate *));
    for (tr_weight weight = 1; weight < p->weight_count; weight++)
        decode(r, weight);
    for (tr_value value = 0; value < p->value_count; value++) {
        size_t items = value ? tr_value_rows(p, value) * width_of(r, value) : 0;
        bool is_given = p->values[value].is_input;
        for (size_t i = 0; i < p->op_count; i++)
            is_given |= p->ops[i].kind == TR_OP_RECEIVE && p->ops[i].out == value;
        r->values[value] = allocate(r, items, sizeof(estimate));
        r->inputs[value] = is_given ? allocate(r, items, sizeof(float)) : NULL;
    }
}

static void read_input(reference *r, tr_value value, tr_extent extent) {
    const float *items = r->inputs[value];
    for (size_t i = 0; i < tr_extent_bytes(r->program, extent, value) / sizeof *items; i++)
        r->values[value][i] = exactly(items[i]);
}

void reference_run(reference *r, size_t first_op, size_t end_op, tr_extent extent) {
    static row_fn *const operations[TR_OP_KIND_COUNT] = {
        [TR_OP_EMBED] = embed,
        [TR_OP_PICK] = pick,
        [TR_OP_RMS_NORM] = rms_norm,
        [TR_OP_ADD] = add,
        [TR_OP_LINEAR] = linear,
        [TR_OP_GATED] = gated,
        [TR_OP_ANGLES] = angles,
        [TR_OP_ROTARY] = rotary,
        [TR_OP_STORE] = store,
        [TR_OP_ATTENTION] = attention,
        [TR_OP_ROUTE] = route,
        [TR_OP_EXPERTS] = experts,
        [TR_OP_LAYER_NORM] = layer_norm,
        [TR_OP_INTERPOLATE] = interpolate,
        [TR_OP_JOIN] = join,
        [TR_OP_INJECT] = inject,
    };
    const tr_program *program = r->program;
    for (tr_value value = 1; value < program->value_count; value++)
        if (r->inputs[value])
            read_input(r, value, extent);

    for (const tr_op *op = program->ops + first_op; op < program->ops + end_op; op++) {
        if (op->kind == TR_OP_SEND || op->kind == TR_OP_RECEIVE)
            continue;
        for (size_t row = 0; row < tr_extent_rows(program, extent, tr_op_subject(op)); row++) {
            estimate *out = row_of(r, op->out, row);
            memset(out, 0, width_of(r, op->out) * sizeof *out);
            operations[op->kind](r, op, row, out);
        }
    }
}
