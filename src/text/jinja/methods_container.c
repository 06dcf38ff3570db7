/* The methods of dicts, lists and tuples. */
#include "text/jinja/builtins.h"

static value dict_get(jinja *j, const call *c) {
    const value *found = tr_jinja_lookup(j, c->self.dict, c->at[0]);
    return found ? *found : c->at[1].kind == V_ABSENT ? NONE : c->at[1];
}

static value dict_view(jinja *j, const call *c) {
    (void)j;
    return view_of(c->self, (value_kind)c->variant);
}

/* Nothing can change the original, so it serves as its own copy. */
static value copy(jinja *j, const call *c) {
    (void)j;
    return c->self;
}

static value list_count(jinja *j, const call *c) {
    int64_t count = 0;
    for (size_t i = 0; i < c->self.size; i++)
        count += tr_jinja_equal(j, c->self.items[i], c->at[0]);
    return make_integer(count);
}

static value list_index(jinja *j, const call *c) {
    for (uint32_t i = 0; i < c->self.size; i++)
        if (tr_jinja_equal(j, c->self.items[i], c->at[0]))
            return make_integer(i);
    return FAIL(j, "index() did not find the item in the list");
}

const builtin tr_jinja_dict_methods[] = {
    {"get", dict_get, "key default?", 0},
    {"items", dict_view, "", V_ITEMS},
    {"keys", dict_view, "", V_KEYS},
    {"values", dict_view, "", V_VALUES},
    {"copy", copy, "", 0},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};

const builtin tr_jinja_list_methods[] = {
    {"count", list_count, "value", 0},
    {"index", list_index, "value", 0},
    {"copy", copy, "", 0},
    {.name = "append"},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};
