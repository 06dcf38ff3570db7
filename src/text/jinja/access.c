/* Attributes, items and slices. `a.b` tries Python's attribute first, and `a['b']` the item. */
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

static value entry(jinja *j, const dict *d, value key) {
    const value *found = tr_jinja_lookup(j, d, key);
    return found ? *found : NOTHING;
}

static value or_undefined(value v, tr_text name) {
    return v.kind == V_ABSENT ? make_undefined(name) : v;
}

static value fail_on_undefined(jinja *j, value v) {
    return FAIL(j, "'%.*s' is undefined", TR_QUOTE(text_of(v)));
}

static value find_attribute(jinja *j, value v, tr_text name) {
    if (v.kind == V_UNDEFINED)
        return fail_on_undefined(j, v);
    const builtin *method = tr_jinja_find_method(v, name);
    if (method && !method->function)
        return make_undefined(name);
    if (method)
        return tr_jinja_bind(j, method, v);
    if (v.kind == V_NAMESPACE)
        return entry(j, v.dict, make_string(name));
    return v.kind == V_LOOP ? tr_jinja_loop_attribute(j, v.loop, name) : NOTHING;
}

value tr_jinja_own_attribute(jinja *j, value v, tr_text name) {
    return or_undefined(find_attribute(j, v, name), name);
}

value tr_jinja_attribute(jinja *j, value v, tr_text name) {
    value found = find_attribute(j, v, name);
    if (found.kind == V_ABSENT && v.kind == V_DICT)
        found = entry(j, v.dict, make_string(name));
    return or_undefined(found, name);
}

bool tr_jinja_check_namespace_key(jinja *j, value key) {
    if (key.kind == V_STRING && tr_text_starts_with(text_of(key), tr_text_of("_")))
        tr_jinja_fail(j, "a namespace cannot hold '%.*s', which starts with _; rename it",
                      TR_QUOTE(text_of(key)));
    return !j->failed;
}

static bool has_positions(value v) {
    return is_array(v) || v.kind == V_RANGE;
}

static value element(jinja *j, value v, int64_t index) {
    if (v.kind == V_STRING) {
        size_t at = tr_jinja_offset(j, text_of(v), index);
        return at == NOT_FOUND ? NOTHING
                               : make_markup(tr_jinja_character_at(text_of(v), at), v.safe);
    }
    if (index < 0)
        index += v.size;
    return index >= 0 && index < v.size ? item_at(v, (size_t)index) : NOTHING;
}

value tr_jinja_item(jinja *j, value v, value key) {
    value found = NOTHING;
    if (v.kind == V_UNDEFINED)
        return fail_on_undefined(j, v);
    if (v.kind == V_DICT && tr_jinja_is_hashable(j, key))
        found = entry(j, v.dict, key);
    else if (is_whole(key) && (has_positions(v) || v.kind == V_STRING))
        found = element(j, v, key.integer);
    if (key.kind != V_STRING)
        return or_undefined(found, tr_text_of("the item"));
    return found.kind == V_ABSENT ? tr_jinja_own_attribute(j, v, text_of(key)) : found;
}

static size_t string_bound(jinja *j, tr_text text, value bound, size_t fallback) {
    if (!is_given(bound))
        return fallback;
    size_t at = bound.integer ? tr_jinja_offset(j, text, bound.integer) : 0;
    return at != NOT_FOUND ? at : bound.integer < 0 ? 0 : text.size;
}

static int64_t sequence_bound(value bound, int64_t size, int64_t step, int64_t fallback) {
    if (!is_given(bound))
        return fallback;
    int64_t at = bound.integer < 0 ? bound.integer + size : bound.integer;
    return step < 0 ? TR_MAX(-1, TR_MIN(at, size - 1)) : TR_MAX(0, TR_MIN(at, size));
}

static value slice_sequence(jinja *j, value v, value start, value stop, int64_t step) {
    int64_t size = v.size;
    int64_t first = sequence_bound(start, size, step, step < 0 ? size - 1 : 0);
    int64_t end = sequence_bound(stop, size, step, step < 0 ? -1 : size);
    int64_t distance = step < 0 ? first - end : end - first;
    size_t count = distance > 0 ? (size_t)((distance - 1) / (step < 0 ? -step : step) + 1) : 0;
    if (v.kind == V_RANGE) {
        v.integer = item_at(v, (size_t)first).integer;
        v.step = (int64_t)((uint64_t)v.step * (uint64_t)step);
    } else if (step == 1 && count) {
        v.items += first;
    } else {
        value *items = JINJA_NEW(j, value, count);
        for (size_t i = 0; items && i < count; i++)
            items[i] = v.items[first + (int64_t)i * step];
        return make_sequence(v.kind, items, count);
    }
    v.size = (uint32_t)count;
    return v;
}

value tr_jinja_slice(jinja *j, value v, value start, value stop, value step) {
    if (!has_positions(v) && v.kind != V_STRING)
        return tr_jinja_mismatch(j, "a slice", "a list or string", v);
    const value bounds[] = {start, stop, step};
    for (size_t i = 0; i < TR_COUNT(bounds); i++)
        if (is_given(bounds[i]) && !is_whole(bounds[i]))
            return tr_jinja_mismatch(j, "a slice", "integers", bounds[i]);
    int64_t stride = is_given(step) ? TR_MAX(step.integer, -INT64_MAX) : 1;
    if (!stride)
        return FAIL(j, "a slice's step cannot be zero");
    if (v.kind != V_STRING)
        return slice_sequence(j, v, start, stop, stride);
    if (stride == 1) {
        tr_text text = text_of(v);
        size_t first = string_bound(j, text, start, 0),
               end = string_bound(j, text, stop, text.size);
        return with_text(v, cut(text, first, TR_MAX(first, end)));
    }
    value characters = slice_sequence(j, tr_jinja_iterate(j, v), start, stop, stride);
    size_t mark = j->text.size;
    for (size_t i = 0; i < characters.size; i++)
        tr_jinja_put(j, text_of(characters.items[i]));
    return make_markup(tr_jinja_take(j, mark), v.safe);
}
