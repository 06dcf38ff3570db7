/* Equality, order, membership and sorting, by Python's rules. */
#include "text/jinja/value.h"

static ordering order_numbers(value a, value b) {
    if (is_whole(a) && is_whole(b))
        return a.integer < b.integer ? LESS : a.integer > b.integer ? GREATER : EQUAL;
    double x = real_of(a), y = real_of(b);
    return x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
}

static size_t first_difference(jinja *j, value a, value b) {
    size_t i = 0;
    while (i < a.size && i < b.size && tr_jinja_equal(j, item_at(a, i), item_at(b, i)))
        i++;
    return i;
}

static bool equal_containers(jinja *j, value a, value b) {
    if (a.kind == V_DICT) {
        bool same = a.dict->count == b.dict->count;
        for (size_t i = 0; same && a.dict != b.dict && i < a.dict->count; i++) {
            const value *other = tr_jinja_lookup(j, b.dict, a.dict->pairs[2 * i]);
            same = other && tr_jinja_equal(j, a.dict->pairs[2 * i + 1], *other);
        }
        return same;
    }
    bool same = a.size == b.size && a.kind != V_VALUES;
    if (a.kind != V_KEYS && a.kind != V_ITEMS)
        return same && first_difference(j, a, b) == a.size;
    for (size_t i = 0; same && i < a.size; i++)
        same = tr_jinja_contains(j, b, item_at(a, i));
    return same;
}

bool tr_jinja_equal(jinja *j, value a, value b) {
    if (a.kind == V_STRING && b.kind == V_STRING)
        return !j->failed && tr_jinja_compare_text(j, text_of(a), text_of(b)) == 0;
    if (!tr_jinja_enter(j))
        return false;
    bool same = a.kind == b.kind;
    if (is_number(a) && is_number(b))
        same = order_numbers(a, b) == EQUAL;
    else if (same && (is_sequence(a) || a.kind == V_DICT))
        same = equal_containers(j, a, b);
    else if (same && a.kind > V_DICT)
        same = a.dict == b.dict; /* the rest are pointers, and equal only to themselves */
    leave(j);
    return same;
}

ordering tr_jinja_order(jinja *j, value a, value b) {
    if (!tr_jinja_enter(j))
        return UNORDERED;
    ordering order = UNORDERED;
    if (is_number(a) && is_number(b)) {
        order = order_numbers(a, b);
    } else if (a.kind == V_STRING && b.kind == V_STRING) {
        int sign = tr_jinja_compare_text(j, text_of(a), text_of(b));
        order = sign < 0 ? LESS : sign > 0 ? GREATER : EQUAL;
    } else if (a.kind == b.kind && is_array(a)) {
        size_t i = first_difference(j, a, b);
        order = i < a.size && i < b.size
                    ? tr_jinja_order(j, a.items[i], b.items[i])
                    : order_numbers(make_integer(a.size), make_integer(b.size));
    } else {
        tr_jinja_fail(j, "cannot order %s and %s", tr_jinja_type_name(a), tr_jinja_type_name(b));
    }
    leave(j);
    return order;
}

bool tr_jinja_contains(jinja *j, value container, value item) {
    span found;
    if (container.kind == V_STRING)
        return tr_jinja_find(j, text_of(container), tr_jinja_need_string(j, "'in'", item), LEFT,
                             &found);
    if (container.kind == V_DICT)
        return tr_jinja_lookup(j, container.dict, item) != NULL;
    value sequence = tr_jinja_iterate(j, container);
    for (size_t i = 0; i < sequence.size && !j->failed; i++)
        if (tr_jinja_equal(j, item_at(sequence, i), item))
            return true;
    return false;
}

bool tr_jinja_is_hashable(jinja *j, value v) {
    if (v.kind != V_TUPLE)
        return v.kind != V_LIST && v.kind != V_DICT && v.kind != V_KEYS && v.kind != V_ITEMS;
    if (!tr_jinja_enter(j))
        return false;
    bool hashable = true;
    for (size_t i = 0; hashable && i < v.size; i++)
        hashable = tr_jinja_spend(j, 1) && tr_jinja_is_hashable(j, v.items[i]);
    leave(j);
    return hashable;
}

uint64_t tr_jinja_hash(jinja *j, value v) {
    if (v.kind == V_STRING)
        return tr_jinja_hash_text(j, text_of(v));
    if (is_number(v)) {
        double real = real_of(v) == 0 ? 0 : real_of(v); /* 1, 1.0 and true are one key */
        return tr_text_hash((tr_text){(const char *)&real, sizeof real});
    }
    uint64_t hash = v.kind;
    if (v.kind == V_TUPLE && tr_jinja_enter(j)) {
        for (size_t i = 0; i < v.size && tr_jinja_spend(j, 1); i++)
            hash = hash * 1000003 ^ tr_jinja_hash(j, v.items[i]);
        leave(j);
    }
    return hash;
}

value tr_jinja_sort(jinja *j, value sequence, value keys, bool descending) {
    size_t count = sequence.size;
    value *sorted = JINJA_NEW(j, value, count);
    uint32_t *from = JINJA_NEW(j, uint32_t, count), *to = JINJA_NEW(j, uint32_t, count);
    if (j->failed)
        return NOTHING;
    for (uint32_t i = 0; i < count; i++)
        from[i] = i;
    for (size_t run = 1; run < count && !j->failed; run *= 2) {
        for (size_t start = 0; start < count; start += 2 * run) {
            size_t middle = TR_MIN(start + run, count), end = TR_MIN(middle + run, count);
            for (size_t left = start, right = middle, out = start; out < end; out++) {
                bool right_first = left == middle;
                if (!right_first && right < end)
                    right_first =
                        tr_jinja_order(j, item_at(keys, from[right]), item_at(keys, from[left])) ==
                        (descending ? GREATER : LESS);
                to[out] = from[right_first ? right++ : left++];
            }
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    for (size_t i = 0; i < count; i++)
        sorted[i] = item_at(sequence, from[i]);
    return make_sequence(V_LIST, sorted, count);
}
