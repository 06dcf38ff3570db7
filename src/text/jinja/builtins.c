/* Finds builtins by name, and matches arguments to their parameters. */
#include "text/jinja/builtins.h"

static const builtin *find(const builtin *table, tr_text name) {
    for (; table->name && name.size; table++)
        if (table->name[0] == name.data[0] && tr_text_is(name, table->name))
            return table;
    return NULL;
}

const builtin *tr_jinja_find_filter(tr_text name) {
    const builtin *found = find(tr_jinja_text_filters, name);
    found = found ? found : find(tr_jinja_sequence_filters, name);
    return found ? found : find(tr_jinja_number_filters, name);
}

const builtin *tr_jinja_find_test(tr_text name) {
    return find(tr_jinja_tests, name);
}

const builtin *tr_jinja_find_global(tr_text name) {
    return find(tr_jinja_globals, name);
}

const builtin *tr_jinja_find_method(value self, tr_text name) {
    switch (self.kind) {
    case V_STRING: return find(tr_jinja_string_methods, name);
    case V_DICT: return find(tr_jinja_dict_methods, name);
    case V_LIST:
    case V_TUPLE: return find(tr_jinja_list_methods, name);
    case V_LOOP: return find(tr_jinja_loop_methods, name);
    default: return NULL;
    }
}

value tr_jinja_unknown_filter(jinja *j, uint32_t line, tr_text name) {
    j->line = line;
    return FAIL(j, "the filter or test '%.*s' is not supported", TR_QUOTE(name));
}

static void match_parameters(jinja *j, const char *parameters, call *c) {
    const arguments *args = c->args;
    size_t count = 0, named_left = args->named ? args->named->count : 0;
    for (const char *at = parameters; *at; count++) {
        tr_text name = {at, strcspn(at, "? ")};
        const value *given = count < args->count ? &args->items[count] : NULL;
        if (!given && named_left) {
            given = tr_jinja_lookup(j, args->named, make_string(name));
            named_left -= given != NULL;
        }
        if (given)
            c->at[count] = *given;
        else if (at[name.size] != '?')
            tr_jinja_fail(j, "%s needs the argument '%.*s'", c->name, TR_QUOTE(name));
        at += name.size + strspn(at + name.size, "? ");
    }
    if (args->count > count || named_left)
        tr_jinja_fail(j, "%s got an argument that it does not take; it takes (%s)", c->name,
                      parameters);
}

value tr_jinja_apply(jinja *j, const builtin *b, value self, const arguments *args) {
    call c = {.name = b->name, .variant = b->variant, .self = self, .args = args};
    if (!b->function)
        return FAIL(j, "%s() changes its %s, which the sandbox of transformers forbids", b->name,
                    tr_jinja_type_name(self));
    if (b->parameters)
        match_parameters(j, b->parameters, &c);
    if (!tr_jinja_enter(j))
        return NOTHING;
    value result = b->function(j, &c);
    leave(j);
    return j->failed ? NOTHING : result;
}

value tr_jinja_bind(jinja *j, const builtin *method, value self) {
    value *kept = JINJA_NEW(j, value, 1);
    if (!kept)
        return NOTHING;
    *kept = self;
    return (value){.kind = V_BUILTIN, .builtin = method, .self = kept};
}

value tr_jinja_rest(jinja *j, const arguments *args, size_t first) {
    size_t count = args->count - TR_MIN(first, args->count);
    value *items = JINJA_NEW(j, value, count);
    if (items && count)
        memcpy(items, args->items + first, count * sizeof *items);
    return make_sequence(V_TUPLE, items, count);
}

value tr_jinja_call_method(jinja *j, const char *name, value self, const value *items,
                           size_t count) {
    arguments args = {.items = items, .count = count};
    return tr_jinja_apply(j, find(tr_jinja_string_methods, tr_text_of(name)), self, &args);
}
