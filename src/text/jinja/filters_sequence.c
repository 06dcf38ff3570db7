/* The filters that take a sequence or a dict. */
#include "text/jinja/builtins.h"

/* Follows a path such as "function.name" or "calls.0", if one is given. */
static value follow(jinja *j, value v, value path, value fallback) {
    if (!is_given(path))
        return v;
    for (bool more = true; more && tr_jinja_spend(j, 1);) {
        value key = path;
        span dot;
        more =
            path.kind == V_STRING && tr_jinja_find(j, text_of(path), tr_text_of("."), LEFT, &dot);
        if (more) {
            key.size = (uint32_t)dot.start;
            path = make_string(cut_from(text_of(path), dot.end));
        }
        if (key.kind == V_STRING && key.size && is_ascii_digit(key.data[0])) {
            value index = tr_jinja_parse_integer(j, text_of(key), 10);
            key = index.kind == V_INTEGER ? index : key;
        }
        v = tr_jinja_item(j, v, key);
        if (v.kind == V_UNDEFINED && is_given(fallback))
            v = fallback;
    }
    return v;
}

static value key_of(jinja *j, value item, value path, value case_sensitive) {
    value key = follow(j, item, path, NOTHING);
    if (key.kind != V_STRING || tr_jinja_is_true(case_sensitive))
        return key;
    return tr_jinja_call_method(j, "lower", key, NULL, 0);
}

static value filter_length(jinja *j, const call *c) {
    return make_integer((int64_t)tr_jinja_length(j, c->self));
}

static value filter_list(jinja *j, const call *c) {
    return tr_jinja_to_list(j, c->self);
}

static value filter_end(jinja *j, const call *c) {
    value v = c->self;
    if (v.kind == V_STRING)
        return tr_jinja_item(j, make_markup(text_of(v), v.safe && c->variant == RIGHT),
                             make_integer(c->variant == LEFT ? 0 : -1));
    if (v.kind == V_GENERATOR && c->variant == RIGHT)
        return tr_jinja_mismatch(j, c->name, "a list", v);
    value items = v.kind == V_GENERATOR ? tr_jinja_to_list(j, v) : tr_jinja_iterate(j, v);
    if (!items.size)
        return make_undefined(tr_text_of("the item of an empty sequence"));
    if (v.kind == V_GENERATOR)
        *v.remaining = make_sequence(V_LIST, items.items + 1, items.size - 1);
    return item_at(items, c->variant == LEFT ? 0 : items.size - 1);
}

static value filter_reverse(jinja *j, const call *c) {
    value forward = c->self.kind == V_STRING ? c->self : tr_jinja_to_list(j, c->self);
    value backward = tr_jinja_slice(j, forward, NONE, NONE, make_integer(-1));
    if (c->self.kind == V_STRING || c->self.kind == V_GENERATOR)
        return backward;
    return tr_jinja_generator(j, backward);
}

static value filter_items(jinja *j, const call *c) {
    if (c->self.kind == V_UNDEFINED)
        return tr_jinja_generator(j, make_sequence(V_LIST, NULL, 0));
    if (c->self.kind != V_DICT)
        return tr_jinja_mismatch(j, c->name, "a dict", c->self);
    return tr_jinja_generator(j, view_of(c->self, V_ITEMS));
}

static value filter_join(jinja *j, const call *c) {
    value items = tr_jinja_iterate(j, c->self), separator = tr_jinja_str(j, c->at[0]);
    size_t mark = j->text.size;
    for (size_t i = 0; i < items.size && tr_jinja_spend(j, 1); i++) {
        if (i)
            tr_jinja_put(j, text_of(separator));
        tr_jinja_put_str(j, follow(j, item_at(items, i), c->at[1], NOTHING));
    }
    return take_string(j, mark);
}

static value filter_sum(jinja *j, const call *c) {
    value items = tr_jinja_iterate(j, c->self);
    value total = c->at[1].kind == V_ABSENT ? make_integer(0) : c->at[1];
    if (total.kind == V_STRING)
        return FAIL(j, "sum cannot add strings; use join");
    for (size_t i = 0; i < items.size && tr_jinja_spend(j, 1); i++)
        total = tr_jinja_operate(j, ADD, total, follow(j, item_at(items, i), c->at[0], NOTHING));
    return total;
}

static value filter_extreme(jinja *j, const call *c) {
    value items = tr_jinja_iterate(j, c->self), best_key = NOTHING;
    value best = make_undefined(tr_text_of("the item of an empty sequence"));
    for (size_t i = 0; i < items.size && !j->failed; i++) {
        value key = key_of(j, item_at(items, i), c->at[1], c->at[0]);
        if (!i || tr_jinja_holds(j, c->variant, key, best_key)) {
            best = item_at(items, i);
            best_key = key;
        }
    }
    return best;
}

static value filter_unique(jinja *j, const call *c) {
    value items = tr_jinja_iterate(j, c->self), seen = tr_jinja_new_dict(j, 0);
    for (size_t i = 0; i < items.size && !j->failed; i++) {
        value key = key_of(j, item_at(items, i), c->at[1], c->at[0]);
        if (!tr_jinja_lookup(j, seen.dict, key))
            tr_jinja_store(j, seen.dict, key, item_at(items, i));
    }
    return j->failed ? NOTHING : tr_jinja_generator(j, view_of(seen, V_VALUES));
}

/* Each key is a list, with an item for each of the paths, which commas separate. */
static value filter_sort(jinja *j, const call *c) {
    value items = tr_jinja_iterate(j, c->self), comma = make_string(tr_text_of(","));
    value paths = c->at[2].kind == V_STRING ? tr_jinja_call_method(j, "split", c->at[2], &comma, 1)
                                            : make_sequence(V_LIST, &c->at[2], 1);
    value *keys = JINJA_NEW(j, value, items.size);
    for (size_t i = 0; i < items.size && !j->failed; i++) {
        value *parts = JINJA_NEW(j, value, paths.size);
        for (size_t k = 0; parts && k < paths.size; k++)
            parts[k] = key_of(j, item_at(items, i), paths.items[k], c->at[1]);
        keys[i] = make_sequence(V_LIST, parts, paths.size);
    }
    return tr_jinja_sort(j, items, make_sequence(V_LIST, keys, items.size),
                         tr_jinja_is_true(c->at[0]));
}

static value filter_dictsort(jinja *j, const call *c) {
    if (c->self.kind != V_DICT)
        return tr_jinja_mismatch(j, c->name, "a dict", c->self);
    tr_text by =
        c->at[1].kind == V_ABSENT ? tr_text_of("key") : tr_jinja_need_string(j, c->name, c->at[1]);
    if (!tr_text_is(by, "key") && !tr_text_is(by, "value"))
        return FAIL(j, "dictsort sorts by key or by value");
    value pairs = view_of(c->self, V_ITEMS), position = make_integer(tr_text_is(by, "value"));
    value *keys = JINJA_NEW(j, value, pairs.size);
    for (size_t i = 0; i < pairs.size && !j->failed; i++)
        keys[i] = key_of(j, item_at(pairs, i), position, c->at[0]);
    return tr_jinja_sort(j, pairs, make_sequence(V_LIST, keys, pairs.size),
                         tr_jinja_is_true(c->at[2]));
}

static value filter_batch(jinja *j, const call *c) {
    value items = tr_jinja_to_list(j, c->self);
    int64_t size = integer_or(j, c, 0, 0);
    if (size < 1)
        return FAIL(j, "batch needs a size of at least 1");
    list_builder batches = {0};
    for (int64_t at = 0; at < items.size && !j->failed; at += size) {
        int64_t count = TR_MIN(size, items.size - at);
        value batch = make_sequence(V_LIST, items.items + at, (size_t)count);
        if (is_given(c->at[1])) {
            value fill = make_sequence(V_LIST, &c->at[1], 1);
            fill = tr_jinja_operate(j, MULTIPLY, fill, make_integer(size - count));
            batch = tr_jinja_operate(j, ADD, batch, fill);
        }
        tr_jinja_push(j, &batches, batch);
    }
    return tr_jinja_generator(j, make_list(&batches));
}

/* Applies the filter or test that the argument at `position` names, with the arguments after it. */
static value apply_named(jinja *j, const call *c, size_t position, value item,
                         const builtin *(*find)(tr_text)) {
    const arguments *args = c->args;
    tr_text name = tr_jinja_need_string(j, c->name, args->items[position]);
    const builtin *b = find(name);
    arguments rest = {args->items + position + 1, args->count - position - 1, args->named};
    if (!b)
        return tr_jinja_unknown_filter(j, j->line, name);
    if (!tr_jinja_enter(j)) /* these frames are large enough to count twice */
        return NOTHING;
    value result = tr_jinja_apply(j, b, item, &rest);
    leave(j);
    return result;
}

static value named_argument(jinja *j, const call *c, const char *name) {
    const dict *named = c->args->named;
    const value *found = named ? tr_jinja_lookup(j, named, make_string(tr_text_of(name))) : NULL;
    return found ? *found : NOTHING;
}

/* Anything false, None included, counts as empty. */
static value items_if_any(jinja *j, value v) {
    return tr_jinja_is_true(v) ? tr_jinja_iterate(j, v) : make_sequence(V_LIST, NULL, 0);
}

static value filter_map(jinja *j, const call *c) {
    value items = items_if_any(j, c->self);
    value path = named_argument(j, c, "attribute"), fallback = named_argument(j, c, "default");
    if (items.size && !c->args->count && path.kind == V_ABSENT)
        return FAIL(j, "map needs the name of a filter, or an attribute");
    value *mapped = JINJA_NEW(j, value, items.size);
    for (size_t i = 0; i < items.size && !j->failed; i++)
        mapped[i] = c->args->count ? apply_named(j, c, 0, item_at(items, i), tr_jinja_find_filter)
                                   : follow(j, item_at(items, i), path, fallback);
    return tr_jinja_generator(j, make_sequence(V_LIST, mapped, items.size));
}

enum { KEEP = 1, BY_ATTRIBUTE = 2 };

static value filter_select(jinja *j, const call *c) {
    value items = items_if_any(j, c->self);
    size_t test_at = c->variant & BY_ATTRIBUTE ? 1 : 0;
    if (items.size && c->args->count < test_at)
        return FAIL(j, "%s needs the name of an attribute", c->name);
    list_builder kept = {0};
    for (size_t i = 0; i < items.size && tr_jinja_spend(j, 1); i++) {
        value v = follow(j, item_at(items, i), test_at ? c->args->items[0] : NOTHING, NOTHING);
        if (c->args->count > test_at)
            v = apply_named(j, c, test_at, v, tr_jinja_find_test);
        if (tr_jinja_is_true(v) == (c->variant & KEEP))
            tr_jinja_push(j, &kept, item_at(items, i));
    }
    return tr_jinja_generator(j, make_list(&kept));
}

const builtin tr_jinja_sequence_filters[] = {
    {"length", filter_length, "", 0},
    {"count", filter_length, "", 0},
    {"list", filter_list, "", 0},
    {"first", filter_end, "", LEFT},
    {"last", filter_end, "", RIGHT},
    {"reverse", filter_reverse, "", 0},
    {"items", filter_items, "", 0},
    {"join", filter_join, "d? attribute?", 0},
    {"sum", filter_sum, "attribute? start?", 0},
    {"min", filter_extreme, "case_sensitive? attribute?", LESS},
    {"max", filter_extreme, "case_sensitive? attribute?", GREATER},
    {"unique", filter_unique, "case_sensitive? attribute?", 0},
    {"sort", filter_sort, "reverse? case_sensitive? attribute?", 0},
    {"dictsort", filter_dictsort, "case_sensitive? by? reverse?", 0},
    {"batch", filter_batch, "linecount fill_with?", 0},
    {"map", filter_map, NULL, 0},
    {"select", filter_select, NULL, KEEP},
    {"reject", filter_select, NULL, 0},
    {"selectattr", filter_select, NULL, KEEP | BY_ATTRIBUTE},
    {"rejectattr", filter_select, NULL, BY_ATTRIBUTE},
    {0},
};
