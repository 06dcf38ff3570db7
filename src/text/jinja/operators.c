/* Arithmetic, and the joining and repeating of strings and lists. */
#include <math.h>

#include "text/jinja/builtins.h"

#define SMALLEST_WITH_ROOM 256 /* bytes; shorter results are simply copied */

/* A block whose middle is in use. A value that reaches either edge of the used part can grow there
 * without a copy, and no other value sees the change. That keeps `out = out + piece` linear. */
typedef struct room {
    char *start, *used_start, *used_end, *end;
} room;

static value with_bytes(value v, const char *start, size_t bytes, size_t unit, room *r) {
    v.data = start;
    v.size = (uint32_t)(bytes / unit);
    v.room = r;
    return v;
}

static value join_by_copy(jinja *j, value a, value b, size_t unit) {
    size_t left = a.size * unit, right = b.size * unit, bytes = left + right;
    size_t before = 0, after = 0;
    room *r = NULL;
    if (bytes >= SMALLEST_WITH_ROOM) {
        /* A little room at first, and double on the side that has run out. */
        const room *old = left >= right ? a.room : b.room;
        before = after = bytes / unit / 8 * unit;
        if (old)
            *(left >= right ? &after : &before) = bytes;
        r = JINJA_NEW(j, room, 1);
    }
    char *block = JINJA_NEW(j, char, before + bytes + after);
    if (!block)
        return NOTHING;
    char *start = block + before;
    memcpy(start, a.data, left);
    memcpy(start + left, b.data, right);
    if (r)
        *r = (room){block, start, start + bytes, start + bytes + after};
    return with_bytes(a, start, bytes, unit, r);
}

/* Joins two strings or two arrays, whose items have `unit` bytes. */
static value join(jinja *j, value a, value b, size_t unit) {
    size_t left = a.size * unit, right = b.size * unit;
    if (j->failed)
        return NOTHING;
    if (!left || !right)
        return left ? a : b;
    room *r = a.room;
    if (r && a.data + left == r->used_end && right <= (size_t)(r->end - r->used_end)) {
        spend_bytes(j, right);
        memcpy(r->used_end, b.data, right);
        r->used_end += right;
        return with_bytes(a, a.data, left + right, unit, r);
    }
    r = b.room;
    if (r && b.data == r->used_start && left <= (size_t)(r->used_start - r->start)) {
        spend_bytes(j, left);
        r->used_start -= left;
        memcpy(r->used_start, a.data, left);
        return with_bytes(a, r->used_start, left + right, unit, r);
    }
    return join_by_copy(j, a, b, unit);
}

static value join_strings(jinja *j, value a, value b, bool safe) {
    value joined = join(j, a, b, 1);
    joined.safe = safe;
    return joined;
}

static value repeat(jinja *j, value v, int64_t times) {
    if (v.kind == V_STRING) {
        size_t mark = j->text.size;
        tr_jinja_put_times(j, text_of(v), times);
        return make_markup(tr_jinja_take(j, mark), v.safe);
    }
    size_t count = (size_t)TR_MIN(tr_multiply(v.size, (uint64_t)TR_MAX(times, 0)), SIZE_MAX);
    value *items = JINJA_NEW(j, value, count);
    for (size_t i = 0; items && i < count; i++)
        items[i] = v.items[i % v.size];
    return make_sequence(v.kind, items, count);
}

static value overflow(jinja *j) {
    return FAIL(j, "integers past 64 bits are not supported");
}

static uint64_t magnitude(int64_t integer) {
    return integer < 0 ? 0 - (uint64_t)integer : (uint64_t)integer;
}

static value multiply(jinja *j, int64_t a, int64_t b) {
    return tr_multiply(magnitude(a), magnitude(b)) > INT64_MAX ? overflow(j) : make_integer(a * b);
}

static value power(jinja *j, int64_t base, int64_t exponent) {
    value result = make_integer(1);
    for (; exponent; exponent /= 2) {
        if (exponent % 2)
            result = multiply(j, result.integer, base);
        if (exponent > 1)
            base = multiply(j, base, base).integer;
    }
    return result;
}

static value operate_on_integers(jinja *j, operation op, int64_t a, int64_t b) {
    switch (op) {
    case ADD:
        return (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) ? overflow(j) : make_integer(a + b);
    case SUBTRACT:
        return (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) ? overflow(j) : make_integer(a - b);
    case MULTIPLY: return multiply(j, a, b);
    case POWER: return power(j, a, b);
    default: break;
    }
    if (b == -1)
        return op == MODULO ? make_integer(0) : multiply(j, a, b);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return make_integer(op == MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up);
}

static value operate_on_reals(jinja *j, operation op, double a, double b) {
    switch (op) {
    case ADD: return make_real(a + b);
    case SUBTRACT: return make_real(a - b);
    case MULTIPLY: return make_real(a * b);
    case DIVIDE: return make_real(a / b);
    case POWER:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            return FAIL(j, "a power has no finite, real result");
        return make_real(pow(a, b));
    default: break;
    }
    double remainder = fmod(a, b);
    bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == MODULO)
        return make_real(copysign(remainder + (rounded_up ? b : 0), b));
    return make_real(copysign(round((a - remainder) / b - rounded_up), a / b));
}

value tr_jinja_operate(jinja *j, operation op, value a, value b) {
    static const char *const symbols[] = {"+", "-", "~", "*", "/", "//", "%", "**"};
    if (op == CONCATENATE) {
        a = tr_jinja_str(j, a);
        return join_strings(j, a, tr_jinja_str(j, b), false);
    }
    if (is_number(a) && is_number(b)) {
        if (op >= DIVIDE && op <= MODULO && real_of(b) == 0)
            return FAIL(j, "division by zero");
        if (is_whole(a) && is_whole(b) && op != DIVIDE && (op != POWER || b.integer >= 0))
            return operate_on_integers(j, op, a.integer, b.integer);
        return operate_on_reals(j, op, real_of(a), real_of(b));
    }
    if (op == ADD && a.kind == V_STRING && b.kind == V_STRING) {
        if (!a.safe && !b.safe)
            return join_strings(j, a, b, false);
        a = tr_jinja_escape(j, a);
        return join_strings(j, a, tr_jinja_escape(j, b), true);
    }
    if (op == ADD && a.kind == b.kind && is_array(a))
        return join(j, a, b, sizeof(value));
    if (op == MULTIPLY && is_whole(b) && (a.kind == V_STRING || is_array(a)))
        return repeat(j, a, b.integer);
    if (op == MULTIPLY && is_whole(a) && (b.kind == V_STRING || is_array(b)))
        return repeat(j, b, a.integer);
    if (op == MODULO && a.kind == V_STRING)
        return tr_jinja_format_percent(j, a, b);
    if (a.kind == V_UNDEFINED || b.kind == V_UNDEFINED)
        return tr_jinja_mismatch(j, symbols[op], "two values", a.kind == V_UNDEFINED ? a : b);
    return FAIL(j, "cannot apply %s to %s and %s", symbols[op], tr_jinja_type_name(a),
                tr_jinja_type_name(b));
}
