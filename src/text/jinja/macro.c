/* Calls macros. One takes extra arguments only if its body reads `varargs` or `kwargs`. */
#include "text/jinja/interpreter.h"

static bool is_parameter(const node *definition, size_t skipped, tr_text name) {
    size_t i = 0;
    for (const node *parameter = definition->a; parameter; parameter = parameter->next, i++)
        if (i >= skipped && tr_text_equal(text_of(parameter->constant), name))
            return true;
    return false;
}

static bool uses(const node *definition, unsigned flag, const char *name) {
    return definition->variant & flag && !is_parameter(definition, 0, tr_text_of(name));
}

static value argument_for(jinja *j, const arguments *args, size_t position, value name) {
    if (position < args->count)
        return args->items[position];
    const value *named = args->named ? tr_jinja_lookup(j, args->named, name) : NULL;
    return named ? *named : NOTHING;
}

static void define_parameter(jinja *j, tr_text name, value v) {
    tr_jinja_define(j, name, v.kind == V_ABSENT ? make_undefined(name) : v);
}

static void bind_extras(jinja *j, const node *definition, const arguments *args, size_t count) {
    tr_text macro_name = text_of(definition->constant), caller = tr_text_of("caller");
    if (uses(definition, USES_VARARGS, "varargs"))
        tr_jinja_define(j, tr_text_of("varargs"), tr_jinja_rest(j, args, count));
    else if (args->count > count)
        tr_jinja_fail(j, "the macro '%.*s' takes %zu arguments, but got %zu", TR_QUOTE(macro_name),
                      count, args->count);

    bool takes_caller = uses(definition, USES_CALLER, "caller");
    if (takes_caller)
        define_parameter(j, caller, argument_for(j, args, SIZE_MAX, make_string(caller)));
    value kwargs = NOTHING;
    if (uses(definition, USES_KWARGS, "kwargs")) {
        kwargs = tr_jinja_new_dict(j, 0);
        tr_jinja_define(j, tr_text_of("kwargs"), kwargs);
    }
    for (size_t i = 0; args->named && i < args->named->count && tr_jinja_spend(j, count); i++) {
        const value *pair = &args->named->pairs[2 * i];
        tr_text name = text_of(pair[0]);
        if (is_parameter(definition, args->count, name) ||
            (takes_caller && tr_text_equal(name, caller)))
            continue;
        if (kwargs.kind == V_DICT)
            tr_jinja_store(j, kwargs.dict, pair[0], pair[1]);
        else
            tr_jinja_fail(j, "the macro '%.*s' did not expect the argument '%.*s'",
                          TR_QUOTE(macro_name), TR_QUOTE(name));
    }
}

value tr_jinja_call_macro(jinja *j, const macro *m, const arguments *args) {
    const node *definition = m->definition;
    if (!tr_jinja_open_scope(j, m->home))
        return NOTHING;
    size_t mark = j->text.size, count = 0;
    for (const node *p = definition->a; p && !j->failed; p = p->next)
        define_parameter(j, text_of(p->constant), argument_for(j, args, count++, p->constant));
    bind_extras(j, definition, args, count);

    /* A default may read the other parameters. */
    size_t position = 0;
    for (const node *p = definition->a; p && !j->failed; p = p->next, position++)
        if (p->a && argument_for(j, args, position, p->constant).kind == V_ABSENT)
            tr_jinja_define(j, text_of(p->constant), tr_jinja_evaluate(j, p->a));
    tr_jinja_execute(j, definition->b);
    tr_jinja_close_scope(j);
    return take_string(j, mark);
}
