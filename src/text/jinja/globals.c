/* The functions that every template can call. */
#include "text/jinja/builtins.h"

#define MAX_RANGE 100000 /* as in Jinja's sandbox */

static value global_range(jinja *j, const call *c) {
    int64_t start = integer_or(j, c, 0, 0), stop = integer_or(j, c, 1, start);
    int64_t step = integer_or(j, c, 2, 1);
    if (c->at[1].kind == V_ABSENT)
        start = 0;
    if (!step)
        return FAIL(j, "a range's step cannot be zero");
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    else if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / (0 - (uint64_t)step) + 1;
    if (count > MAX_RANGE)
        return FAIL(j, "a range may have at most %d items", MAX_RANGE);
    return (value){.kind = V_RANGE, .size = (uint32_t)count, .integer = start, .step = step};
}

static void store_pairs(jinja *j, dict *d, value source) {
    value pairs = source.kind == V_DICT ? view_of(source, V_ITEMS) : tr_jinja_iterate(j, source);
    for (size_t i = 0; i < pairs.size && !j->failed; i++) {
        value pair = tr_jinja_iterate(j, item_at(pairs, i));
        if (pair.size == 2)
            tr_jinja_store(j, d, item_at(pair, 0), item_at(pair, 1));
        else
            tr_jinja_fail(j, "a dict is made of pairs, but got %u items", (unsigned)pair.size);
    }
}

static value global_dict(jinja *j, const call *c) {
    const arguments *args = c->args;
    if (args->count > 1 || (args->count && args->items[0].kind == V_UNDEFINED))
        return FAIL(j, "%s takes one dict or list of pairs, and named arguments", c->name);
    value named = {.kind = V_DICT, .dict = args->named};
    value result = args->named && !args->count ? named : tr_jinja_new_dict(j, 0);
    if (args->count) {
        store_pairs(j, result.dict, args->items[0]);
        if (args->named)
            store_pairs(j, result.dict, named);
    }
    for (size_t i = 0; c->variant == V_NAMESPACE && !j->failed && i < result.dict->count; i++)
        tr_jinja_check_namespace_key(j, result.dict->pairs[2 * i]);
    result.kind = (uint8_t)c->variant;
    return result;
}

static value global_raise(jinja *j, const call *c) {
    tr_text message = text_of(tr_jinja_str(j, c->at[0]));
    char shown[sizeof j->err->message];
    size_t size = 0;
    for (size_t at = 0; at < message.size && size + 1 < sizeof shown; at++)
        if (message.data[at] != TR_GUARD_BYTE)
            shown[size++] = message.data[at];
    return FAIL(j, "%.*s", (int)size, size ? shown : "");
}

static value call_joiner(jinja *j, const call *c) {
    (void)j;
    value *separator = c->self.remaining, *used = separator + 1;
    value result = used->integer ? *separator : make_string(tr_text_of(""));
    *used = make_bool(true);
    return result;
}

static value global_joiner(jinja *j, const call *c) {
    static const builtin joiner = {"joiner", call_joiner, "", 0};
    value *state = JINJA_NEW(j, value, 2);
    if (!state)
        return NOTHING;
    state[0] = c->at[0].kind == V_ABSENT ? make_string(tr_text_of(", ")) : c->at[0];
    return tr_jinja_bind(j, &joiner, (value){.remaining = state});
}

const builtin tr_jinja_globals[] = {
    {"range", global_range, "start stop? step?", 0},
    {"dict", global_dict, NULL, V_DICT},
    {"namespace", global_dict, NULL, V_NAMESPACE},
    {"joiner", global_joiner, "sep?", 0},
    {"raise_exception", global_raise, "message", 0},
    {"strftime_now", tr_jinja_strftime_now, "format", 0},
    {0},
};
