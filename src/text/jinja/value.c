/* Makes values, and converts between their kinds. */
#include "text/jinja/value.h"

static value array_from_json(jinja *j, const tr_json *json) {
    value *items = JINJA_NEW(j, value, json->count);
    for (size_t i = 0; i < json->count && !j->failed; i++)
        items[i] = tr_jinja_from_json(j, &json->items[i]);
    return make_sequence(V_LIST, items, json->count);
}

static value object_from_json(jinja *j, const tr_json *json) {
    value object = tr_jinja_new_dict(j, json->count);
    for (size_t i = 0; i < json->count && !j->failed; i++) {
        value key = make_string(tr_json_text(&json->members[i].key));
        tr_jinja_store(j, object.dict, key, tr_jinja_from_json(j, &json->members[i].value));
    }
    return object;
}

value tr_jinja_from_json(jinja *j, const tr_json *json) {
    switch (json->kind) {
    case TR_JSON_NULL: return NONE;
    case TR_JSON_BOOL: return make_bool(json->boolean);
    case TR_JSON_INTEGER: return make_integer(json->integer);
    case TR_JSON_REAL: return make_real(json->real);
    case TR_JSON_STRING: return make_string(tr_json_text(json));
    default: break;
    }
    if (!tr_jinja_enter(j))
        return NOTHING;
    value v = json->kind == TR_JSON_ARRAY ? array_from_json(j, json) : object_from_json(j, json);
    leave(j);
    return v;
}

const char *tr_jinja_type_name(value v) {
    static const char *const names[] = {
        [V_ABSENT] = "nothing",      [V_UNDEFINED] = "Undefined", [V_NONE] = "None",
        [V_BOOL] = "bool",           [V_INTEGER] = "int",         [V_REAL] = "float",
        [V_STRING] = "str",          [V_LIST] = "list",           [V_TUPLE] = "tuple",
        [V_RANGE] = "range",         [V_KEYS] = "dict_keys",      [V_VALUES] = "dict_values",
        [V_ITEMS] = "dict_items",    [V_DICT] = "dict",           [V_GENERATOR] = "generator",
        [V_NAMESPACE] = "Namespace", [V_LOOP] = "LoopContext",    [V_MACRO] = "Macro",
        [V_BUILTIN] = "function"};
    return names[v.kind];
}

value tr_jinja_mismatch(jinja *j, const char *who, const char *expected, value found) {
    if (found.kind == V_UNDEFINED)
        return FAIL(j, "%s needs %s, but '%.*s' is undefined", who, expected,
                    TR_QUOTE(text_of(found)));
    return FAIL(j, "%s needs %s, but got %s", who, expected, tr_jinja_type_name(found));
}

int64_t tr_jinja_need_integer(jinja *j, const char *who, value v) {
    return (is_whole(v) ? v : tr_jinja_mismatch(j, who, "an integer", v)).integer;
}

tr_text tr_jinja_need_string(jinja *j, const char *who, value v) {
    return text_of(v.kind == V_STRING ? v : tr_jinja_mismatch(j, who, "a string", v));
}

bool tr_jinja_is_true(value v) {
    if (is_number(v))
        return real_of(v) != 0;
    if (v.kind == V_STRING)
        return !is_empty(text_of(v));
    if (v.kind == V_DICT)
        return v.dict->count != 0;
    return is_sequence(v) ? v.size != 0 : v.kind > V_NONE;
}

void tr_jinja_push(jinja *j, list_builder *list, value item) {
    value *items = tr_jinja_grow(j, list->items, &list->capacity, list->count + 1, sizeof item);
    if (items) {
        list->items = items;
        items[list->count++] = item;
    }
}

/* The items are worked out at once. What remains of Python's laziness is that a generator is always
 * true, has no length, and gives each item only once. */
value tr_jinja_generator(jinja *j, value sequence) {
    value *remaining = JINJA_NEW(j, value, 1);
    if (!remaining)
        return NOTHING;
    *remaining = sequence;
    return (value){.kind = V_GENERATOR, .remaining = remaining};
}

static value characters_of(jinja *j, tr_text text) {
    size_t count = tr_jinja_count_characters(j, text), at = 0;
    value *items = JINJA_NEW(j, value, count);
    for (size_t i = 0; items && i < count; i++) {
        items[i] = make_string(tr_jinja_character_at(text, at));
        at += items[i].size;
    }
    return make_sequence(V_LIST, items, count);
}

value tr_jinja_iterate(jinja *j, value v) {
    value sequence = make_sequence(V_LIST, NULL, 0);
    if (is_sequence(v)) {
        sequence = v;
    } else if (v.kind == V_DICT) {
        sequence = view_of(v, V_KEYS);
    } else if (v.kind == V_STRING) {
        sequence = characters_of(j, text_of(v));
    } else if (v.kind == V_GENERATOR) {
        sequence = *v.remaining;
        v.remaining->size = 0;
    } else if (v.kind != V_UNDEFINED) {
        tr_jinja_mismatch(j, "iteration", "a list, dict or string", v);
    }
    return sequence;
}

value tr_jinja_to_list(jinja *j, value v) {
    value sequence = tr_jinja_iterate(j, v);
    if (is_array(sequence))
        return make_sequence(V_LIST, sequence.items, sequence.size);
    value *items = JINJA_NEW(j, value, sequence.size);
    for (size_t i = 0; items && i < sequence.size; i++)
        items[i] = item_at(sequence, i);
    return make_sequence(V_LIST, items, sequence.size);
}

size_t tr_jinja_length(jinja *j, value v) {
    if (v.kind == V_STRING)
        return tr_jinja_count_characters(j, text_of(v));
    if (v.kind == V_DICT)
        return v.dict->count;
    if (is_sequence(v))
        return v.size;
    if (v.kind != V_UNDEFINED)
        tr_jinja_mismatch(j, "length", "a list, dict or string", v);
    return 0;
}
