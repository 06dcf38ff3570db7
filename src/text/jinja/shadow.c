/* Jinja decides before it runs which names are local. If a scope first mentions a name by setting
 * it, outside any `if`, and no enclosing scope mentions it, the name is undefined from the start of
 * that scope: an earlier loop or macro call does not see a given variable of that name. */
#include "text/jinja/interpreter.h"

typedef struct survey {
    const struct survey *outer;
    dict mentioned;   /* only names that are given or global; true for those that are shadowed */
    bool nested_pass; /* first a scope's own mentions are noted, then its inner scopes visited */
} survey;

static void survey_scope(jinja *j, const survey *outer, node *parameters, node **statements);

static void mention(jinja *j, survey *s, value name, bool shadows) {
    if (s->nested_pass ||
        (!tr_jinja_lookup(j, j->variables->given, name) && !tr_jinja_find_global(text_of(name))))
        return;
    for (const survey *around = s; around; around = around->outer)
        if (tr_jinja_lookup(j, &around->mentioned, name))
            return;
    tr_jinja_store(j, &s->mentioned, name, make_bool(shadows));
}

static void visit_target(jinja *j, survey *s, const node *target, bool shadows) {
    if (target->kind == N_NAME)
        mention(j, s, target->constant, shadows);
    for (const node *part = target->a; part; part = part->next)
        visit_target(j, s, part, shadows && target->kind == N_TUPLE);
}

static void visit_inner(jinja *j, const survey *s, node *parameters, node **statements) {
    if (s->nested_pass)
        survey_scope(j, s, parameters, statements);
}

static void visit(jinja *j, survey *s, node *nodes, bool always_runs) {
    if (!nodes || !tr_jinja_enter(j))
        return;
    for (node *n = nodes; n && !j->failed; n = n->next) {
        j->line = n->line;
        switch (n->kind) {
        case N_SET:
            visit(j, s, n->b, false);
            visit_target(j, s, n->a, always_runs);
            break;
        case N_IF:
            for (node *branch = n;; branch = branch->c) {
                visit(j, s, branch->a, false);
                visit(j, s, branch->b, false);
                if (!is_elif(branch->c)) {
                    visit(j, s, branch->c, false);
                    break;
                }
            }
            break;
        case N_FOR:
            visit(j, s, n->a->b, false);
            visit_inner(j, s, n->a->a, &n->b);
            visit_inner(j, s, NULL, &n->c);
            break;
        case N_WITH:
            for (node *setting = n->a; setting; setting = setting->next)
                visit(j, s, setting->b, false);
            visit_inner(j, s, n->a, &n->b);
            break;
        case N_FUNCTION: visit_inner(j, s, n->a, &n->b); break;
        case N_CAPTURE: visit_inner(j, s, NULL, &n->a); break;
        default:
            if (n->kind == N_NAME)
                mention(j, s, n->constant, false);
            visit(j, s, n->a, false);
            visit(j, s, n->b, false);
            visit(j, s, n->c, false);
        }
    }
    leave(j);
}

/* Puts `set name = undefined` before the statements. */
static void hide(jinja *j, value name, node **statements) {
    node *set = JINJA_NEW(j, node, 3);
    if (!set)
        return;
    set[0] = (node){.kind = N_SET, .a = &set[1], .b = &set[2], .next = *statements};
    set[1] = (node){.kind = N_NAME, .constant = name};
    set[2] = (node){.kind = N_LITERAL, .constant = make_undefined(text_of(name))};
    *statements = set;
}

static void survey_scope(jinja *j, const survey *outer, node *parameters, node **statements) {
    survey s = {.outer = outer};
    if (parameters && parameters->kind != N_SET)
        visit(j, &s, parameters, false);
    for (const node *setting = parameters; setting && setting->kind == N_SET;
         setting = setting->next)
        visit_target(j, &s, setting->a, false);
    visit(j, &s, *statements, true);
    s.nested_pass = true;
    visit(j, &s, *statements, true);
    for (size_t i = 0; i < s.mentioned.count; i++)
        if (s.mentioned.pairs[2 * i + 1].integer)
            hide(j, s.mentioned.pairs[2 * i], statements);
}

void tr_jinja_shadow_names(jinja *j, node **statements) {
    survey_scope(j, NULL, NULL, statements);
}
