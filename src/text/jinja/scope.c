/* Variables. An assignment binds in the innermost scope, and a look-up goes outwards. */
#include "text/jinja/interpreter.h"

typedef struct binding {
    tr_text name;
    value bound;
} binding;

typedef struct scope {
    uint64_t number;
    size_t parent; /* a level; the outermost scope is its own parent */
    size_t first_binding;
} scope;

scope_id tr_jinja_current_scope(const jinja *j) {
    const variables *v = j->variables;
    size_t level = v->scope_count - 1;
    return (scope_id){level, v->scopes[level].number};
}

bool tr_jinja_open_scope(jinja *j, scope_id parent) {
    variables *v = j->variables;
    if (v->scope_count &&
        (parent.level >= v->scope_count || v->scopes[parent.level].number != parent.number))
        tr_jinja_fail(j, "using a macro or loop after its block has ended is not supported");
    if (!tr_jinja_enter(j))
        return false;
    scope *scopes =
        tr_jinja_grow(j, v->scopes, &v->scope_capacity, v->scope_count + 1, sizeof *scopes);
    if (!scopes) {
        leave(j);
        return false;
    }
    v->scopes = scopes;
    scopes[v->scope_count++] = (scope){v->scopes_opened++, parent.level, v->binding_count};
    return true;
}

void tr_jinja_close_scope(jinja *j) {
    variables *v = j->variables;
    v->binding_count = v->scopes[--v->scope_count].first_binding;
    leave(j);
}

static binding *find(jinja *j, size_t level, tr_text name) {
    const variables *v = j->variables;
    size_t first = v->scopes[level].first_binding;
    size_t end = level + 1 < v->scope_count ? v->scopes[level + 1].first_binding : v->binding_count;
    spend_bytes(j, (end - first) * (1 + name.size / 8));
    for (size_t i = first; i < end; i++)
        if (tr_text_equal(v->bindings[i].name, name))
            return &v->bindings[i];
    return NULL;
}

void tr_jinja_define(jinja *j, tr_text name, value bound) {
    variables *v = j->variables;
    binding *b = find(j, v->scope_count - 1, name);
    if (!b) {
        b = tr_jinja_grow(j, v->bindings, &v->binding_capacity, v->binding_count + 1, sizeof *b);
        if (!b)
            return;
        v->bindings = b;
        b += v->binding_count++;
    }
    *b = (binding){name, bound};
}

value tr_jinja_resolve(jinja *j, tr_text name) {
    const variables *v = j->variables;
    for (size_t level = v->scope_count - 1;; level = v->scopes[level].parent) {
        const binding *b = find(j, level, name);
        if (b)
            return b->bound;
        if (!level)
            break;
    }
    const value *given = tr_jinja_lookup(j, v->given, make_string(name));
    if (given)
        return *given;
    const builtin *global = tr_jinja_find_global(name);
    return global ? (value){.kind = V_BUILTIN, .builtin = global} : make_undefined(name);
}
