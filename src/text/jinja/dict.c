/* Dicts that keep their order. Small ones are searched, and large ones hashed. */
#include "text/jinja/value.h"

#define LARGEST_SEARCHED 8

/* The slot that holds `key`, or the empty one where it belongs. */
static uint32_t *find_slot(jinja *j, const dict *d, value key) {
    size_t count = 2 * d->capacity;
    size_t at = (size_t)((tr_jinja_hash(j, key) * 0x9e3779b97f4a7c15u) >> 32) % count;
    while (d->slots[at] && !j->failed && !tr_jinja_equal(j, d->pairs[2 * (d->slots[at] - 1)], key))
        at = (at + 1) % count;
    return &d->slots[at];
}

static bool reserve(jinja *j, dict *d, size_t capacity) {
    value *pairs = JINJA_NEW(j, value, 2 * capacity);
    uint32_t *slots = capacity > LARGEST_SEARCHED ? JINJA_NEW(j, uint32_t, 2 * capacity) : NULL;
    if (!pairs || j->failed)
        return false;
    if (d->count)
        memcpy(pairs, d->pairs, 2 * d->count * sizeof *pairs);
    *d = (dict){.pairs = pairs, .count = d->count, .capacity = capacity, .slots = slots};
    for (uint32_t i = 0; slots && i < d->count; i++)
        *find_slot(j, d, pairs[2 * (size_t)i]) = i + 1;
    return !j->failed;
}

value tr_jinja_new_dict(jinja *j, size_t capacity) {
    dict *d = JINJA_NEW(j, dict, 1);
    return d && reserve(j, d, capacity) ? (value){.kind = V_DICT, .dict = d} : NOTHING;
}

/* The number of the key's pair, from 1, or 0. */
static size_t find(jinja *j, const dict *d, value key) {
    if (key.kind != V_STRING && !tr_jinja_is_hashable(j, key))
        tr_jinja_mismatch(j, "a dict", "a string, number or tuple as its key", key);
    if (j->failed)
        return 0;
    if (d->slots)
        return *find_slot(j, d, key);
    for (size_t i = 0; i < d->count; i++)
        if (tr_jinja_equal(j, d->pairs[2 * i], key))
            return i + 1;
    return 0;
}

const value *tr_jinja_lookup(jinja *j, const dict *d, value key) {
    size_t number = find(j, d, key);
    return number ? &d->pairs[2 * number - 1] : NULL;
}

void tr_jinja_store(jinja *j, dict *d, value key, value v) {
    size_t number = find(j, d, key);
    if (number) {
        d->pairs[2 * number - 1] = v;
        return;
    }
    if (j->failed || (d->count == d->capacity && !reserve(j, d, TR_MAX(2 * d->capacity, 4))))
        return;
    if (d->slots)
        *find_slot(j, d, key) = (uint32_t)d->count + 1;
    d->pairs[2 * d->count] = key;
    d->pairs[2 * d->count + 1] = v;
    d->count++;
}
