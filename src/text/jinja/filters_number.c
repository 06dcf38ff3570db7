/* The filters that give numbers, and the reading of numbers from text. */
#include <math.h>

#include "base/number.h"
#include "text/jinja/builtins.h"

/* Drops the white space around a number and the underscores between its digits. */
static tr_text plain_digits(jinja *j, tr_text text) {
    text = tr_jinja_strip(j, text, NULL, BOTH_SIDES);
    if (!spend_bytes(j, 4 * text.size) || !memchr(text.data, '_', text.size))
        return text;
    size_t mark = j->text.size;
    for (size_t at = 0; at < text.size; at++)
        if (text.data[at] != '_' || !at || at + 1 == text.size ||
            digit_value(text.data[at - 1]) >= 36 || digit_value(text.data[at + 1]) >= 16)
            tr_jinja_put(j, cut(text, at, at + 1));
    return tr_jinja_take(j, mark);
}

static tr_text without_sign(tr_text text) {
    return cut_from(text, text.size && is_one_of(text.data[0], "+-"));
}

value tr_jinja_parse_integer(jinja *j, tr_text text, int64_t base) {
    text = plain_digits(j, text);
    tr_text digits = without_sign(text);
    int letter = digits.size > 2 && digits.data[0] == '0' ? digits.data[1] | 0x20 : 0;
    int marked = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (marked && (base == 0 || base == marked)) {
        base = marked;
        digits = cut_from(digits, 2);
    }
    base = base ? base : 10;
    if (!digits.size || base < 2 || base > 36)
        return NOTHING;
    for (size_t at = 0; at < digits.size; at++)
        if (digit_value(digits.data[at]) >= base)
            return NOTHING;
    value number = make_integer(0);
    for (size_t at = 0; at < digits.size && !j->failed; at++)
        number = tr_jinja_operate(j, text.data[0] == '-' ? SUBTRACT : ADD,
                                  tr_jinja_operate(j, MULTIPLY, number, make_integer(base)),
                                  make_integer(digit_value(digits.data[at])));
    return number;
}

static bool spells(tr_text text, const char *lowercase) {
    bool same = text.size == strlen(lowercase);
    for (size_t i = 0; same && i < text.size; i++)
        same = (text.data[i] | 0x20) == lowercase[i];
    return same;
}

value tr_jinja_parse_real(jinja *j, tr_text text) {
    text = plain_digits(j, text);
    tr_text word = without_sign(text);
    if (spells(word, "inf") || spells(word, "infinity"))
        return make_real(text.data[0] == '-' ? -INFINITY : INFINITY);
    if (spells(word, "nan"))
        return make_real(NAN);
    double real;
    return tr_parse_double(text, &real) ? make_real(real) : NOTHING;
}

static value to_real(jinja *j, const call *c) {
    if (c->self.kind == V_UNDEFINED)
        return tr_jinja_mismatch(j, c->name, "a value", c->self);
    if (c->self.kind == V_STRING)
        return tr_jinja_parse_real(j, text_of(c->self));
    return is_number(c->self) ? make_real(real_of(c->self)) : NOTHING;
}

static value filter_float(jinja *j, const call *c) {
    value real = to_real(j, c);
    return real.kind != V_ABSENT ? real : c->at[0].kind != V_ABSENT ? c->at[0] : make_real(0);
}

static value truncate_real(jinja *j, double real) {
    if (!(fabs(real) < 0x1p63))
        return FAIL(j, "integers past 64 bits are not supported");
    return make_integer((int64_t)real);
}

static value filter_int(jinja *j, const call *c) {
    if (is_whole(c->self))
        return make_integer(c->self.integer);
    if (c->self.kind == V_STRING && (is_whole(c->at[1]) || c->at[1].kind == V_ABSENT)) {
        value integer = tr_jinja_parse_integer(j, text_of(c->self), integer_or(j, c, 1, 10));
        if (integer.kind != V_ABSENT)
            return integer;
    }
    value real = to_real(j, c);
    if (real.kind != V_ABSENT && isfinite(real.real))
        return truncate_real(j, real.real);
    return c->at[0].kind != V_ABSENT ? c->at[0] : make_integer(0);
}

static value filter_abs(jinja *j, const call *c) {
    if (c->self.kind == V_REAL)
        return make_real(fabs(c->self.real));
    int64_t integer = tr_jinja_need_integer(j, c->name, c->self);
    return tr_jinja_operate(j, MULTIPLY, c->self, make_integer(integer < 0 ? -1 : 1));
}

/* Goes through the decimal digits, so that 2.675 rounds down as it does in Python. */
static value round_to_even(jinja *j, value number, int64_t decimals) {
    if (is_whole(number) && decimals >= 0)
        return make_integer(number.integer);
    if (decimals < 0) {
        double unit = pow(10, (double)-TR_MAX(decimals, -308));
        double rounded = nearbyint(real_of(number) / unit) * unit;
        return is_whole(number) ? truncate_real(j, rounded) : make_real(rounded);
    }
    size_t mark = j->text.size;
    tr_jinja_put_fixed(j, fabs(number.real), (int)TR_MIN(decimals, 100));
    return make_real(copysign(tr_jinja_parse_real(j, tr_jinja_take(j, mark)).real, number.real));
}

static value filter_round(jinja *j, const call *c) {
    int64_t decimals = integer_or(j, c, 0, 0);
    tr_text method = c->at[1].kind == V_ABSENT ? tr_text_of("common")
                                               : tr_jinja_need_string(j, c->name, c->at[1]);
    if (!is_number(c->self))
        return tr_jinja_mismatch(j, c->name, "a number", c->self);
    if (tr_text_is(method, "common"))
        return round_to_even(j, c->self, decimals);
    if (!tr_text_is(method, "ceil") && !tr_text_is(method, "floor"))
        return FAIL(j, "round's method must be common, ceil or floor");
    double scale = pow(10, (double)decimals), scaled = real_of(c->self) * scale;
    double whole = tr_text_is(method, "ceil") ? ceil(scaled) : floor(scaled);
    return make_real(whole == 0 ? 0 : whole / scale);
}

const builtin tr_jinja_number_filters[] = {
    {"int", filter_int, "default? base?", 0},
    {"float", filter_float, "default?", 0},
    {"abs", filter_abs, "", 0},
    {"round", filter_round, "precision? method?", 0},
    {0},
};
